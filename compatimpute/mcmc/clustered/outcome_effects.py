"""The parameter kernel of a mixed outcome model."""

from collections.abc import Sequence

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation import compute_linear_predictor
from compatimpute.families import Family, Parameters, Posterior
from compatimpute.mcmc.clustered.layout import ClusterLayout
from compatimpute.mcmc.draws import OUTCOME, ParameterDraws
from compatimpute.mcmc.state import State
from compatimpute.mixed import ClusterIndex
from compatimpute.mixed.covariance_sampling import (
    compute_sd_log_prior,
    create_initial_covariance,
    get_standard_deviations,
    sample_covariance,
)
from compatimpute.mixed.effect_sampling import (
    EffectConditional,
    OffsetLikelihood,
    sample_acceptance,
)
from compatimpute.predictors import map_draws
from compatimpute.selection import ClusterSpec


def build_effect_conditional(
    spec: ClusterSpec,
    family: Family,
    draws: ParameterDraws,
    data: tuple[Sequence[Array], Array, Response],
    index: ClusterIndex,
    start: Array,
) -> EffectConditional:
    """Return the outcome's effects given the values, the design and y of some rows."""
    assert draws.outcome is not None and spec.random_design is not None
    (values, design, y), (coef, nuisance), size = data, draws.outcome, len(start)
    eta = compute_linear_predictor(coef[..., :-size], design[:-size])
    terms = family.compute_row_statistics(y, nuisance)
    likelihood = OffsetLikelihood(family, eta, terms, np.ones((1, 1, 1)))
    random_design = spec.random_design.compute_matrix(values)
    return EffectConditional(likelihood, random_design, index, draws.covariances[OUTCOME], start)


class MixedOutcomeKernel:
    """Draw the outcome's random effects and, in training, its parameters.

    The SDs are drawn twice, given the effects and given the standardised effects. The first
    mixes well with large clusters and the second with small ones, so that interweaving them mixes
    well with both (Yu and Meng, 2011).
    """

    def __init__(self, state: State, clusters: ClusterLayout, family: Family) -> None:
        self.clusters, self.family = clusters, family
        self.rows = slice(state.layout.n_missing_y, None)
        self.index = clusters.index.take(self.rows)
        self.posterior: Posterior | None = None

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        clusters, columns = self.clusters, self.clusters.spec.outcome_columns
        design, y = state.get_outcome_data(self.rows.start)
        fixed, size = design[: -len(columns)], len(columns)
        unit = _get_outcome_unit(self.family, y) if clusters.is_training else 1.0
        if draws.outcome is None or OUTCOME not in draws.covariances:
            coef, nuisance = self._create_posterior(fixed, y).draw(fixed, y, rng)
            draws.outcome = Parameters(_append_coefficients(coef, np.ones(size)), nuisance)
            draws.covariances[OUTCOME] = create_initial_covariance(len(coef), size, unit)
        effects = clusters.read_columns(state, columns)
        data = [x[:, self.rows] for x in state.values], design, y
        conditional = build_effect_conditional(
            clusters.spec, self.family, draws, data, self.index, effects
        )
        effects = conditional.sample_effects(effects, rng)
        if clusters.is_training:
            shift, effects = conditional.sample_shift(effects, fixed, unit, rng)
            covariance = sample_covariance(effects, draws.covariances[OUTCOME], unit, rng)
            sd = get_standard_deviations(covariance)
            coef = _append_coefficients(draws.outcome.coef[..., :-size] + shift[:, None], sd)
            current = self.family.normalize_parameters(Parameters(coef, draws.outcome.nuisance))
            standardized = self.index.expand_to_rows(effects / sd.T[..., None])
            design = np.concatenate([fixed, conditional.random_design * standardized])
            coef, nuisance = self._sample_noncentered(current, design, y, unit, rng)
            ratio = coef[:, 0, -size:] / sd
            effects = effects * ratio.T[..., None]
            draws.covariances[OUTCOME] = covariance * ratio[:, None] * ratio[..., None]
            coef = _append_coefficients(coef[..., :-size], np.ones(size))
            draws.outcome = Parameters(coef, nuisance)
        clusters.write_columns(state, columns, effects)

    def _sample_noncentered(
        self, current: Parameters, design: Array, y: Response, unit: float, rng: np.random.Generator
    ) -> Parameters:
        """Propose from the family's own posterior, in which the SDs are the last coefficients."""
        self.posterior = self.posterior or self._create_posterior(design, y)
        self.posterior.resume_from(current)
        proposal = self.posterior.draw(design, y, rng)
        size = len(self.clusters.spec.outcome_columns)
        old, new = (compute_sd_log_prior(p.coef[:, 0, -size:], unit) for p in (current, proposal))
        accepted = sample_acceptance(new - old, rng)
        return map_draws(
            lambda pair: np.where(accepted, pair[0].T, pair[1].T).T, [proposal, current]
        )

    def _create_posterior(self, design: Array, y: Response) -> Posterior:
        return self.family.create_posterior(
            design, y, n_changing=y.row_count, n_informative=y.row_count
        )


def _get_outcome_unit(family: Family, y: Response) -> float:
    """Return the unit of eta in which the prior on the SDs is stated."""
    return (float(y.values.std()) or 1.0) if family.is_gaussian else 1.0


def _append_coefficients(coef: Array, values: Array) -> Array:
    """Append (terms,) or (chains, terms) values to (chains, 1, terms) coefficients."""
    return np.dstack([coef, np.broadcast_to(values, (len(coef), values.shape[-1]))[:, None]])
