"""Check an ordinal outcome's stated category order against the observed data."""

from collections.abc import Hashable, Sequence

import numpy as np

from compatimpute._typing import Array
from compatimpute.analysis.category_order import find_conflicting_order
from compatimpute.data import Outcome, Table
from compatimpute.design import Design

MAX_ROWS = 5000
MIN_COMPLETE_FRACTION = 0.3


def find_order_conflict(design: Design, table: Table, outcome: Outcome) -> str | None:
    """Return a message if the data contradict the order of y's categories.

    It reads complete rows only, since imputed cells would follow the stated order.
    """
    levels = outcome.levels or ()
    rows = np.flatnonzero(~np.isnan(outcome.values[0]))
    if outcome.kind != "ordinal" or len(levels) < 3 or not design.term_columns or not len(rows):
        return None
    if len(rows) > MAX_ROWS:
        rows = np.random.default_rng(0).choice(rows, MAX_ROWS, replace=False)
    matrix, codes = (
        design.compute_matrix(table.values.T.take(rows, axis=1)),
        outcome.values[0][rows],
    )
    for indices in _get_regressor_sets(design):
        terms, complete = _select_complete_cases(np.isfinite(matrix[indices]))
        regressors = matrix[indices[terms]].compress(complete, axis=1)
        if order := find_conflicting_order(regressors, codes[complete], len(levels)):
            return format_order_message(outcome.name, levels, order)
    return None


def format_order_message(name: Hashable, levels: Sequence[Hashable], order: Sequence[int]) -> str:
    """Return the message that the data favour `order`, a permutation of level indices."""
    return (
        f"The data contradict the category order {list(levels)!r} of {name!r}; they favour "
        f"{[levels[k] for k in order]!r}. Check `categories=`, and that nothing recoded y's "
        "labels. If they have no order, use a multinomial model."
    )


def _get_regressor_sets(design: Design) -> list[Array]:
    """Return the indices of the main effects, then of all terms if there are interactions.

    An interaction can separate middle from extreme categories, which masks their order.
    """
    terms = design.term_columns
    build_additive_formula = [
        index for name, indices in terms.items() if ":" not in name for index in indices
    ]
    all_terms = np.arange(design.has_intercept, len(design.names))
    return (
        [np.array(build_additive_formula), all_terms]
        if 0 < len(build_additive_formula) < len(all_terms)
        else [all_terms]
    )


def _select_complete_cases(is_observed: Array) -> tuple[Array, Array]:
    """Return the most observed terms that leave enough complete rows, and those rows."""
    terms = np.argsort(-np.count_nonzero(is_observed, axis=1), kind="stable")
    complete = is_observed[terms[0]]
    for count, term in enumerate(terms[1:], start=1):
        remaining = complete & is_observed[term]
        if np.count_nonzero(remaining) < MIN_COMPLETE_FRACTION * len(remaining):
            return terms[:count], complete
        complete = remaining
    return terms, complete
