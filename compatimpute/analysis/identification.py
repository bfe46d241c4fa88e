"""Detect and report parameters that are unidentified through aliasing or separation."""

import warnings
from collections.abc import Sequence

import numpy as np

from compatimpute._typing import Array
from compatimpute.analysis.rubin import Estimates

# A column is aliased if earlier ones leave less than this fraction of its sum of squares.
_ALIASING_TOLERANCE = 1e-13
_ROUNDING = 8 * np.finfo(float).eps


def find_aliased_columns(matrix: Array, starts_with_constant: bool) -> Array:
    """Return which columns of a (p, rows) design are combinations of the ones before them."""
    centered = matrix.copy()
    if starts_with_constant:  # so that a large offset is not aliased with the intercept
        centered[1:] -= matrix[1:].mean(axis=1, keepdims=True)
    gram = centered @ centered.T
    rounding = _ROUNDING * np.linalg.norm(matrix, axis=1)
    # Cholesky factorization that skips each column whose pivot is within rounding error.
    factor, aliased = np.zeros_like(gram), np.zeros(len(gram), dtype=bool)
    for j in range(len(gram)):
        remainder, rounding_error = gram[j, j:] - factor[j:, :j] @ factor[j, :j], rounding[j]
        if remainder[0] < 1e-6 * gram[j, j]:  # severe cancellation: recompute from the rows
            kept = np.flatnonzero(~aliased[:j])
            weights = np.linalg.solve(factor[np.ix_(kept, kept)].T, factor[j, kept])
            residual = centered[j] - weights @ centered[kept]
            remainder = np.append(residual @ residual, centered[j + 1 :] @ residual)
            rounding_error += np.abs(weights) @ rounding[kept]
        is_saturated = j - aliased.sum() >= matrix.shape[1]
        aliased[j] = (
            is_saturated or remainder[0] <= _ALIASING_TOLERANCE * gram[j, j] + rounding_error**2
        )
        if not aliased[j]:
            factor[j:, j] = remainder / np.sqrt(remainder[0])
    return aliased


def flag_unidentified(
    estimates: Estimates, aliased: Array, diverged: Array, is_nuisance: Array | bool = False
) -> tuple[Estimates, list[str]]:
    """Set to NaN each parameter that is unidentified in any imputation; also return notes.

    ``aliased`` and ``diverged`` have the shape (imputations, parameters).
    """
    causes = [
        (aliased, "Aliased", "other terms already span the same columns. Drop or merge terms"),
        (
            diverged & ~(aliased | is_nuisance),
            "Separation",
            "the likelihood has no finite maximum. Drop terms, or merge sparse categories",
        ),
        (
            diverged & is_nuisance,
            "At its limit",
            "y varies no more than a simpler family allows. The other estimates are valid",
        ),
    ]
    notes = [
        f"{cause} in {flags.any(axis=1).sum()} of {len(flags)} imputations, so there is no "
        f"estimate for {join_names(estimates.names, np.max(flags, axis=0))}: {remedy}."
        for flags, cause, remedy in causes
        if flags.any()
    ]
    return estimates.mask_parameters(np.max(aliased | diverged, axis=0)), notes


def join_names(names: Sequence[str], flags: Array) -> str:
    """Join the flagged names with commas."""
    return ", ".join(name for name, flag in zip(names, flags, strict=True) if flag)


def emit_warnings(notes: Sequence[str], stacklevel: int) -> None:
    """Emit each note as a warning; ``stacklevel`` counts from the caller."""
    for note in notes:
        warnings.warn(note, UserWarning, stacklevel=stacklevel + 1)
