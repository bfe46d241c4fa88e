"""The interface of a predictor model, and helpers for its parameter draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.predictors.column_spec import ColumnSpec
from compatimpute.predictors.distributions import Distribution
from compatimpute.predictors.regressors import CompletedData, RowSubset

# A named tuple of arrays, or of such tuples, each with the chains on its first axis.
type Draw = Any
type ParameterSampler = Callable[[CompletedData, np.random.Generator], Draw]
# The variance that missing regressors add to a linear predictor, from its coefficients and indices.
type ExtraVariance = Callable[[Array, Array], Array]


def map_draws(function: Callable[[list[Array]], Array], draws: Sequence[Draw]) -> Draw:
    """Combine the matching arrays of several draws."""
    if not isinstance(draws[0], tuple):
        return function(list(draws))
    return type(draws[0])(*(map_draws(function, parts) for parts in zip(*draws, strict=True)))


@dataclass(frozen=True)
class PredictorModel:
    """The distribution of one column given the regressors at `regressor_indices`."""

    column: int
    column_spec: ColumnSpec
    regressor_indices: Array

    @property
    def kind(self) -> str:
        return self.column_spec.kind

    @property
    def is_iterative(self) -> bool:
        """Whether a parameter draw needs passes over the rows, and so is worth reusing."""
        return True

    def create_sampler(self, data: CompletedData, start: Draw | None = None) -> ParameterSampler:
        """Return a function that draws parameters given the completed data, once per sweep."""
        raise NotImplementedError

    def get_distribution(
        self, draw: Draw, rows: RowSubset, extra_variance: ExtraVariance | None = None
    ) -> Distribution:
        """Return the column's distribution in the given rows of every chain."""
        raise NotImplementedError

    def average_draws(self, draws: Draw) -> Draw:
        """Return one set of parameters that summarises `draws`."""
        return map_draws(lambda parts: parts[0].mean(axis=0, keepdims=True), [draws])
