"""The predictor model for continuous columns: a transformed regression, with mixture errors."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation import (
    MixtureDraw,
    MixtureRegression,
    compute_ridge_penalty,
    draw_normal_regression,
)
from compatimpute.predictors.base import Draw, ExtraVariance, ParameterSampler, PredictorModel
from compatimpute.predictors.distributions import NormalMixture
from compatimpute.predictors.regressors import CompletedData, RowSubset

N_AVERAGED_MIXTURES = 4
VARIANCE_PRIOR_ROWS = 4  # each with the column's whole variance
SMALL_SAMPLE_SIZE = 12
MIN_TWO_PART_PRIOR_ROWS = 0.1


@dataclass(frozen=True)
class ContinuousModel(PredictorModel):
    """The regressor at `target_index` has a linear mean, and normal or normal-mixture errors.

    The regressors at `scale_indices` model the log of the error scale. `error_scale` estimates that
    scale, and sets the mixture's prior.
    """

    target_index: int
    has_nonlinear_terms: bool = False
    n_components: int = 1
    scale_indices: Array = field(default_factory=lambda: np.empty(0, dtype=int))
    error_scale: float = 1.0

    @property
    def kind(self) -> str:
        if self.column_spec.kind != "normal":
            return self.column_spec.kind
        if self.has_nonlinear_terms or self.n_components > 1:
            return "flexible"
        kinds = {"identity": "normal", "log": "lognormal"}
        return kinds.get(self.column_spec.transform.name, "flexible")

    @property
    def is_iterative(self) -> bool:
        return self.n_components > 1

    @cached_property
    def latent_bounds(self) -> tuple[float, float]:
        return self.column_spec.transform.transform_bounds(self.column_spec.support.draw_bounds)

    def create_sampler(self, data: CompletedData, start: Draw | None = None) -> ParameterSampler:
        prior_rows = compute_ridge_penalty(self.column_spec.n_observed, len(self.regressor_indices))
        if self.n_components > 1:
            return self._create_mixture_sampler(prior_rows, start)
        indices = np.append(self.regressor_indices, self.target_index)
        point_mass, n_observed = self.column_spec.point_mass, self.column_spec.n_observed
        if point_mass is not None:
            n_observed = max(round(n_observed * np.mean(data.values[self.column] != point_mass)), 1)
            prior_rows = compute_ridge_penalty(n_observed, len(self.regressor_indices))
            # A regressor can be constant outside the point mass.
            prior_rows = max(prior_rows, MIN_TWO_PART_PRIOR_ROWS)
        # With few observed values, the variance diverges under a flat prior.
        variance_rows = VARIANCE_PRIOR_ROWS * min(1, SMALL_SAMPLE_SIZE / n_observed) ** 6
        zero = np.zeros((data.n_draws, 1))

        def draw(data: CompletedData, rng: np.random.Generator) -> MixtureDraw:
            moments = data.moments if point_mass is None else self._compute_part_moments(data)
            moments = moments.take(indices, axis=1).take(indices, axis=2)
            moments[:, -1, -1] += variance_rows
            coef, variance = draw_normal_regression(
                moments, moments[:, 0, 0] + variance_rows, prior_rows, rng, n_draws=data.n_draws
            )
            return MixtureDraw(
                coef[:, None], zero[..., None][..., :0], zero, zero, np.sqrt(variance)[:, None]
            )

        return draw

    def _compute_part_moments(self, data: CompletedData) -> Array:
        """Return the cross-products of the rows outside the point mass, from the smaller part."""
        at_point_mass = data.values[self.column] == self.column_spec.point_mass
        is_subtracted = at_point_mass.mean() < 0.5
        masks = np.broadcast_to(at_point_mass == is_subtracted, data.matrix.shape[1:])
        parts = (data.matrix[:, chain, mask] for chain, mask in enumerate(masks))
        moments = np.array([part @ part.T for part in parts])
        moments = data.moments - moments if is_subtracted else moments
        moments[:, 0, 0] = np.maximum(moments[:, 0, 0], 1)  # a pilot sample may have no such row
        return moments

    def _create_mixture_sampler(self, prior_rows: float, start: Draw | None) -> ParameterSampler:
        column_spec = self.column_spec
        # A component narrower than the recording step would collapse onto one recorded value.
        min_sd = min(column_spec.support.step / column_spec.standardizer.sd / 2, self.error_scale)
        regression = MixtureRegression(
            self.n_components, self.error_scale, min_sd, prior_rows, start
        )

        def draw(data: CompletedData, rng: np.random.Generator) -> MixtureDraw:
            matrix, point_mass = data.matrix, column_spec.point_mass
            row_mask = None if point_mass is None else data.values[self.column] != point_mass
            mean_terms, scale_terms = matrix[self.regressor_indices], matrix[self.scale_indices]
            target = matrix[self.target_index]
            return regression.draw(target, mean_terms, scale_terms, row_mask, rng)

        return draw

    def get_distribution(
        self, draw: Draw, rows: RowSubset, extra_variance: ExtraVariance | None = None
    ) -> NormalMixture:
        mean = rows.compute_linear_predictor(draw.coef, self.regressor_indices).reshape(1, -1)
        sd = rows.repeat_per_cell(draw.sd)
        if self.n_components > 1:
            log_scale = rows.compute_linear_predictor(draw.spread, self.scale_indices)
            row_scale = np.exp(log_scale.reshape(1, -1).clip(-5, 5))
            mean, sd = mean + row_scale * rows.repeat_per_cell(draw.offset), row_scale * sd
        if extra_variance is not None:
            sd = np.sqrt(sd**2 + extra_variance(draw.coef[0, 0], self.regressor_indices))
        log_weight = rows.repeat_per_cell(draw.log_weight)
        return NormalMixture(self.column_spec.transform, *self.latent_bounds, mean, sd, log_weight)

    def average_draws(self, draws: Draw) -> Draw:
        mean = super().average_draws(draws)
        if self.n_components == 1:
            return mean
        # Components switch labels between draws, so pool a few mixtures about the average centre.
        centres = draws.mean_error
        offset = draws.offset - centres + centres.mean()
        pooled = (
            a[:N_AVERAGED_MIXTURES].reshape(1, -1) for a in (draws.log_weight, offset, draws.sd)
        )
        return MixtureDraw(mean.coef, mean.spread, *pooled)
