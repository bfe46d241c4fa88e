"""Contrast weights for a column's slope at given values of the other columns."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.analysis.model import BoundModel
from compatimpute.data import Column, get_column_index, read_table_like
from compatimpute.design import find_discrete_column_indices


def compute_slope_weights(
    bound: BoundModel, column: Hashable, at: Mapping[Hashable, Any]
) -> tuple[Array, tuple[str, ...]]:
    """Return a (slopes, parameters) matrix of weights, and the slopes' labels."""
    j = get_column_index(bound.table.columns, column)
    if j not in bound.formula.variables:
        raise ValueError(f"The formula {bound.formula.text!r} does not use {column!r}.")
    grid = _build_grid(bound, j, at)
    rows, labels = [], []
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        location = ", ".join(
            f"{bound.table.columns[k].name}={format_value(bound, k, value)}"
            for k, value in point.items()
        )
        for name, change in _iter_design_changes(bound, j, point):
            if not np.isfinite(change).all():
                raise ValueError(f"The formula is undefined at {location}.")
            for suffix, row in _iter_predictor_weights(bound, change):
                rows.append(row)
                labels.append(name + suffix + (f" at {location}" if location else ""))
    return np.array(rows), tuple(labels)


def read_column_values(column: Column, values: Any, parameter: str) -> Array:
    """Encode one value of a column, or a list of them, that the user passed as `parameter`."""
    given = pd.DataFrame({0: list(values) if pd.api.types.is_list_like(values) else [values]})
    encoded = read_table_like(given, [column]).values[:, 0]
    if np.isnan(encoded).any():
        raise ValueError(f"`{parameter}` has a missing value for {column.name!r}.")
    return encoded


def _build_grid(bound: BoundModel, j: int, at: Mapping[Hashable, Any]) -> dict[int, Array]:
    """Return the grid values of each column that is in `at` or that the slope depends on."""
    columns, grid = bound.table.columns, {}
    for name, values in at.items():
        k = get_column_index(columns, name)
        grid[k] = read_column_values(columns[k], values, "at")
    if j in grid and is_discrete(bound, j):
        raise ValueError(f"{columns[j].name!r} is categorical, so leave it out of `at`.")
    is_nonlinear = bound.design.get_affine_scale(j) != "identity" and not is_discrete(bound, j)
    for k in [j] * is_nonlinear + bound.design.get_partner_indices(j):
        observed = _get_observed(bound, k)
        grid.setdefault(
            k, np.unique(observed) if is_discrete(bound, k) else observed.mean(keepdims=True)
        )
    return grid


def _iter_design_changes(
    bound: BoundModel, j: int, point: dict[int, float]
) -> Iterator[tuple[str, Array]]:
    """Yield the change in the design for each unit of column j, or for each of its levels."""
    name, observed = str(bound.table.columns[j].name), _get_observed(bound, j)
    if is_discrete(bound, j):
        levels = np.unique(observed)
        first, *others = _evaluate_design(bound, j, levels, point).T
        for level, row in zip(levels[1:], others, strict=True):
            yield (
                f"{name}[{format_value(bound, j, level)} - {format_value(bound, j, levels[0])}]",
                row - first,
            )
        return
    center, step = point.get(j, observed.mean()), observed.std() or 1.0
    if bound.design.get_affine_scale(j) != "identity":
        low, high = bound.design.get_domain(j)
        max_step = min(step, abs(center - low), abs(high - center))
        step = max(1e-5 * max_step, 16 * abs(np.spacing(center)))
    ends = np.array([center - step, center + step])
    below, above = _evaluate_design(bound, j, ends, point).T
    with np.errstate(invalid="ignore"):
        change = (above - below) / (ends[1] - ends[0])
    yield name, change


def _evaluate_design(bound: BoundModel, j: int, selected: Array, point: dict[int, float]) -> Array:
    """Return the design at these values of column j; zero for terms independent of it."""
    values = np.zeros((len(bound.table.columns), len(selected)))
    for k, value in point.items():
        values[k] = value
    values[j] = selected
    matrix = np.zeros((len(bound.design.names), len(selected)))
    matrix[bound.design.get_dependent_term_indices(j)] = bound.design.compute_dependent_terms(
        j, values
    )
    return matrix


def _iter_predictor_weights(bound: BoundModel, change: Array) -> Iterator[tuple[str, Array]]:
    """Yield parameter weights for each category or cut-point that has its own coefficients."""
    terms = bound.parameter_terms
    indices = {term: np.flatnonzero(terms == term) for term in np.flatnonzero(change)}
    widest = max(indices, key=lambda term: len(indices[term]), default=None)
    if widest is None:
        yield "", np.zeros(len(terms))
        return
    for k, index in enumerate(indices[widest]):
        row = np.zeros(len(terms))
        for term, selected in indices.items():
            row[selected[k % len(selected)]] = change[term]
        yield bound.names[index].removeprefix(bound.design.names[widest]), row


def _get_observed(bound: BoundModel, j: int) -> Array:
    values = bound.table.values[:, j]
    return values[~np.isnan(values)]


def is_discrete(bound: BoundModel, j: int) -> bool:
    return bound.table.columns[j].levels is not None or j in find_discrete_column_indices(
        bound.formula
    )


def format_value(bound: BoundModel, j: int, value: float) -> str:
    levels = bound.table.columns[j].levels
    return f"{value:g}" if levels is None else str(levels[int(value)])
