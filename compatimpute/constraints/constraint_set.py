"""All the rules of one table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints.domain import ColumnDomain
from compatimpute.constraints.expressions import extract_linear_form, is_continuous
from compatimpute.constraints.linear_system import LinearSystem, build_linear_systems
from compatimpute.constraints.rules import Constraint, Definition, Restriction, SkipPattern
from compatimpute.data.column import format_values
from compatimpute.design.expression import Values, evaluate, find_variables


@dataclass(frozen=True, eq=False)
class ConstraintSet:
    """Rules whose expressions contain no dependent column. The default has none.

    Attributes
    ----------
    definitions : frozendict
        Each dependent column's definition.
    skip_patterns : frozendict
        By column; a pattern follows those of the columns in its condition.
    constraints : tuple of Constraint
        What the definitions, skip patterns and bounds require of the independent columns.
    domains : frozendict
        The domain of every column in a rule.
    descriptions : tuple of str
    """

    definitions: frozendict[int, Definition] = field(default_factory=frozendict)
    skip_patterns: frozendict[int, SkipPattern] = field(default_factory=frozendict)
    constraints: tuple[Constraint, ...] = ()
    domains: frozendict[int, ColumnDomain] = field(default_factory=frozendict)
    descriptions: tuple[str, ...] = ()

    @cached_property
    def independent_columns(self) -> list[int]:
        """The other columns in a rule; those of a condition precede the column that it skips."""
        others = self.domains.keys() - self.definitions.keys() - self.skip_patterns.keys()
        return [*sorted(others), *self.skip_patterns]

    @cached_property
    def linear_systems(self) -> list[LinearSystem]:
        return build_linear_systems(self.constraints, self.domains)

    def get_skipped_columns(self, j: int) -> list[int]:
        """Return the columns whose skip conditions depend on column j, directly or not."""
        skipped: list[int] = []
        for k, pattern in self.skip_patterns.items():
            if not find_variables(pattern.condition).isdisjoint([j, *skipped]):
                skipped.append(k)
        return skipped

    def get_descendants(self, j: int) -> list[int]:
        """Return the columns that rules compute from column j. Its model must omit them."""
        dependent = [k for k, d in self.definitions.items() if j in find_variables(d.expression)]
        return dependent + self.get_skipped_columns(j)

    def find_passive_columns(self, table: Array) -> set[int]:
        """Return the dependent columns that are redundant regressors, or have missing sources."""
        return {
            j
            for j, (_, expression, *_) in self.definitions.items()
            if extract_linear_form(expression)
            or np.isnan(table[list(find_variables(expression))]).any()
        }

    def round_beside_thresholds(self, j: int, x: Array) -> Array:
        """Round column j where a detected threshold, which the grid cannot locate, is adjacent."""
        domain = self.domains[j]
        neighbours = [domain.round_values(x + sign * 0.4999 * domain.step) for sign in (-1, 1)]
        for _, expression, _, is_declared, *_ in self.definitions.values():
            if find_variables(expression) == {j} and not (is_declared or is_continuous(expression)):
                below, above = (evaluate(expression, {j: values}) for values in neighbours)
                x = np.where(below == above, x, domain.round_values(x))
        return x

    def bind(self, table: Array) -> list[Restriction]:
        return [constraint.bind(table) for constraint in self.constraints]

    @np.errstate(all="ignore")
    def compute_dependent(self, j: int, values: Values) -> Array:
        """Return dependent column j; it is NaN where its definition gives no valid value."""
        definition, domain = self.definitions[j], self.domains[j]
        x = evaluate(definition.expression, values)
        x = domain.round_values(x) if definition.is_rounded else domain.remove_float_error(x)
        clipped = np.clip(x, *domain.signed_bounds)
        x = np.where(np.abs(clipped - x) <= definition.tolerance, clipped, x)
        is_valid = x == domain.round_values(x) if domain.is_categorical else np.isfinite(x)
        return np.where(is_valid, x, np.nan)


def check_declared_rules(
    restrictions: Iterable[Restriction], table: Array, row_indices: Sequence[int] | Array
) -> None:
    """Raise an error for the first declared rule that the known values of `table` violate."""
    restrictions = list(restrictions)
    for restriction in restrictions:
        constraint = restriction.constraint
        if not constraint.is_declared or not (mask := restriction.find_violations(table)).any():
            continue
        related = dict.fromkeys(
            other.description
            for other, *_ in restrictions
            if other.description != constraint.description
            and set(other.variables) & set(constraint.variables)
        )
        rows = np.unique(np.asarray(row_indices)[mask]).tolist()
        raise ValueError(
            f"The rule '{constraint.description}' cannot hold in {len(rows)} row(s), at indices "
            f"{format_values(rows)}, given their observed values"
            + (f" and the rules {format_values(related)}" if related else "")
            + ". Correct those rows, or change the rule."
        )
