"""The cell kernel that updates two collinear columns jointly, in rows where both are missing.

Single-column updates would barely move them, so they would not respond to the outcome.
"""

from dataclasses import dataclass

import numpy as np

from compatimpute._typing import Array
from compatimpute.families import Parameters
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.layout import Batch
from compatimpute.mcmc.state import State


@dataclass(frozen=True)
class CollinearPairKernel:
    """Propose the leader marginally and then the follower; accept by the outcome's likelihood."""

    pair: tuple[int, int]

    @np.errstate(all="ignore")  # an invalid proposal gives NaN, which is rejected
    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        (j, k), spec = self.pair, state.spec
        steps = (spec.leader_models[j, k], draws.leaders[j, k]), (spec.models[k], draws.columns[k])
        for batch in state.layout.get_shared_batches(j, k):
            old = state.read_values(j, batch) | state.read_values(k, batch)
            new, before = dict(old), compute_log_likelihood(state, batch, draws.outcome)
            for model, draw in steps:
                proposal = model.get_distribution(draw, batch.select_rows(state.matrix))
                new[model.column] = proposal.sample(rng).reshape(old[j].shape)
                state.write_values(model.column, batch, new)
            log_ratio = compute_log_likelihood(state, batch, draws.outcome) - before
            accepted = log_ratio > -rng.standard_exponential(old[j].shape)
            state.write_accepted(self.pair, batch, old, new, accepted)


def compute_log_likelihood(
    state: State, batch: Batch, parameters: Parameters | None
) -> Array | float:
    """Return each row's; without y it is zero, or NaN where a term of the formula is undefined."""
    if state.outcome is None or parameters is None:
        return 0.0
    (design, y), family = state.get_outcome_data(0), state.outcome.family
    eta = batch.select_rows(design).compute_linear_predictor(parameters.coef)
    if not batch.has_y:
        return 0 * eta[0]
    terms = family.compute_row_statistics(y.take(batch.rows), parameters.nuisance)
    return family.compute_log_likelihood(eta, terms)
