"""Detect a column's predictor kind from its distinct observed values and their counts."""

import numpy as np
from scipy.special import betainc

from compatimpute._typing import Array
from compatimpute.data import Column

MAX_SCORE_LEVELS = 11  # a rating from 0 to 10
MAX_ENUMERATED_LEVELS = 25
MAX_DETECTED_COUNT = 60


def detect_kind(
    column: Column, distinct: Array, counts: Array, step: float, as_factor: bool
) -> str:
    n_levels, n_rows = len(distinct), counts.sum()
    is_categorical = column.levels is not None or as_factor
    is_score = n_levels <= MAX_SCORE_LEVELS and (
        n_rows >= 2 * n_levels or 0 < np.ptp(distinct) <= 10 * step
    )
    if n_levels == 1:
        return "observed"
    if n_levels == 2 and (is_score or is_categorical):
        return "binary"
    if is_categorical:
        return "ordinal" if column.ordered else "nominal"
    has_tail = _has_upper_tail(distinct, counts, step)
    if has_tail and distinct[0] == 0 and _is_negative_binomial(distinct / step, counts):
        return "count"
    if is_score:
        return "ordinal"
    if n_levels <= MAX_ENUMERATED_LEVELS and n_rows >= 5 * n_levels and not has_tail:
        return "observed"
    return "normal" if find_point_mass(distinct, counts) is None else "semicontinuous"


def find_point_mass(distinct: Array, counts: Array) -> float | None:
    """Return a value that is far more frequent than any other, or zero if it is so locally."""
    second, mode = np.argpartition(counts, -2)[-2:]
    if counts[mode] >= max(5, 0.1 * counts.sum(), 5 * counts[second]):
        return float(distinct[mode])
    for zero in np.flatnonzero(distinct == 0):
        adjacent = np.r_[counts[:zero][-3:], counts[zero + 1 :][:3]]
        if counts[zero] >= max(5, 0.03 * counts.sum(), 3 * adjacent.max()):
            return 0.0
    return None


def _has_upper_tail(distinct: Array, counts: Array, step: float) -> bool:
    """Return whether values are evenly spaced with a rare maximum, so larger ones could occur."""
    if not step or len(distinct) < 7:
        return False
    is_even = np.median(np.diff(distinct)) < 1.5 * step
    return bool(is_even and counts[-1] <= max(1, 0.015 * counts.sum()))


def _is_negative_binomial(units: Array, counts: Array) -> bool:
    """Compare the empirical CDF with that of a negative binomial with the same moments."""
    if units[-1] > MAX_DETECTED_COUNT:
        return False
    proportions = counts / counts.sum()
    mean = proportions @ units
    size = mean**2 / max(proportions @ (units - mean) ** 2 - mean, 1e-4 * mean)
    fitted = betainc(size, np.rint(units) + 1, size / (size + mean))
    return np.abs(fitted - proportions.cumsum()).max() < 0.03 + 0.7 / np.sqrt(counts.sum())
