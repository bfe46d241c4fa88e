"""The types of rule. Each reduces to a row-wise interval that must contain an expression."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints.expressions import LinearForm, extract_linear_form, is_continuous
from compatimpute.design.expression import Expression, Values, evaluate, find_variables
from compatimpute.predictors.support import UNBOUNDED, Bounds

FLOAT_TOLERANCE = 1e-11  # relative


class Definition(NamedTuple):
    """A dependent column that equals `expression`, to within `tolerance`."""

    column: int
    expression: Expression
    description: str
    is_declared: bool = False
    tolerance: float = 0.0
    is_rounded: bool = False  # whether computed values are rounded to the column's grid


class SkipPattern(NamedTuple):
    """A column that equals `value` where `condition` holds; if `is_exclusive`, only there."""

    column: int
    condition: Expression
    value: float
    description: str
    is_exclusive: bool = False


@dataclass(frozen=True, eq=False)
class Constraint:
    """An expression of independent columns, and the interval that must contain it.

    Attributes
    ----------
    bounds : (float, float) or None
        The interval in rows without an observed `target`; None if they are unconstrained.
    target : int or None
        A column whose observed value the expression must equal, to within `tolerance`.
    intervals : ndarray of shape (3, levels), or None
        Sorted values of `target`, with the lower and upper limit that each implies instead.
    censored_column : int or None
        The constraint applies only in the rows where this column is missing.
    skip_column : int or None
        The column of the skip pattern that the constraint expresses.
    """

    description: str
    is_declared: bool
    expression: Expression
    bounds: Bounds | None = UNBOUNDED
    target: int | None = None
    tolerance: float = 0.0
    intervals: Array | None = None
    censored_column: int | None = None
    skip_column: int | None = None

    @cached_property
    def variables(self) -> list[int]:
        return sorted(find_variables(self.expression))

    @cached_property
    def linear_form(self) -> LinearForm | None:
        return extract_linear_form(self.expression)

    @cached_property
    def is_equation(self) -> bool:
        """Whether an observed `target` removes one degree of freedom from the variables."""
        return self.target is not None and self.intervals is None and is_continuous(self.expression)

    def bind(self, table: Array) -> Restriction:
        """Return the interval in each row of a (columns, rows) table."""
        low, high = (np.full(table.shape[1], end) for end in self.bounds or (np.nan, np.nan))
        target = np.full(table.shape[1], np.nan) if self.target is None else table[self.target]
        rows = np.flatnonzero(~np.isnan(target))
        if self.intervals is None:
            tolerance = self.tolerance + FLOAT_TOLERANCE * np.abs(target[rows])
            low[rows], high[rows] = target[rows] - tolerance, target[rows] + tolerance
        else:
            levels = self.intervals[0]
            index = np.searchsorted(levels, target[rows]).clip(max=len(levels) - 1)
            is_known = levels[index] == target[rows]
            low[rows], high[rows] = np.where(is_known, self.intervals[1:, index], np.nan)
        if self.censored_column is not None:
            low[~np.isnan(table[self.censored_column])] = np.nan
        return Restriction(self, low, high, target)


class Restriction(NamedTuple):
    """A constraint's interval in each row; `low` is NaN where the constraint does not apply."""

    constraint: Constraint
    low: Array
    high: Array
    target: Array

    def take(self, rows: Array) -> Restriction:
        return Restriction(self.constraint, self.low[rows], self.high[rows], self.target[rows])

    @np.errstate(all="ignore")
    def evaluate(self, values: Values) -> Array:
        return evaluate(self.constraint.expression, values)

    def is_satisfied(self, values: Values) -> Array:
        result = self.evaluate(values)
        is_inside = (result >= self.low) & (result <= self.high) & np.isfinite(result)
        return is_inside | np.isnan(self.low)

    def count_unknowns(self, table: Array) -> Array:
        """Return each row's number of missing variables."""
        return np.isnan(table[self.constraint.variables]).sum(axis=0)

    def find_violations(self, table: Array) -> Array:
        """Return the mask of the rows whose known values violate the constraint."""
        return ~self.is_satisfied(table) & (self.count_unknowns(table) == 0)

    def find_underdetermined_rows(self, table: Array) -> Array:
        """Return the mask of the rows in which this is an equation in several unknowns."""
        has_target = self.constraint.is_equation & ~np.isnan(self.target)
        return has_target & (self.count_unknowns(table) > 1)

    def test_candidates(self, table: Array, j: int, candidates: Array) -> Array:
        """Return whether each (candidates, rows or 1) value of column j satisfies it."""
        values = {k: table[k] for k in self.constraint.variables} | {j: candidates}
        return self.is_satisfied(values)
