"""Parse and validate the rules in `derived`, `bounds`, `missing_bounds` and `skip_patterns`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints import Constraint, Definition, SkipPattern
from compatimpute.data import Column, get_column_index
from compatimpute.data.column import format_values
from compatimpute.design import parse_expression
from compatimpute.design.expression import (
    Expression,
    find_variables,
    fit_statistics,
    make_column,
    make_constant,
    make_node,
)
from compatimpute.design.terms import is_numeric
from compatimpute.predictors.support import UNBOUNDED, Bounds


@dataclass
class DeclaredRules:
    """The user's rules. `constant_bounds` has the numbers in `bounds`, by column."""

    definitions: list[Definition] = field(default_factory=list)
    skip_patterns: list[SkipPattern] = field(default_factory=list)
    inequalities: list[Constraint] = field(default_factory=list)
    constant_bounds: dict[int, Bounds] = field(default_factory=dict)
    # Each censored column's lower and upper limit.
    missing_limits: dict[int, list[Expression]] = field(default_factory=dict)


def iter_column_entries(
    parameter: str, mapping: Any, columns: Sequence[Column], example: str
) -> Iterator[tuple[int, Any, Any]]:
    """Yield the column index, the key and the value of each entry of a parameter's dict."""
    if mapping is not None and not isinstance(mapping, Mapping):
        raise ValueError(f"{parameter} must be a dict such as {example}; got {mapping!r}.")
    for name, value in (mapping or {}).items():
        try:
            yield get_column_index(columns, name), name, value
        except ValueError as error:
            raise ValueError(f"In {parameter}=: {error}") from None


def parse_declared_rules(
    columns: Sequence[Column],
    table: Array,
    *,
    derived: Any = None,
    bounds: Any = None,
    missing_bounds: Any = None,
    skip_patterns: Any = None,
) -> DeclaredRules:
    """Return the rules for a (columns, rows) table, which supplies statistics such as means."""
    parser, rules = _Parser(columns, table), DeclaredRules()
    for j, name, text in iter_column_entries("derived", derived, columns, "{'area': 'w * h'}"):
        label = f"derived[{name!r}]"
        parser.check_numeric(label, j)
        expression = parser.parse_text(label, text, j)
        rules.definitions.append(Definition(j, expression, f"{name} = {text}", is_declared=True))
    for j, name, pair in iter_column_entries("bounds", bounds, columns, "{'age': (0, 110)}"):
        limits = parser.parse_limits(f"bounds[{name!r}]", pair, j)
        low, high = (
            e.value if e.op == "constant" else u for e, u in zip(limits, UNBOUNDED, strict=True)
        )
        rules.constant_bounds[j] = low, high
        relations = _build_inequalities(j, name, pair, limits, is_censored=False)
        rules.inequalities += [c for c in relations if len(c.variables) > 1]
    example = "{'level': (0, 'lod')}"
    for j, name, pair in iter_column_entries("missing_bounds", missing_bounds, columns, example):
        parser.check_numeric(f"missing_bounds[{name!r}]", j)
        limits = rules.missing_limits[j] = parser.parse_limits(f"missing_bounds[{name!r}]", pair, j)
        rules.inequalities += _build_inequalities(j, name, pair, limits, is_censored=True)
    example = "{'daily': ('smokes == 0', 0)}"
    for j, name, pair in iter_column_entries("skip_patterns", skip_patterns, columns, example):
        rules.skip_patterns.append(parser.parse_skip_pattern(name, pair, j))
    if both := {d.column for d in rules.definitions} & {s.column for s in rules.skip_patterns}:
        raise ValueError(
            f"Column {columns[min(both)].name!r} is in both derived and skip_patterns. Put the "
            "condition in its derived expression, as in 'where(smokes == 0, 0, packs * 20)'."
        )
    return rules


def _build_inequalities(
    j: int, name: Any, pair: Any, limits: list[Expression], is_censored: bool
) -> Iterator[Constraint]:
    sides = [(">=", (0.0, np.inf)), ("<=", (-np.inf, 0.0))]
    for text, limit, (symbol, bounds) in zip(pair, limits, sides, strict=True):
        if limit.op != "constant" or np.isfinite(limit.value):
            description = f"{name} {symbol} {text}" + f" where {name} is missing" * is_censored
            difference = make_node("subtract", make_column(j), limit)
            yield Constraint(
                description, True, difference, bounds, censored_column=j if is_censored else None
            )


@dataclass(frozen=True)
class _Parser:
    columns: Sequence[Column]
    table: Array

    def check_numeric(self, label: str, j: int) -> None:
        if not is_numeric(self.columns[j]):
            raise ValueError(f"{label} needs a numeric column, but that column is categorical.")

    def parse_text(self, label: str, text: Any, j: int) -> Expression:
        if not isinstance(text, str):
            raise ValueError(f"{label} needs an expression as a string; got {text!r}.")
        try:
            expression = fit_statistics(parse_expression(text, self.columns), self.table)
        except ValueError as error:
            raise ValueError(f"In {label}: {error}") from None
        if j in (variables := find_variables(expression)) or not variables:
            raise ValueError(f"{label} must be an expression of other columns; got {text!r}.")
        return expression

    def parse_limits(self, label: str, pair: Any, j: int) -> list[Expression]:
        ends = list(pair) if np.iterable(pair) and not isinstance(pair, str) else []
        limits, names = [], [column.name for column in self.columns]
        for end, default in zip(ends, UNBOUNDED, strict=False):
            if end is None or isinstance(end, Real):
                limits.append(make_constant(default if end is None else float(end)))
            elif isinstance(end, str):
                self.check_numeric(label, j)
                is_name = (
                    end in names and end != names[j] and is_numeric(self.columns[names.index(end)])
                )
                limits.append(
                    make_column(names.index(end)) if is_name else self.parse_text(label, end, j)
                )
        constants = [limit.value for limit in limits if limit.op == "constant"]
        is_ordered = len(constants) < 2 or constants[0] < constants[1]
        if len(ends) == len(limits) == 2 and is_ordered and not np.isnan(constants).any():
            return limits
        raise ValueError(
            f"{label} must be a pair (low, high) with low below high, where None means no limit "
            f"and a string is a column or an expression; got {pair!r}."
        )

    def parse_skip_pattern(self, name: Any, pair: Any, j: int) -> SkipPattern:
        label, levels = f"skip_patterns[{name!r}]", self.columns[j].levels
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"{label} must be a pair (condition, value); got {pair!r}.")
        text, value = pair
        condition = make_node("not_equal", self.parse_text(label, text, j), make_constant(0))
        if levels is not None and value not in levels:
            raise ValueError(
                f"{label} has the value {value!r}, but the column's observed labels are "
                f"{format_values(levels)}. Write it into the skipped rows of X first."
            )
        if levels is None and not (isinstance(value, Real) and np.isfinite(float(value))):
            raise ValueError(f"{label} needs a finite number as its value; got {value!r}.")
        code = float(value if levels is None else levels.index(value))
        return SkipPattern(j, condition, code, f"{name} = {value!r} where {text}")
