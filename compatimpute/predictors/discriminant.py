"""The closed-form predictor model of a discrete column: linear discriminant analysis."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.special import gammaln

from compatimpute._typing import Array
from compatimpute.estimation import compute_ridge_penalty
from compatimpute.families import Parameters
from compatimpute.predictors.base import Draw, ExtraVariance, ParameterSampler
from compatimpute.predictors.discrete import DiscreteModel
from compatimpute.predictors.distributions import DiscreteDistribution
from compatimpute.predictors.regressors import CompletedData, RowSubset

MEAN_PRIOR_ROWS = 2  # shrinks a rare level's mean toward the overall mean
IMPOSSIBLE_LOG_WEIGHT = -1e30  # finite, so that draws can be multiplied and averaged


@dataclass(frozen=True)
class DiscriminantModel(DiscreteModel):
    """Given the value, the regressors are normal with a common covariance.

    Bayes' rule then gives a multinomial logit whose coefficients depend on the rows only through
    the cross-products. `target_indices` are the indicators of all values but the first, each with
    its own mean, or one numeric regressor in which the mean is linear.
    """

    target_indices: Array

    def create_sampler(self, data: CompletedData, start: Draw | None = None) -> ParameterSampler:
        return self._draw_parameters

    def get_distribution(
        self, draw: Draw, rows: RowSubset, extra_variance: ExtraVariance | None = None
    ) -> DiscreteDistribution:
        log_weight = rows.compute_linear_predictor(draw.coef, self.regressor_indices)
        return DiscreteDistribution(
            self.values, log_weight.reshape(len(self.values), -1), self.column_spec.is_factor
        )

    def _draw_parameters(self, data: CompletedData, rng: np.random.Generator) -> Parameters:
        """Draw the frequencies and the means; the covariance is fixed at its estimate."""
        indices, n_terms = self.regressor_indices[1:], len(self.regressor_indices)
        moments, codes = data.moments.mean(axis=0), self.encode_values(data.values[self.column])
        counts = np.bincount(codes.ravel(), minlength=len(self.values)) / len(codes)
        n_rows, mean = moments[0, 0], moments[0] / moments[0, 0]
        centred = (moments - np.outer(moments[0], mean)).take(indices, axis=1)
        sums, loadings = centred[self.target_indices], None
        if self.column_spec.is_factor or self.column_spec.point_mass is not None:
            sums, weights = np.vstack([-sums.sum(axis=0), sums]), counts + MEAN_PRIOR_ROWS
        else:
            loadings = self.column_spec.transform.to_latent(self.values) - mean[self.target_indices]
            weights = np.array([counts @ loadings**2 + MEAN_PRIOR_ROWS])
        effects = sums / weights[:, None]
        ridge = max(compute_ridge_penalty(self.column_spec.n_observed, n_terms), 1.0)
        df = max(n_rows - len(sums) - n_terms + min(ridge, n_terms), 2)
        within = (centred[indices] - sums.T @ effects + ridge * np.eye(len(indices))) / df
        whitener = dtrtri(np.linalg.cholesky(within), lower=True)[0] if len(indices) else within

        noise = rng.standard_normal((data.n_draws, *effects.shape))
        whitened = effects @ whitener.T + noise / np.sqrt(weights)[:, None]
        if loadings is not None:
            whitened = whitened * loadings[:, None]
        slopes = whitened @ whitener
        intercepts = self._draw_log_frequencies(counts, data.n_draws, rng)
        intercepts -= np.vecdot(whitened, whitened) / 2 + slopes @ mean[indices]
        coef = np.concatenate([intercepts[..., None], slopes], axis=2)
        return Parameters(coef, np.empty((data.n_draws, 0)))

    def _draw_log_frequencies(self, counts: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw the values' frequencies; those of counts are smoothed by a negative binomial."""
        frequencies = rng.standard_gamma(np.maximum(counts, 1), (n_draws, len(counts)))
        if self.kind != "count":
            return np.where(counts > 0, np.log(frequencies), IMPOSSIBLE_LOG_WEIGHT)
        units, weights = np.arange(len(counts)), frequencies * (counts > 0)
        moments = weights @ np.vander(units, 3) / weights.sum(axis=1, keepdims=True)
        mean = np.maximum(moments[:, 1:2], 1e-9)
        size = mean**2 / np.maximum(moments[:, :1] - mean**2 - mean, 1e-4 * mean)
        log_pmf = gammaln(units + size) - gammaln(units + 1) + units * np.log(mean / (size + mean))
        low, high = self.column_spec.support.bounds
        is_allowed = (self.values >= low) & (self.values <= high)
        return np.where(is_allowed, log_pmf - log_pmf[:, :1], IMPOSSIBLE_LOG_WEIGHT)
