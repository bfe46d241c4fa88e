"""Deductive imputation: fill the cells that the other values of their row determine."""

from collections.abc import Iterator, Sequence

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints.constraint_set import ConstraintSet, check_declared_rules
from compatimpute.constraints.intervals import search_feasible_interval
from compatimpute.constraints.rules import Restriction
from compatimpute.design.expression import evaluate

CHUNK_ROWS = 20_000
MAX_DETERMINED_WIDTH = 0.25  # in standard deviations; a wider interval is sampled instead

# A column, some rows, and the column's values in them.
type Deduction = tuple[int, Array, Array]


def deduce_values(constraints: ConstraintSet, table: Array) -> Array:
    """Return a (columns, rows) table with its determined cells filled, and check declared rules."""
    if not constraints.constraints:
        return table
    completed = table.copy()
    for start in range(0, table.shape[1], CHUNK_ROWS):
        chunk = completed[:, start : start + CHUNK_ROWS]
        fill_determined_cells(constraints, constraints.bind(chunk), chunk)
    check_declared_rules(constraints.bind(table), completed, range(table.shape[1]))
    fill_dependent_columns(constraints, completed)
    return completed


def fill_dependent_columns(constraints: ConstraintSet, table: Array) -> None:
    for j in constraints.definitions:
        if (missing_mask := np.isnan(table[j])).any():
            np.copyto(table[j], constraints.compute_dependent(j, table), where=missing_mask)


def fill_determined_cells(
    constraints: ConstraintSet, restrictions: Sequence[Restriction], table: Array
) -> None:
    """Fill the independent columns of `table` in place, until no more cells are determined."""
    has_changed = True
    while has_changed:
        has_changed = False
        for j, rows, values in _iter_deductions(constraints, restrictions, table):
            is_filled = np.isfinite(values)
            table[j, rows[is_filled]] = values[is_filled]
            has_changed |= bool(is_filled.any())


def _iter_deductions(
    constraints: ConstraintSet, restrictions: Sequence[Restriction], table: Array
) -> Iterator[Deduction]:
    for j, pattern in constraints.skip_patterns.items():
        with np.errstate(all="ignore"):
            rows = np.flatnonzero(np.isnan(table[j]) & (evaluate(pattern.condition, table) == 1))
        yield j, rows, np.full(len(rows), pattern.value)
    for system in constraints.linear_systems:
        targets = system.get_targets(restrictions)
        counts = system.count_unknowns(table, targets)
        rows = np.flatnonzero((counts == 1).any(axis=0) | ((counts > 0).sum(axis=0) > 1))
        solved = np.full((len(system.columns), table.shape[1]), np.nan)
        for solution in system.solve(table, targets, rows):
            is_fixed = ~solution.directions.any(axis=0)
            solved[np.ix_(solution.unknowns[is_fixed], solution.rows)] = solution.values[is_fixed]
        for j, x in zip(system.columns.tolist(), solved, strict=True):
            if len(rows := np.flatnonzero(~np.isnan(x))):
                yield j, rows, _round_solution(constraints, restrictions, table, (j, rows, x[rows]))
    for restriction in restrictions:
        constraint = restriction.constraint
        if constraint.is_equation and constraint.linear_form:
            continue
        is_informative = ~np.isnan(restriction.target) | (constraint.skip_column is not None)
        is_solvable = is_informative & (restriction.count_unknowns(table) == 1)
        for j in set(constraint.variables) - {constraint.skip_column}:
            if len(rows := np.flatnonzero(is_solvable & np.isnan(table[j]))):
                x = _solve_for_column(constraints, restriction.take(rows), table[:, rows], j)
                yield j, rows, _round_solution(constraints, restrictions, table, (j, rows, x))


def _solve_for_column(
    constraints: ConstraintSet, restriction: Restriction, table: Array, j: int
) -> Array:
    """Return the only value of column j that satisfies the restriction in each row, or NaN."""
    domain = constraints.domains[j]
    if restriction.constraint.is_equation and not domain.is_categorical:
        reference = np.zeros(table.shape[1])
        low, high, n_parts = search_feasible_interval(restriction, table, j, domain, reference)
        is_unique = (n_parts == 1) & (high - low < MAX_DETERMINED_WIDTH * domain.sd)
        return np.where(is_unique, (low + high) / 2, np.nan)
    if domain.values is None:
        return np.full(table.shape[1], np.nan)
    is_allowed = restriction.test_candidates(table, j, domain.values[:, None])
    return np.where(is_allowed.sum(axis=0) == 1, domain.values[is_allowed.argmax(axis=0)], np.nan)


def _round_solution(
    constraints: ConstraintSet, restrictions: Sequence[Restriction], table: Array, cells: Deduction
) -> Array:
    """Prefer a value on the column's grid and within its bounds, if the tolerances allow one."""
    j, rows, x = cells
    domain, subset = constraints.domains[j], table[:, rows]
    exact, rounded = domain.remove_float_error(x), domain.round_values(x)
    subset[j] = rounded = np.clip(rounded, *domain.signed_bounds)
    is_valid, is_tested = ~np.isnan(x), np.zeros(len(rows), dtype=bool)
    for restriction in restrictions:
        if j in restriction.constraint.variables:
            subset_restriction = restriction.take(rows)
            is_valid &= ~subset_restriction.find_violations(subset)
            has_target = ~np.isnan(subset_restriction.target)
            is_tested |= has_target & (subset_restriction.count_unknowns(subset) == 0)
    invalid = np.where(rounded == exact, exact, np.nan) if domain.is_categorical else exact
    return np.where(is_valid & is_tested, rounded, invalid)
