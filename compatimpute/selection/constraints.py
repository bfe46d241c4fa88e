"""Combine the declared rules with the detected ones into a `ConstraintSet`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints import (
    ColumnDomain,
    Constraint,
    ConstraintSet,
    Definition,
    SkipPattern,
    deduce_values,
)
from compatimpute.constraints.expressions import extract_linear_form, is_continuous
from compatimpute.data import Column
from compatimpute.data.column import format_values
from compatimpute.design.expression import (
    Expression,
    evaluate,
    find_variables,
    make_column,
    make_constant,
    make_node,
    substitute_columns,
)
from compatimpute.design.names import quote_name
from compatimpute.design.terms import is_numeric
from compatimpute.predictors.support import UNBOUNDED, Bounds
from compatimpute.selection.column_functions import (
    find_function_candidates,
    fit_column_function,
    rank_as_target,
)
from compatimpute.selection.declared_constraints import DeclaredRules
from compatimpute.selection.kinds import MAX_ENUMERATED_LEVELS
from compatimpute.selection.limits import infer_recording_step
from compatimpute.selection.linear_identities import (
    DomainSource,
    find_linear_identities,
    find_tolerance,
    get_rounding_error,
)

MAX_DECIMALS = 6
MAX_DEPTH = 5  # of the nested skip patterns that are combined in advance


def select_constraints(
    table: Array,
    columns: Sequence[Column],
    declared: DeclaredRules,
    excluded: Collection[int] = (),
    preferred: Collection[int] = (),
) -> ConstraintSet:
    """Return the rules of a (columns, rows) table.

    Nothing is detected in the `excluded` columns. Where the direction of a relation is arbitrary,
    the `preferred` columns are its sources.
    """
    table = np.ascontiguousarray(table)
    builder = _Builder(table, columns, declared)
    # Skipped cells are part of the evidence, and of the columns' domains.
    builder = _Builder(deduce_values(builder.build_set(), table), columns, declared)
    builder.detect_definitions(excluded, preferred)
    return builder.build_set()


def _infer_domain(
    table: Array, columns: Sequence[Column], bounds: Mapping[int, Bounds], j: int
) -> ColumnDomain:
    x, levels = table[j][~np.isnan(table[j])], columns[j].levels
    distinct = np.unique(x) if levels is None else np.arange(float(len(levels)))
    is_discrete = len(distinct) <= min(MAX_ENUMERATED_LEVELS, len(x) / 5)
    is_categorical = levels is not None or is_discrete and len(distinct) == 2
    magnitude = float(np.abs(distinct).max()) or 1.0
    step = infer_recording_step(distinct)
    decimals = (
        d for d in range(MAX_DECIMALS + 1) if np.allclose(distinct.round(d), distinct, 1e-7, 0)
    )
    return ColumnDomain(
        step=step,
        precision=step or next((10.0**-d for d in decimals), 0.0),
        sd=float((x / magnitude).std()) * magnitude or 1.0,
        observed_range=(distinct[0], distinct[-1]),
        bounds=bounds.get(j, UNBOUNDED),
        values=distinct if is_discrete or is_categorical else None,
        is_categorical=is_categorical,
    )


def _find_implied_conditions(patterns: Mapping[int, SkipPattern]) -> dict[int, list[Expression]]:
    """Return each column's condition, and those that imply it by skipping one of its columns."""
    implied: dict[int, list[Expression]] = {}
    for j, pattern in patterns.items():
        implied[j] = [pattern.condition]
        for k in find_variables(pattern.condition) & patterns.keys():
            if_skipped = substitute_columns(
                pattern.condition, {k: make_constant(patterns[k].value)}
            )
            implied[j] += [make_node("logical_and", c, if_skipped) for c in implied[k][:MAX_DEPTH]]
    return implied


