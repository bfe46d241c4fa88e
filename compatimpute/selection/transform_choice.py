"""Select the transform under which a column's errors are additive."""

import numpy as np
from scipy.special import ndtri

from compatimpute._typing import Array
from compatimpute.predictors.transforms import (
    AsinhTransform,
    LogitTransform,
    LogTransform,
    Transform,
)

MAX_ROWS = 2000
MAX_NEARLY_COMPLETE_ROWS = 500
MAX_REGRESSORS = 5
MAX_SYMMETRIC_SKEW = 0.25


def select_transform(
    table: Array,
    j: int,
    rows: Array,
    bounds: tuple[float, float],
    step: float,
    is_adaptive: bool,
    is_nearly_complete: bool = False,
) -> Transform:
    """Return the best transform for column j of a (columns, rows) table, from the rows given.

    The candidates are the identity and the log, and more if `is_adaptive`.
    """
    x = table[j][rows]
    identity = Transform().fit(x)
    standard = identity.to_latent(x)
    is_skewed = abs(np.mean(standard * standard * standard)) > MAX_SYMMETRIC_SKEW
    if len(x) < 10 or not (is_skewed or np.isfinite(bounds).all()):
        return identity
    max_rows = MAX_NEARLY_COMPLETE_ROWS if is_nearly_complete else MAX_ROWS
    candidates = _list_candidates(x, bounds, is_adaptive, max_rows)
    sample = table[:, rows[:: -(-len(rows) // max_rows)]]
    scores = _score_candidates(
        candidates, sample[j], _build_basis(np.delete(sample, j, axis=0), sample[j]), step
    )
    return list(candidates)[int(np.argmax(scores))].fit(x)


def _list_candidates(
    x: Array, bounds: tuple[float, float], is_adaptive: bool, max_rows: int
) -> dict[Transform, float]:
    """Return the transforms that are valid for x, each with its log-likelihood penalty."""
    minimum, lower, upper, maximum = np.quantile(x, [0, 0.25, 0.75, 1])
    candidates = {Transform(): 0.0}
    if minimum > 0:
        candidates[LogTransform()] = 1.0
    if not is_adaptive:
        return candidates
    if np.isfinite(bounds).all() and bounds[0] < minimum and maximum < bounds[1]:
        candidates[LogitTransform(low=bounds[0], high=bounds[1])] = 0.5
    penalty = 6 + 0.01 * min(len(x), max_rows)
    for pivot, quartile in [(minimum, lower), (maximum, upper)]:
        distance = abs(quartile - pivot)
        for width in [0.3 * distance, distance] if distance else []:
            shifted = pivot + np.sign(pivot - quartile) * 0.1 * distance
            candidates[AsinhTransform(pivot=shifted, width=width)] = penalty
    return candidates


def _compute_normal_scores(column: Array) -> Array:
    _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    return ndtri((counts.cumsum() - counts / 2) / len(column))[inverse]


def _build_basis(others: Array, x: Array) -> Array:
    """Return an orthonormal basis for a smooth regression on the columns correlated with x."""
    is_observed = ~np.isnan(others)
    means = np.nansum(others, axis=1) / np.maximum(is_observed.sum(axis=1), 1)
    centred = np.where(is_observed, others - means[:, None], 0.0)
    centred = centred[np.ptp(centred, axis=1) > 0]
    centred /= centred.std(axis=1, keepdims=True)
    strongest = np.argsort(-np.abs(centred @ _compute_normal_scores(x)))
    terms = [np.ones_like(x)]
    for column in centred[strongest[: min(MAX_REGRESSORS, len(x) // 30)]]:
        scores = _compute_normal_scores(column)
        terms += [column, scores, scores**2]
    basis, singular_values, _ = np.linalg.svd(np.transpose(terms), full_matrices=False)
    return basis[:, singular_values > 1e-6 * singular_values[0]]


def _score_candidates(
    candidates: dict[Transform, float], x: Array, basis: Array, step: float
) -> Array:
    """Score transforms mainly by the entropy of their residuals, which a mixture can attain.

    The normal likelihood alone would transform away skewed errors, and make the mean nonlinear.
    """
    transformed = np.array([transform.transform(x) for transform in candidates])
    transformed -= transformed.mean(axis=1, keepdims=True)
    log_jacobian = np.array([transform.compute_log_jacobian(x) for transform in candidates])
    residuals = transformed - transformed @ basis @ basis.T
    # Dither rounded values, or ties would appear as a concentrated density.
    dither = np.arange(len(x)) * (np.sqrt(5) - 1) / 2 % 1 - 0.5
    residuals += step * dither * np.exp(log_jacobian)
    sd = np.maximum(residuals.std(axis=1), 1e-6 * transformed.std(axis=1))
    ordered = np.sort(residuals, axis=1) / sd[:, None]
    window = max(2, int(np.sqrt(len(x))))
    ranks = np.arange(len(x))
    above, below = np.minimum(ranks + window, len(x) - 1), np.maximum(ranks - window, 0)
    spacings = (ordered[:, above] - ordered[:, below]) * len(x) / (above - below)
    entropy = np.log(np.maximum(spacings, 0.05)).mean(axis=1)
    per_row = log_jacobian.mean(axis=1) - np.log(sd) - 0.75 * entropy
    return len(x) * per_row - np.array(list(candidates.values()))
