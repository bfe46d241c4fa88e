"""Predictor models for discrete columns."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation import MultinomialBootstrap
from compatimpute.families import Family, Parameters, get_family_class
from compatimpute.families.iterative import IterativePosterior
from compatimpute.predictors.base import Draw, ExtraVariance, ParameterSampler, PredictorModel
from compatimpute.predictors.distributions import DiscreteDistribution
from compatimpute.predictors.regressors import CompletedData, RowSubset

FAMILY_BY_KIND = {
    "binary": "binomial",
    "nominal": "multinomial",
    "ordinal": "ordinal",
    "observed": "ordinal",
    "count": "negbin",
    "semicontinuous": "binomial",
}


@dataclass(frozen=True)
class DiscreteModel(PredictorModel):
    """A regression family, applied to the index of each value among `values`.

    For a column with a point mass, the index is whether the value is at it. Unless `is_exact`,
    the mode replaces a draw from a posterior that is too skewed for its normal approximation.
    """

    values: Array
    is_exact: bool = field(default=True, kw_only=True)

    @cached_property
    def family(self) -> Family:
        return get_family_class(FAMILY_BY_KIND[self.kind]).for_outcome(len(self.values))

    def encode_values(self, x: Array) -> Array:
        if self.column_spec.point_mass is not None:
            return (x == self.column_spec.point_mass).astype(np.intp)
        return np.searchsorted((self.values[1:] + self.values[:-1]) / 2, x)

    def create_sampler(self, data: CompletedData, start: Draw | None = None) -> ParameterSampler:
        def get_arrays(data: CompletedData) -> tuple[Array, Response]:
            codes = self.encode_values(data.values[self.column])
            return data.matrix[self.regressor_indices], Response(codes.astype(float))

        posterior = self.family.create_posterior(
            *get_arrays(data),
            n_changing=data.n_incomplete_rows,
            n_informative=self.column_spec.n_observed,
        )
        if isinstance(posterior, IterativePosterior):
            posterior.tracker.is_exact = self.is_exact
        fitted_data = None

        def draw(data: CompletedData, rng: np.random.Generator) -> Parameters:
            nonlocal fitted_data
            method = posterior.redraw if data is fitted_data else posterior.draw
            fitted_data = data
            return method(*get_arrays(data), rng)

        return draw

    def get_distribution(
        self, draw: Draw, rows: RowSubset, extra_variance: ExtraVariance | None = None
    ) -> DiscreteDistribution:
        eta = rows.compute_linear_predictor(draw.coef, self.regressor_indices)
        log_weight = self.family.compute_log_probabilities(eta, draw.nuisance, len(self.values))
        return DiscreteDistribution(
            self.values, log_weight.reshape(len(self.values), -1), self.column_spec.is_factor
        )


@dataclass(frozen=True)
class LargeNominalModel(DiscreteModel):
    """A multinomial logit with too many parameters for Newton's method."""

    def create_sampler(self, data: CompletedData, start: Draw | None = None) -> ParameterSampler:
        def get_arrays(data: CompletedData) -> tuple[Array, Array]:
            return data.matrix[self.regressor_indices], self.encode_values(data.values[self.column])

        n_observed = self.column_spec.n_observed
        bootstrap = MultinomialBootstrap(*get_arrays(data), len(self.values), n_observed)

        def draw(data: CompletedData, rng: np.random.Generator) -> Parameters:
            coef = bootstrap.draw(*get_arrays(data), rng)
            return Parameters(coef[:, 1:] - coef[:, :1], np.empty((len(coef), 0)))

        return draw


@dataclass(frozen=True)
class CountModel(DiscreteModel):
    """A negative binomial, restricted to the counts within the column's limits."""

    def get_distribution(
        self, draw: Draw, rows: RowSubset, extra_variance: ExtraVariance | None = None
    ) -> DiscreteDistribution:
        low, high = self.column_spec.support.bounds
        allowed = (self.values >= low) & (self.values <= high)
        return DiscreteDistribution(
            self.values[allowed], super().get_distribution(draw, rows).log_weight[allowed]
        )


@dataclass(frozen=True)
class ConstantModel(PredictorModel):
    """The model of a column with one distinct observed value."""

    def create_sampler(self, data: CompletedData, start: Draw | None = None) -> ParameterSampler:
        empty = np.empty((data.n_draws, 0))
        return lambda data, rng: Parameters(empty, empty)

    def get_distribution(
        self, draw: Draw, rows: RowSubset, extra_variance: ExtraVariance | None = None
    ) -> DiscreteDistribution:
        n_cells = len(draw.coef) * len(rows.indices)
        return DiscreteDistribution(
            np.array(self.column_spec.observed_range[:1]), np.zeros((1, n_cells))
        )
