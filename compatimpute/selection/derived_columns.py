"""Find columns that are functions of others, such as an age band, a square or a recoding.

Such a column is observed only where its sources are, so it has no information on their missing
values. As a regressor it would stop their chains from mixing, and be collinear with their terms.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy.stats import rankdata

from compatimpute._typing import Array
from compatimpute.data import Column
from compatimpute.selection.residuals import project_onto

MAX_UNEXPLAINED = 0.02  # as a proportion of the variation under independence
MIN_ROWS = 50
MAX_ROWS = 1000
ROWS_PER_TERM = 10


def find_derived_columns(
    table: Array, columns: Sequence[Column], candidates: Iterable[int]
) -> frozenset[int]:
    """Return the candidates that are functions of columns whose missing rows they share.

    `table` is (columns, rows). Of two columns that determine each other, the later is returned.
    """
    missing_mask = np.isnan(table)
    is_incomplete, is_source = missing_mask.sum(axis=1) > 0, np.ones(len(table), dtype=bool)
    is_number = np.array([column.levels is None for column in columns])
    for k in sorted((k for k in candidates if is_incomplete[k]), reverse=True):
        observed_rows = np.flatnonzero(~missing_mask[k])
        sources: Array = is_source & ~missing_mask[:, observed_rows].any(axis=1)
        sources[k] = False
        if len(observed_rows) < MIN_ROWS or not (sources & is_incomplete).any():
            continue
        # Shuffled, or the order of a sorted table would appear as dependence.
        sample = table[:, np.random.default_rng(0).permutation(observed_rows)[:MAX_ROWS]]
        x, numeric_sources = sample[k], sources & is_number
        if _is_function_of_one(x, sample[sources & is_incomplete], bool(is_number[k])):
            is_source[k] = False
        elif is_number[k]:
            is_source[k] = not _is_quadratic(
                x, sample[numeric_sources], is_incomplete[numeric_sources]
            )
    return frozenset(np.flatnonzero(~is_source).tolist())


def _is_function_of_one(x: Array, sources: Array, is_number: bool) -> bool:
    """Return whether x hardly changes between rows that are adjacent in one of the sources."""
    x = rankdata(x) if is_number else x
    steps = np.diff([x, *x[sources.argsort(axis=1, kind="stable")]])
    shuffled, *ordered = np.square(steps if is_number else steps != 0).mean(axis=1)
    return bool(min(ordered) < MAX_UNEXPLAINED * shuffled)


def _is_quadratic(x: Array, sources: Array, is_incomplete: Array) -> bool:
    """Return whether x is quadratic in the sources, but not in the complete ones alone."""
    return _has_quadratic_fit(x, sources) and not _has_quadratic_fit(x, sources[~is_incomplete])


def _has_quadratic_fit(x: Array, sources: Array) -> bool:
    sources = sources[np.ptp(sources, axis=1) > 0]
    standard = (sources - sources.mean(axis=1, keepdims=True)) / sources.std(axis=1, keepdims=True)
    terms, max_terms = [np.ones_like(x), *standard], len(x) // ROWS_PER_TERM
    if len(terms) > max_terms:
        return False
    if len(terms) * (len(terms) + 1) // 2 <= max_terms:
        terms = [a * b for a, b in combinations_with_replacement(terms, 2)]
    centred = x - x.mean()
    residual = centred - project_onto(np.array(terms), centred)
    return bool(residual.var() < MAX_UNEXPLAINED * x.var())
