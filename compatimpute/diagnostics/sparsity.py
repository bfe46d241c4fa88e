"""Check for categories and columns with too few observed values."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Outcome
from compatimpute.diagnostics.context import DiagnosticContext
from compatimpute.diagnostics.finding import Finding, NotApplicable

MIN_CATEGORY_COUNT = 15
MIN_OBSERVED_COUNT = 30
MIN_CELL_COUNT = 10
MIN_LEVEL_COUNT = 5
MAX_NAMED = 5


def check_sparsity(context: DiagnosticContext) -> Iterator[Finding]:
    if context.origin and not context.origin.traces:
        raise NotApplicable("new rows are imputed with the training rows' parameters")
    outcome = context.analysis.outcome if context.has_analysis else None
    if outcome and (message := _describe_sparse_outcome(outcome)):
        yield Finding("sparse_category", outcome.name, message)
    for j in context.incomplete:
        if message := _describe_sparse_column(context, j) or _describe_sparse_cell(
            context, j, outcome
        ):
            yield Finding("sparse_category", context.get_name(j), message)


def _describe_sparse_outcome(outcome: Outcome) -> str | None:
    if outcome.kind == "survival":
        codes, counts = np.unique(outcome.values[1, outcome.values[1] > 0], return_counts=True)
        if (events := counts.min()) < MIN_CATEGORY_COUNT:
            cause = f" of cause {codes[counts.argmin()]:g}" if len(codes) > 1 else ""
            return f"{outcome.name!r} has only {events} event(s){cause}. Use very few terms."
    if outcome.levels is None:
        return None
    counts = _count_levels(outcome.values[0], outcome.levels)
    if not (rare := _format_levels(outcome.levels, counts, counts < MIN_CATEGORY_COUNT)):
        return None
    remedy = "Merge each with a similar category" if len(counts) > 2 else "Use very few terms"
    if outcome.kind == "nominal" and not any(isinstance(level, str) for level in outcome.levels):
        remedy += ", or name family='poisson' or 'ordinal' if y is a count or a grade"
    return f"{outcome.name!r} has few rows in {rare}, so the draws there are unstable. {remedy}."


def _describe_sparse_column(context: DiagnosticContext, j: int) -> str | None:
    column, observed = context.table.columns[j], context.get_observed(j)
    n_rows = len(context.table.values)
    if len(observed) < min(MIN_OBSERVED_COUNT, n_rows / 2):
        return (
            f"{column.name!r} is observed in only {len(observed)} of {n_rows:,} rows, so its draws "
            "depend mostly on assumptions. Leave it out, or observe more of it."
        )
    counts = _count_levels(observed, column.levels) if column.levels else np.empty(0)
    if rare := _format_levels(column.levels or (), counts, counts < MIN_LEVEL_COUNT):
        return f"{column.name!r} has few observed rows in {rare}. Merge each with a similar level."
    return None


def _describe_sparse_cell(
    context: DiagnosticContext, j: int, outcome: Outcome | None
) -> str | None:
    """Describe the outcome categories in which the column has few observed values."""
    if outcome is None or outcome.levels is None:
        return None
    rows = _count_levels(outcome.values[0], outcome.levels)
    observed = rows - _count_levels(
        outcome.values[0][context.table.missing_row_indices[j]], outcome.levels
    )
    is_sparse = (observed < np.minimum(MIN_CELL_COUNT, rows / 2)) & (rows >= MIN_CATEGORY_COUNT)
    if not (rare := _format_levels(outcome.levels, observed, is_sparse)):
        return None
    remedy = "Merge categories" if len(rows) > 2 else "Leave the column out"
    return (
        f"{context.get_name(j)!r} has few observed values where {outcome.name!r} is {rare}, so its "
        f"draws there are extrapolated from the other rows. {remedy}, or test how "
        "much the estimates depend on those draws."
    )


def _count_levels(codes: Array, levels: Sequence[Hashable]) -> Array:
    return np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(levels))


def _format_levels(levels: Sequence[Hashable], counts: Array, flags: Array) -> str:
    items = [f"{levels[k]!r} ({counts[k]})" for k in np.flatnonzero(flags).tolist()]
    more = len(items) - MAX_NAMED
    return ", ".join(items[:MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
