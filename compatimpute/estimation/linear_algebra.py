"""Linear predictors, cross-products and whitening, vectorised over chains."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_triangular

from compatimpute._typing import Array

CHUNK_SIZE = 16_000  # an array of this many doubles stays in the cache


def iter_row_chunks(n_rows: int, values_per_row: int) -> Iterator[slice]:
    """Yield slices of about equal size that cover the rows; at least one."""
    n_chunks = max(1, -(-n_rows // max(CHUNK_SIZE // values_per_row, 512)))
    for chunk in range(n_chunks):
        yield slice(chunk * n_rows // n_chunks, (chunk + 1) * n_rows // n_chunks)


def compute_linear_predictor(coef: Array, design: Array) -> Array:
    """Return eta for every chain."""
    return (coef @ design.swapaxes(0, 1)).swapaxes(0, 1)


def compute_inner_products(left: Array, right: Array) -> Array:
    """Return (chains, a, b): the sums over rows of (a, chains, rows) times (b, chains, rows)."""
    return left.swapaxes(0, 1) @ right.transpose(1, 2, 0)


def compute_cross_products(design: Array, weights: Array | None = None) -> Array:
    """Return X'WX for every chain.

    Parameters
    ----------
    design : ndarray of shape (terms, chains, rows)
    weights : ndarray of shape (chains or 1, rows), optional

    Returns
    -------
    ndarray of shape (chains, terms, terms)
    """
    if weights is None:
        return compute_inner_products(design, design)
    return np.add.reduce(
        [
            compute_inner_products(design[..., rows] * weights[..., rows], design[..., rows])
            for rows in iter_row_chunks(design.shape[2], design.shape[1])
        ]
    )


def whiten(design: Array, has_intercept: bool, order: Array | None = None) -> tuple[Array, Array]:
    """Return orthonormal columns for a (terms, rows) design, and the map back.

    The map takes coefficients of the new columns to those of the old. Each new column mixes only
    the old ones up to it in ``order``. Every column, the constant included, has mean square 1.
    """
    n_terms, n_rows = design.shape
    order = np.arange(n_terms) if order is None else order
    centre = design.mean(axis=1) * has_intercept
    centre[:1] = 0.0
    centred = design - centre[:, None]
    triangle = np.linalg.qr(centred[order].T, mode="r") / np.sqrt(n_rows)
    triangle *= np.sign(triangle.diagonal())[:, None]
    back_transform = np.empty((n_terms, n_terms))
    back_transform[np.ix_(order, order)] = solve_triangular(triangle, np.eye(n_terms))
    columns = back_transform.T @ centred
    back_transform[:1] -= centre @ back_transform
    return columns, back_transform
