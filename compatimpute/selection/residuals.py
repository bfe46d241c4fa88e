"""Least-squares projection, and statistics of its residuals."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from compatimpute._typing import Array


def project_onto(base: Array, targets: Array) -> Array:
    """Return the least-squares fit of each target on the (terms, rows) base."""
    gram = base @ base.T
    gram.flat[:: len(base) + 1] += 1e-9 * base.shape[1]
    return np.linalg.solve(gram, base @ targets.T).T @ base


@lru_cache(maxsize=8)
def _compute_normal_quantiles(n_rows: int) -> Array:
    quantiles = ndtri((np.arange(n_rows) + 0.625) / (n_rows + 0.25))
    return quantiles / np.linalg.norm(quantiles)


def compute_non_normality(ordered: Array, step: float) -> float:
    """Return one minus the Shapiro-Francia statistic of sorted residuals, corrected for rounding.

    It is about 2 / rows for normal residuals.
    """
    n_rows, total = len(ordered), ordered @ ordered
    explained = (ordered @ _compute_normal_quantiles(n_rows)) ** 2
    return (total - explained - n_rows * step**2 / 12) / total


def estimate_robust_sd(ordered: Array) -> float:
    """Return a standard deviation of sorted residuals that a few outliers do not inflate."""
    quartile_sd = (ordered[-1 - len(ordered) // 4] - ordered[len(ordered) // 4]) / 1.35
    return max(min(ordered.std(), quartile_sd), 0.2 * ordered.std(), 1e-4)
