"""The cell kernel for a column in a skip condition, which it draws with the skipped columns."""

from dataclasses import replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints import SkipPattern
from compatimpute.design.expression import evaluate
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.kernels.collinear_pair import compute_log_likelihood
from compatimpute.mcmc.kernels.constrained import (
    BoundConstraints,
    get_prior,
    read_columns,
    satisfies_restrictions,
)
from compatimpute.mcmc.layout import Batch
from compatimpute.mcmc.state import State
from compatimpute.predictors import (
    DiscreteDistribution,
    Distribution,
    NormalMixture,
    PointMassMixture,
)

N_SCANS = 3  # over several skipped columns, whose models are conditional on each other


class SkipConditionKernel:
    """An independence Metropolis-Hastings step for column j and the columns that it can skip.

    Column j's model omits those columns. The proposal draws it, and then the missing ones given
    it. The outcome and the observed ones supply the likelihood.
    """

    def __init__(self, state: State, bound: BoundConstraints, j: int) -> None:
        constraints = state.spec.constraints
        self.j, self.bound = j, bound
        self.patterns = [constraints.skip_patterns[k] for k in constraints.get_skipped_columns(j)]
        self.own_pattern = constraints.skip_patterns.get(j)
        self.columns = [j, *(pattern.column for pattern in self.patterns)]
        self.batches = list(state.layout.split_rows(bound.find_free_rows(j)))

    @np.errstate(all="ignore")  # an invalid proposal gives NaN, which is rejected
    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        j = self.j
        for batch in self.batches:
            old = read_columns(state, self.columns, batch)
            new, before = dict(old), self._compute_log_weight(state, draws, batch, old)
            missing = {k: np.isnan(self.bound.table[k, batch.rows]) for k in self.columns}
            patterns = [pattern for pattern in self.patterns if missing[pattern.column].any()]
            steps = [(p.column, p) for p in patterns] * (N_SCANS if len(patterns) > 1 else 1)
            for k, pattern in [(j, self.own_pattern), *steps]:
                x = _get_applicable_prior(state, draws, k, pattern, batch).sample(rng)
                x = state.spec.columns[k].round_values(x).reshape(old[j].shape)
                if pattern is not None:
                    x = np.where(evaluate(pattern.condition, new) == 1, pattern.value, x)
                new[k] = np.where(missing[k], x, old[k])
                state.write_values(k, batch, new)
            log_ratio = self._compute_log_weight(state, draws, batch, new) - before
            is_valid = satisfies_restrictions(self.bound.get_restrictions(self.columns, batch), new)
            accepted = is_valid & (log_ratio > -rng.standard_exponential(old[j].shape))
            state.write_accepted((j, *(p.column for p in patterns)), batch, old, new, accepted)

    def _compute_log_weight(
        self, state: State, draws: ParameterDraws, batch: Batch, values: dict[int, Array]
    ) -> Array:
        shape = values[self.j].shape
        total = np.zeros(shape) + compute_log_likelihood(state, batch, draws.outcome)
        for pattern in self.patterns:
            k = pattern.column
            is_observed = ~np.isnan(self.bound.table[k, batch.rows])
            if (is_used := is_observed & (evaluate(pattern.condition, values) == 0)).any():
                prior = _get_applicable_prior(state, draws, k, pattern, batch)
                density = prior.compute_log_density(np.broadcast_to(values[k], shape).ravel())
                total += np.where(is_used, np.fmax(density.reshape(shape), -1e3), 0)
        return total


def _get_applicable_prior(
    state: State, draws: ParameterDraws, j: int, pattern: SkipPattern | None, batch: Batch
) -> Distribution:
    """Return column j's distribution in rows where it is not skipped."""
    prior = get_prior(state, draws, j, batch)
    if pattern is None or not pattern.is_exclusive or isinstance(prior, NormalMixture):
        return prior
    if isinstance(prior, PointMassMixture):
        return replace(prior, probability=np.zeros_like(prior.probability))
    is_kept = prior.values != pattern.value
    return DiscreteDistribution(prior.values[is_kept], prior.log_weight[is_kept], prior.is_factor)
