"""Test the stated order of an outcome's categories by canonical correlation analysis."""

import numpy as np
from scipy.special import ndtri

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.families import get_family_class

_MIN_LOG_LIKELIHOOD_GAIN = 3.0
_SIGNIFICANCE_LEVEL = 0.01
_MIN_ROWS = 8


def find_conflicting_order(regressors: Array, codes: Array, n_levels: int) -> list[int] | None:
    """Return the order of the categories that the data favour, if they reject the stated one.

    The categories are projected on the combination of regressors that separates them best. The
    stated order is rejected when they are significantly non-monotonic along it, and a
    proportional-odds model in another order fits better than unequal slopes in the stated one.

    Parameters
    ----------
    regressors : ndarray of shape (p, rows)
        Finite values. Constant and collinear regressors are allowed.
    codes : ndarray of shape (rows,)
        Each row's index in the stated order, without missing values.
    n_levels : int
        The number of categories.

    Returns
    -------
    list of int or None
        Every code from 0 to ``n_levels - 1``, in the favoured order; None if the stated order
        is kept. An order and its reverse fit alike, so the one nearer the stated order is given.
    """
    codes = codes.astype(np.intp)
    counts = np.bincount(codes, minlength=n_levels)
    is_testable = counts >= _MIN_ROWS
    if is_testable.sum() < 3:
        return None
    score, is_dominant = _compute_canonical_variate(regressors, codes, counts)
    sizes = np.maximum(counts, 1)
    means = np.bincount(codes, score, n_levels) / sizes
    squares = np.bincount(codes, (score - means[codes]) ** 2, n_levels)
    variances = np.maximum(squares / sizes, squares.sum() / len(codes)) / sizes
    if not is_dominant or not _is_non_monotonic(means[is_testable], variances[is_testable]):
        return None
    order, rows = _sort_categories(score, codes, counts), is_testable[codes]
    gain = _compute_likelihood_gain(score[rows], codes[rows], np.argsort(order)[codes[rows]])
    return order if gain > _MIN_LOG_LIKELIHOOD_GAIN else None


def estimate_category_order(regressors: Array, codes: Array, n_levels: int) -> list[int]:
    """Return the best-fitting category order, without a significance test."""
    codes = codes.astype(np.intp)
    counts = np.bincount(codes, minlength=n_levels)
    return _sort_categories(_compute_canonical_variate(regressors, codes, counts)[0], codes, counts)


def _compute_likelihood_gain(score: Array, stated: Array, reordered: Array) -> float:
    """Return the log-likelihood of equal slopes for `reordered`, less unequal ones for `stated`.

    The unequal slopes come from one logistic regression per cut-point, as in Brant's test.
    """
    stated, reordered = (np.unique(ranks, return_inverse=True)[1] for ranks in (stated, reordered))
    n_levels, design = int(stated.max()) + 1, np.array([np.ones_like(score), score])
    ordinal, binomial = get_family_class("ordinal"), get_family_class("binomial").for_outcome(2)
    proportional = ordinal.for_outcome(n_levels).fit(design, Response(reordered.astype(float)))
    intercepts, slopes = np.transpose(
        [binomial.fit(design, Response(1.0 * (stated > k))).params for k in range(n_levels - 1)]
    )
    nonproportional = ordinal.for_outcome(n_levels, nonproportional=[1])
    return proportional.log_likelihood - nonproportional.compute_total_log_likelihood(
        np.append(slopes, -intercepts), design, Response(stated.astype(float))
    )


def _sort_categories(score: Array, codes: Array, counts: Array) -> list[int]:
    means = np.bincount(codes, score, len(counts)) / np.maximum(counts, 1)
    return np.argsort(means if score @ codes >= 0 else -means, kind="stable").tolist()


def _compute_canonical_variate(
    regressors: Array, codes: Array, counts: Array
) -> tuple[Array, bool]:
    """Return the first canonical variate, with variance 1, and whether it is dominant."""
    centered = regressors - regressors[:, :1]  # leaves a constant at exactly zero
    centered = centered - centered.mean(axis=1, keepdims=True)
    whitener = _compute_whitener(centered @ centered.T / len(codes))
    if not len(whitener):
        return np.zeros(len(codes)), False
    indicators = (codes == np.arange(len(counts))[:, None]).astype(float)
    contrasts = whitener @ (centered @ indicators.T) / np.sqrt(np.maximum(counts, 1))
    directions, singular_values, _ = np.linalg.svd(contrasts, full_matrices=False)
    noise = np.sqrt(len(whitener)) + np.sqrt(len(counts) - 1)  # a typical largest singular value
    # Categories that are not collinear indicate unequal slopes, not another order.
    is_rank_one = (singular_values[1:] <= max(noise, singular_values[0] / 3)).all()
    return directions[:, 0] @ whitener @ centered, bool(
        is_rank_one and singular_values[0] > noise + 2.5
    )


def _compute_whitener(covariance: Array) -> Array:
    """Return the matrix that maps the regressors to uncorrelated ones of variance 1."""
    sd = np.sqrt(np.diag(covariance))
    sd = np.where(sd > 0, sd, 1.0)
    variances, eigenvectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    kept = variances > 1e-10
    return (eigenvectors[:, kept] / np.sqrt(variances[kept])).T / sd


def _is_non_monotonic(means: Array, variances: Array) -> bool:
    earlier, later = np.triu_indices(len(means), 1)
    differences = means[later] - means[earlier]
    errors = np.sqrt(variances[later] + variances[earlier])
    limit = -ndtri(_SIGNIFICANCE_LEVEL / (len(means) - 1)) * errors
    return bool((differences > limit).any() and (differences < -limit).any())
