"""The parameter kernel of a row-level column's model, which has random intercepts.

The model's own sampler is used unchanged: the standardised intercepts are among its regressors,
and their coefficients are a square root of their covariance.
"""

from dataclasses import replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation import sample_categorical
from compatimpute.families import Gaussian
from compatimpute.mcmc.clustered.layout import ClusterLayout
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.state import State
from compatimpute.mixed.covariance_sampling import (
    MIN_VARIANCE,
    create_initial_covariance,
    sample_covariance,
)
from compatimpute.mixed.effect_sampling import EffectConditional, OffsetLikelihood
from compatimpute.predictors import Draw, RowSubset
from compatimpute.predictors.base import ParameterSampler
from compatimpute.predictors.continuous import ContinuousModel
from compatimpute.predictors.discrete import DiscreteModel
from compatimpute.predictors.semicontinuous import SemicontinuousModel, TwoPartDraw


class PredictorEffectKernel:
    """Draw column j's random intercepts and, in training, the parameters of its model."""

    def __init__(
        self, state: State, clusters: ClusterLayout, start: ParameterDraws, j: int
    ) -> None:
        self.has_draw = j in start.columns  # any other draw is of an earlier, smaller model
        self.j, model = j, state.spec.models[j]
        self.size = len(clusters.spec.effect_columns[j])
        if isinstance(model, SemicontinuousModel):
            self.parts = [
                _ModelPart(clusters, model.point_mass, slice(0, 1)),
                _ModelPart(clusters, model.continuous, slice(1, 2)),
            ]
        else:
            assert isinstance(model, ContinuousModel | DiscreteModel)  # constants have no effects
            self.parts = [_ModelPart(clusters, model, slice(0, self.size))]

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        j, is_two_part = self.j, len(self.parts) > 1
        if self.has_draw:
            part_draws = list(draws.columns[j]) if is_two_part else [draws.columns[j]]
            covariance = draws.covariances[j].copy()
        else:
            part_draws = [None] * len(self.parts)
            covariance = create_initial_covariance(state.layout.n_chains, self.size, 1.0)
        for i, part in enumerate(self.parts):
            block = slice(None), part.own, part.own
            draw = part_draws[i] or part.sample_initial_parameters(state, rng)
            part_draws[i], covariance[block] = part.update(state, draw, covariance[block], rng)
        draws.columns[j] = TwoPartDraw(*part_draws) if is_two_part else part_draws[0]
        draws.covariances[j], self.has_draw = covariance, True


