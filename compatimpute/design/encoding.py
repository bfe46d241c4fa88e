"""Factor encoders, which compute basis columns from table columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.data.column import Column
from compatimpute.design.bases import Basis, Identity
from compatimpute.design.domain import Bounds, check_defined, find_bounds
from compatimpute.design.expression import (
    Expression,
    Values,
    evaluate,
    evaluate_finite,
    find_variables,
    fit_statistics,
    make_column,
    substitute_columns,
)
from compatimpute.design.linearity import NONLINEAR_DEGREE, compute_degree
from compatimpute.design.terms import Factor, check_column_count, prefix_errors


@dataclass(eq=False)
class Encoder:
    """Computes one factor's basis columns. It stores fitted constants, never training rows."""

    name: str
    expression: Expression
    variables: frozenset[int]
    basis: Basis
    bounds: tuple[Bounds, ...]
    scalings: list[tuple[float, float]] | None  # each column's centre and 1 / scale

    def __call__(self, values: Values) -> Any:
        columns = self.basis.expand(evaluate(self.expression, values))
        if self.scalings is None:
            return columns
        return [(x - mean) * k for x, (mean, k) in zip(columns, self.scalings, strict=True)]

    def substitute_columns(self, definitions: Mapping[int, Expression]) -> Encoder:
        """Return an encoder that computes the columns in ``definitions`` from their sources."""
        expression = substitute_columns(self.expression, definitions)
        return replace(self, expression=expression, variables=find_variables(expression))

    def list_columns(self, full: bool) -> list[tuple[int, str]]:
        """Return the index and name of each basis column; the reference level only if ``full``."""
        labels, reference = self.basis.labels, None if full else self.basis.reference
        if labels is None:
            return [(0, self.name)]
        prefix = "" if reference is None else "T."
        names = (f"{self.name}[{prefix}{label}]" for label in labels)
        return [(k, name) for k, name in enumerate(names) if k != reference]

    def compute_degree(self, j: int, scale: str) -> int:
        """Return 0 if column j is absent, 1 if the basis is affine on ``scale``, else more."""
        degree = compute_degree(self.expression, j, scale)
        return degree if self.basis.is_affine else degree * NONLINEAR_DEGREE


def fit_encoder(
    factor: Factor, columns: Sequence[Column], observed: Array, standardize: bool
) -> Encoder:
    """Fit a factor's statistics, levels and knots on the rows where it is observed."""
    values = observed.T
    with prefix_errors(factor.name):
        check_defined(factor.expression, values, columns)
        expression = fit_statistics(factor.expression, values)
        sample = evaluate_finite(expression, values)
        if sample.size < 2:
            values = _tile_observed_values(observed, factor.variables)
            expression = fit_statistics(factor.expression, values)
            sample = evaluate_finite(expression, values)
        basis = factor.basis_spec.fit(sample)
    check_column_count(len(basis.labels or ()))
    bounds = tuple(find_bounds(expression, values))
    scalings = _fit_scalings(basis, sample) if standardize else None
    return Encoder(factor.name, expression, factor.variables, basis, bounds, scalings)


def build_identity_encoder(name: str, j: int) -> Encoder:
    """Build the encoder that returns table column j unchanged."""
    return Encoder(name, make_column(j), frozenset([j]), Identity().fit(np.empty(0)), (), None)


def _tile_observed_values(observed: Array, variables: frozenset[int]) -> Array:
    """Repeat each column's observed values, for columns that are never jointly observed."""
    values = observed.T.copy()
    for j in variables:
        values[j] = np.resize(values[j][~np.isnan(values[j])], len(observed))
    return values


def _fit_scalings(basis: Basis, sample: Array) -> list[tuple[float, float]]:
    if basis.reference is None or basis.is_affine:
        return [_fit_scaling(x) for x in basis.expand(sample)]
    # Indicators are 0 or 1, so their means need only the distinct values.
    unique, counts = np.unique(sample, return_counts=True)
    return [(float(x @ counts / sample.size), 1.0) for x in basis.expand(unique)]


def _fit_scaling(x: Array) -> tuple[float, float]:
    """Return the mean and the reciprocal of the SD (of the range, if x has two values)."""
    low, high = (float(x.min()), float(x.max())) if x.size else (0.0, 0.0)
    size, span = max(abs(low), abs(high)), high - low
    if span <= 4 * np.finfo(float).eps * size:
        return low, 1 / (size or 1.0)
    normalized = (x - low) / span
    is_binary = not (normalized * (1 - normalized)).any()
    scale = span * (1 if is_binary else float(normalized.std()))
    return low + span * float(normalized.mean()), 1 / scale
