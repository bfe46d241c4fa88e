"""The regressor matrix that all predictor models share; each uses a subset of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation import compute_linear_predictor
from compatimpute.predictors.support import UNBOUNDED, Bounds
from compatimpute.predictors.transforms import Transform

GATHER_COST = 8  # of indexing one entry, in multiplications

type Values = Mapping[int, Array] | Sequence[Array] | Array


@dataclass(frozen=True)
class IndicatorEncoder:
    """The centred indicator of one value of a column."""

    column: int
    value: float
    proportion: float

    def __call__(self, x: Array) -> Array:
        return (x == self.value) - self.proportion


@dataclass(frozen=True)
class NumericEncoder:
    """A column on its latent scale, clipped to `bounds`, and zero at its point mass."""

    column: int
    transform: Transform
    bounds: Bounds = UNBOUNDED
    point_mass: float | None = None

    def __call__(self, x: Array) -> Array:
        u = self.transform.to_latent(x if self.bounds == UNBOUNDED else np.clip(x, *self.bounds))
        return u if self.point_mass is None else np.where(x == self.point_mass, 0.0, u)


type Encoder = IndicatorEncoder | NumericEncoder


@dataclass(frozen=True)
class Feature:
    """A standardised product of encoded columns."""

    encoders: tuple[Encoder, ...]
    mean: float = 0.0
    sd: float = 1.0

    @property
    def columns(self) -> set[int]:
        return {encoder.column for encoder in self.encoders}

    def __call__(self, values: Values) -> Array:
        product = self.encoders[0](values[self.encoders[0].column])
        for encoder in self.encoders[1:]:
            product = product * encoder(values[encoder.column])
        return product if self.sd == 1 else (product - self.mean) / self.sd


@dataclass(frozen=True)
class Regressors:
    """The intercept, at index 0, and then `features`, functions of `n_columns` columns."""

    n_columns: int
    features: tuple[Feature, ...] = ()

    def __len__(self) -> int:
        return len(self.features) + 1

    @cached_property
    def _indices(self) -> dict[Feature, int]:
        return {feature: index for index, feature in enumerate(self.features, 1)}

    @cached_property
    def dependencies(self) -> Array:
        """The (regressors, columns) mask of which regressor depends on which column."""
        mask = np.zeros((len(self), self.n_columns), dtype=bool)
        for index, feature in enumerate(self.features, 1):
            for encoder in feature.encoders:
                mask[index, encoder.column] = True
        return mask

    def add_features(self, features: Iterable[Feature]) -> Regressors:
        """Return regressors with the new features appended, so that indices stay valid."""
        added = tuple(f for f in dict.fromkeys(features) if f not in self._indices)
        return Regressors(self.n_columns, self.features + added) if added else self

    def get_indices(self, features: Iterable[Feature]) -> Array:
        return np.array([self._indices[feature] for feature in features], dtype=int)

    def get_dependent_features(self, j: int) -> dict[int, Feature]:
        """Return the features that depend on column j, by index."""
        return {i: self.features[i - 1] for i in np.flatnonzero(self.dependencies[:, j]).tolist()}

    def build_matrix(self, values: Values, shape: tuple[int, ...]) -> Array:
        matrix = np.empty((len(self), *shape))
        matrix[0] = 1
        for index, feature in enumerate(self.features, 1):
            matrix[index] = feature(values)
        return matrix


@dataclass(frozen=True)
class RowSubset:
    """The rows at `indices` of a (terms, chains, rows) matrix.

    Unless the rows are sparse, multiplying a contiguous slice and then indexing is faster than
    indexing every term.
    """

    matrix: Array
    indices: Array

    def compute_linear_predictor(self, coef: Array, terms: Array | slice = slice(None)) -> Array:
        """Return the (predictors, chains, rows) combination of the terms at indices `terms`."""
        padded = np.zeros((*coef.shape[:2], len(self.matrix)))
        padded[..., terms] = coef
        n_predictors, n_rows = coef.shape[1], self.matrix.shape[-1]
        if len(self.indices) * (GATHER_COST + n_predictors) < n_rows * n_predictors:
            return compute_linear_predictor(padded, self.matrix[..., self.indices])
        return compute_linear_predictor(padded, self.matrix).take(self.indices, axis=-1)

    def repeat_per_cell(self, per_chain: Array) -> Array:
        """Repeat (chains, k) values for each row, as (k, chains * rows)."""
        return np.repeat(per_chain.T, len(self.indices), axis=1)


class CompletedData(NamedTuple):
    """Every chain's completed table, from which a predictor model's parameters are drawn."""

    values: Values  # per column, (chains or 1, rows)
    matrix: Array  # (regressors, chains, rows)
    moments: Array  # (chains, regressors, regressors)
    n_incomplete_rows: int  # these rows come first
    n_draws: int  # one for each chain; closed-form models give any number for one chain

    def select_first_chain(self, n_draws: int) -> CompletedData:
        values, matrix = (
            {j: self.values[j][:1] for j in range(len(self.values))},
            self.matrix[:, :1],
        )
        return CompletedData(values, matrix, self.moments[:1], self.n_incomplete_rows, n_draws)