class _Builder:
    def __init__(self, table: Array, columns: Sequence[Column], declared: DeclaredRules) -> None:
        self.table, self.columns, self.declared = table, columns, declared
        self.names = {j: quote_name(str(column.name)) for j, column in enumerate(columns)}
        self.get_domain: DomainSource = cache(
            partial(_infer_domain, table, columns, declared.constant_bounds)
        )
        self.definitions = {d.column: self._fit_tolerance(d) for d in declared.definitions}

    def detect_definitions(self, excluded: Collection[int], preferred: Collection[int]) -> None:
        table, declared = self.table, self.declared
        independent = set(declared.missing_limits)
        for pattern in declared.skip_patterns:
            independent |= {pattern.column, *find_variables(pattern.condition)}
        for definition in declared.definitions:
            independent |= find_variables(definition.expression)
        usable = [j for j in self.names if j not in excluded]
        numeric = {
            j: self.names[j]
            for j in usable
            if is_numeric(self.columns[j]) and j not in self.definitions
        }
        for found in find_linear_identities(
            table, numeric, self.get_domain, independent, preferred
        ):
            self.definitions[found.column] = found
        pairs = find_function_candidates(table, usable)
        for j, k in sorted(pairs, key=lambda pair: rank_as_target(pair, table, preferred)):
            if j in self.definitions or j in independent:
                continue
            if j not in find_variables(self._expand(make_column(k))) and (
                function := fit_column_function(
                    table, self.columns, (j, k), self.names, self.get_domain
                )
            ):
                self.definitions[j] = function

    def build_set(self) -> ConstraintSet:
        declared = self.declared
        patterns = {pattern.column: pattern for pattern in declared.skip_patterns}
        order = self._sort_columns(patterns)
        definitions = {
            j: self.definitions[j]._replace(expression=self._expand(make_column(j)))
            for j in order
            if j in self.definitions
        }
        patterns = {j: self._bind_skip_pattern(patterns[j]) for j in order if j in patterns}
        implied = _find_implied_conditions(patterns)
        constraints = [
            *(
                c
                for definition in definitions.values()
                for c in self._constrain_sources(definition)
            ),
            *(
                c
                for pattern in patterns.values()
                for c in self._constrain_skipped(pattern, implied[pattern.column])
            ),
            *(replace(c, expression=self._expand(c.expression)) for c in declared.inequalities),
        ]
        indices = sorted(set(definitions).union(*(c.variables for c in constraints)))
        constraints += [c for j in indices for c in self._constrain_range(j, constraints)]
        descriptions = [
            *(d.description + " (detected)" * (not d.is_declared) for d in definitions.values()),
            *(pattern.description for pattern in patterns.values()),
            *(inequality.description for inequality in declared.inequalities),
        ]
        return ConstraintSet(
            frozendict(definitions),
            frozendict(patterns),
            tuple(constraints),
            frozendict({j: self.get_domain(j) for j in indices}),
            tuple(descriptions),
        )

    def _sort_columns(self, patterns: Mapping[int, SkipPattern]) -> list[int]:
        graph = {j: find_variables(d.expression) for j, d in self.definitions.items()}
        graph |= {j: find_variables(pattern.condition) for j, pattern in patterns.items()}
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = format_values(self.columns[j].name for j in error.args[1][1:])
            raise ValueError(
                f"The rules in derived and skip_patterns for the columns {cycle} depend on each "
                "other in a cycle. Remove one of them."
            ) from None

    def _expand(self, expression: Expression) -> Expression:
        """Replace each dependent column by its definition, recursively."""
        dependent = find_variables(expression) & self.definitions.keys()
        expanded = {j: self._expand(self.definitions[j].expression) for j in dependent}
        expression = substitute_columns(expression, expanded)
        form = extract_linear_form(expression) if dependent else None
        return form.to_expression() if form and form.coef else expression

    @np.errstate(all="ignore")
    def _fit_tolerance(self, definition: Definition) -> Definition:
        """Allow for the rounding of a declared column, and for that of its sources."""
        j, expression = definition.column, definition.expression
        values = {k: self.table[k] for k in find_variables(expression)}
        computed, domain = evaluate(expression, values), self.get_domain(j)
        own_error, source_error = get_rounding_error(domain), np.zeros_like(computed)
        for k, x in values.items() if is_continuous(expression) else []:
            moved = evaluate(expression, values | {k: x + get_rounding_error(self.get_domain(k))})
            source_error += np.abs(moved - computed)
        residuals = self.table[j] - computed
        is_known = np.isfinite(residuals + source_error)
        residuals, allowed = np.abs(residuals[is_known]), own_error + 1.1 * source_error[is_known]
        magnitude = max(np.abs(self.get_domain(k).observed_range).max() for k in (j, *values))
        # The largest residual that rounding explains; the check of the rule reports the others.
        largest = residuals[residuals <= allowed + 3e-7 * magnitude].max(initial=0)
        tolerance = find_tolerance(largest, 4 * magnitude, [own_error, largest])
        assert tolerance is not None  # the last candidate is the residual itself
        is_integer = tolerance.is_rounded and domain.step >= 1
        return definition._replace(tolerance=tolerance.value, is_rounded=is_integer)

    def _bind_skip_pattern(self, pattern: SkipPattern) -> SkipPattern:
        with np.errstate(all="ignore"):
            applicable = self.table[pattern.column][evaluate(pattern.condition, self.table) == 0]
        is_exclusive = (~np.isnan(applicable)).any() and not (applicable == pattern.value).any()
        return pattern._replace(
            condition=self._expand(pattern.condition), is_exclusive=bool(is_exclusive)
        )

    def _constrain_skipped(
        self, pattern: SkipPattern, conditions: list[Expression]
    ) -> Iterator[Constraint]:
        j = pattern.column
        has_value = make_node("equal", make_column(j), make_constant(pattern.value))
        for condition in conditions:
            implication = make_node("greater_equal", has_value, condition)
            yield Constraint(pattern.description, True, implication, (1, 1), skip_column=j)
        if pattern.is_exclusive:
            converse = make_node("less_equal", has_value, pattern.condition)
            yield Constraint(pattern.description, False, converse, (1, 1), skip_column=j)

    def _constrain_sources(self, definition: Definition) -> Iterator[Constraint]:
        j, expression, description, is_declared = definition[:4]
        sources = find_variables(self.definitions[j].expression) & self.definitions.keys()
        form = extract_linear_form(expression)
        # An observed source that is itself dependent differs from its expansion by its tolerance.
        tolerance = definition.tolerance + sum(self._propagate_tolerance(j, k) for k in sources)
        constraint = Constraint(description, is_declared, expression, None, j, tolerance)
        if expression.op == "lookup" and (index := expression.args[0]).op == "digitize":
            levels, edges = expression.value, [-np.inf, *index.value, np.inf]
            if len(set(levels)) == len(levels):
                intervals = np.array([levels, edges[:-1], edges[1:]])[:, np.argsort(levels)]
                constraint = replace(constraint, expression=index.args[0], intervals=intervals)
        elif not form:
            constraint = replace(constraint, bounds=UNBOUNDED)  # it must be finite
        yield constraint
        low, high = self.get_domain(j).signed_bounds
        if form:
            ends = [
                sorted(c * np.array(self.get_domain(k).signed_bounds)) for k, c in form.coef.items()
            ]
            lowest, highest = form.intercept + np.sum(ends, axis=0) if ends else (low, high)
            if lowest < low - tolerance or highest > high + tolerance:
                margin = min(tolerance, 1e-6 * self.get_domain(j).sd)
                yield Constraint(
                    description, False, expression, (low - margin, high + margin), censored_column=j
                )

    @np.errstate(all="ignore")
    def _propagate_tolerance(self, j: int, k: int) -> float:
        expression = self.definitions[j].expression
        values = {i: self.table[i] for i in find_variables(expression)}
        moved = evaluate(expression, values | {k: values[k] + self.definitions[k].tolerance})
        change = np.abs(moved - evaluate(expression, values))
        return float(change[np.isfinite(change)].max(initial=0)) * is_continuous(expression)

    def _constrain_range(self, j: int, constraints: list[Constraint]) -> Iterator[Constraint]:
        """Apply constant `bounds` to a column that a rule, and not its model, can fill."""
        low, high = bounds = self.get_domain(j).bounds
        is_computed = j in self.definitions or any(
            c.skip_column == j or c.is_equation and j in c.variables for c in constraints
        )
        if is_computed and bounds != UNBOUNDED:
            margin = 1e-12 * self.get_domain(j).sd
            description = f"{low:g} <= {self.names[j]} <= {high:g}"
            expression = self._expand(make_column(j))
            yield Constraint(
                description, True, expression, (low - margin, high + margin), censored_column=j
            )