class _ModelPart:
    """One regression of a model, whose intercepts are the slice `own` of the model's.

    An earlier part's intercept is an ordinary regressor, which correlates the two parts.
    """

    def __init__(
        self, clusters: ClusterLayout, model: ContinuousModel | DiscreteModel, own: slice
    ) -> None:
        self.clusters, self.model, self.own = clusters, model, own
        effect_indices = clusters.spec.effect_regressors[model.column]
        self.columns = clusters.spec.effect_columns[model.column][own]
        self.fixed_indices = model.regressor_indices[: own.start - len(effect_indices)]
        self.selector = np.eye(len(effect_indices))[own, own.start :]
        indices = np.append(self.fixed_indices, effect_indices[own])
        self.noncentered_model = replace(model, regressor_indices=indices)
        self.sampler: ParameterSampler | None = None

    def sample_initial_parameters(self, state: State, rng: np.random.Generator) -> Draw:
        """Draw the parameters of the model without random intercepts."""
        data = state.completed
        model = replace(self.model, regressor_indices=self.fixed_indices)
        draw = model.create_sampler(data)(data, rng)
        return self._append_selector(draw, draw.coef)

    def update(
        self, state: State, draw: Draw, covariance: Array, rng: np.random.Generator
    ) -> tuple[Draw, Array]:
        """Update the intercepts in `state`; return the new parameters and covariance."""
        clusters, term_count = self.clusters, len(self.fixed_indices)
        loadings = np.linalg.cholesky(covariance)
        effects = clusters.read_columns(state, self.columns)
        scores = np.linalg.solve(loadings, effects.swapaxes(0, 1))  # (chains, factors, clusters)
        coef = draw.coef[..., :term_count].copy()
        self._sample_scores(state, draw, coef, loadings, scores, rng)
        if clusters.is_training:
            clusters.write_columns(state, self.columns, scores.swapaxes(0, 1))
            data = state.completed
            # A mixture's sampler conditions on its last draw, which has changed since.
            if self.sampler is None or isinstance(self.model, ContinuousModel):
                start = draw._replace(coef=np.dstack([coef, loadings]))
                self.sampler = self.noncentered_model.create_sampler(data, start)
            draw = self.sampler(data, rng)
            coef, loadings = np.split(draw.coef, [term_count], axis=2)
            draw = self._append_selector(draw, coef)
            covariance = loadings @ loadings.mT + MIN_VARIANCE * np.eye(len(self.columns))
        clusters.write_columns(state, self.columns, (loadings @ scores).swapaxes(0, 1))
        return draw, covariance

    def _sample_scores(
        self,
        state: State,
        draw: Draw,
        coef: Array,
        loadings: Array,
        scores: Array,
        rng: np.random.Generator,
    ) -> None:
        """Update the last three arrays in place, along one column of `loadings` at a time."""
        index, design = self.clusters.index, state.matrix[self.fixed_indices]
        likelihood = self._build_likelihood(state, draw, rng)
        for k in range(loadings.shape[2]):
            sd = np.linalg.norm(loadings[..., k], axis=1)[:, None]
            direction, variance = loadings[..., k] / sd, np.square(sd)[..., None]
            effects = (sd * scores[:, k])[None]
            eta = likelihood.eta - direction.T[..., None] * index.expand_to_rows(effects)
            likelihood = replace(likelihood, eta=eta, direction=direction.T[..., None])
            conditional = EffectConditional(likelihood, design[:1, :1], index, variance, effects)
            effects = conditional.sample_effects(effects, rng)
            shift = np.zeros((len(sd), len(design)))
            if self.clusters.is_training:
                shift, effects = conditional.sample_shift(effects, design, 1.0, rng)
                sd = np.sqrt(sample_covariance(effects, variance, 1.0, rng)[:, 0])
            coef += direction[..., None] * shift[:, None]
            loadings[..., k], scores[:, k] = sd * direction, effects[0] / sd
            if k + 1 < loadings.shape[2]:
                offset = index.expand_to_rows(effects[0]) + np.einsum("pcr,cp->cr", design, shift)
                likelihood = replace(likelihood, eta=eta + likelihood.direction * offset)

    def _build_likelihood(
        self, state: State, draw: Draw, rng: np.random.Generator
    ) -> OffsetLikelihood:
        """Return the column's likelihood in every row, with the current intercepts in eta."""
        model, x, direction = self.model, state.values[self.model.column], np.ones((1, 1, 1))
        rows = RowSubset(state.matrix, np.arange(state.layout.n_rows))
        if isinstance(model, DiscreteModel):
            eta = rows.compute_linear_predictor(draw.coef, model.regressor_indices)
            y = Response(model.encode_values(x).astype(float))
            terms = model.family.compute_row_statistics(y, draw.nuisance)
            return OffsetLikelihood(model.family, eta, terms, direction)
        target, errors = state.matrix[model.target_index], model.get_distribution(draw, rows)
        if len(errors.mean) > 1:  # given its component, each error is normal
            log_joint = errors.compute_log_joint(target.ravel())
            errors = errors.select_components(
                sample_categorical(log_joint, rng.random(target.size))
            )
        variance = np.square(errors.sd).reshape(target.shape)
        if model.column_spec.point_mass is not None:
            variance = np.where(x == model.column_spec.point_mass, np.inf, variance)
        eta = errors.mean.reshape(1, *target.shape)
        return OffsetLikelihood(Gaussian(), eta, (target, variance), direction)

    def _append_selector(self, draw: Draw, coef: Array) -> Draw:
        """Return the draw in which each linear predictor has its own intercept as an offset."""
        selector = np.broadcast_to(self.selector, (len(coef), *self.selector.shape))
        return draw._replace(coef=np.dstack([coef, selector]))
