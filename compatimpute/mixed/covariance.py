"""Parameterisations of the random-effect covariance.

A packed matrix is the vector of its lower triangle, row by row.
"""

from functools import cache

import numpy as np

from compatimpute._typing import Array

EIGENVALUE_FLOOR = 1e-11  # relative to the largest; above the error of a central difference


@cache
def get_triangle_indices(size: int) -> tuple[Array, ...]:
    """Return the row and column indices of the packed entries."""
    return np.tril_indices(size)


@cache
def get_symmetric_basis(size: int) -> Array:
    """Return (entries, size, size): a symmetric matrix's derivative in each packed entry."""
    rows, columns = get_triangle_indices(size)
    basis = np.zeros((len(rows), size, size))
    entries = np.arange(len(rows))
    basis[entries, rows, columns] = basis[entries, columns, rows] = 1.0
    return basis


def pack_symmetric(matrix: Array) -> Array:
    """Return the lower triangle of the last two axes."""
    rows, columns = get_triangle_indices(matrix.shape[-1])
    return matrix[..., rows, columns]


def unpack_symmetric(packed: Array, size: int) -> Array:
    """Return the symmetric matrix with this lower triangle."""
    return (packed @ get_symmetric_basis(size).reshape(-1, size * size)).reshape(size, size)


def pack_gradient(gradient: Array) -> Array:
    """Convert a gradient in all entries of a matrix to one in its packed entries."""
    return get_symmetric_basis(len(gradient)).reshape(-1, gradient.size) @ gradient.ravel()


def compute_inverse_root(information: Array) -> Array:
    """Return R with R R' the inverse of ``information``, its eigenvalues made positive."""
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    return eigenvectors / np.sqrt(floor_eigenvalues(eigenvalues))


def floor_eigenvalues(eigenvalues: Array) -> Array:
    """Return the absolute eigenvalues, bounded away from zero."""
    magnitudes = np.abs(eigenvalues)
    return np.maximum(magnitudes, EIGENVALUE_FLOOR * magnitudes.max(initial=0.0) or 1.0)


def compute_expected_information(precisions: Array) -> Array:
    """Return the packed covariance's information, from each cluster's Z' inv(V) Z."""
    size = precisions.shape[1]
    flattened = precisions.reshape(len(precisions), -1)
    products = (flattened.T @ flattened).reshape((size,) * 4).swapaxes(1, 2)
    basis = get_symmetric_basis(size).reshape(-1, size * size)
    return 0.5 * basis @ products.reshape(size * size, -1) @ basis.T


def compute_cov_gradients(cov: Array, cross_moments: Array) -> Array:
    """Return the derivatives of ``cov`` = inv(X' inv(V) X) in the packed covariance.

    ``cross_moments`` is (clusters, random terms, fixed terms): each cluster's Z' inv(V) X.
    """
    scaled = cross_moments @ cov
    products = np.tensordot(scaled, scaled, axes=(0, 0))
    return np.tensordot(get_symmetric_basis(scaled.shape[1]), products, axes=((1, 2), (0, 2)))


@np.errstate(divide="ignore", invalid="ignore")
def transform_to_unconstrained(variance_params: Array, size: int) -> tuple[Array, Array]:
    """Return log SDs in place of variances and Fisher z in place of covariances, and the Jacobian.

    Parameters
    ----------
    variance_params : ndarray
        A packed covariance, then any residual variance.
    size : int
        The number of random terms.

    Returns
    -------
    values, jacobian : ndarray
        Not finite for a variance of 0 or a correlation of -1 or 1.
    """
    rows, columns = get_triangle_indices(size)
    diagonal = np.flatnonzero(rows == columns)
    values, jacobian = 0.5 * np.log(variance_params), np.diag(0.5 / variance_params)
    for index in np.flatnonzero(rows != columns):
        pair = diagonal[[rows[index], columns[index]]]
        scale = np.sqrt(variance_params[pair].prod())
        correlation = np.clip(variance_params[index] / scale, -1, 1)
        values[index] = np.arctanh(correlation)
        jacobian[index, index] = 1 / scale
        jacobian[index, pair] = -0.5 * correlation / variance_params[pair]
        jacobian[index, [index, *pair]] /= 1 - correlation**2
    return values, jacobian
