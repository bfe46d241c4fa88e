"""Validated input of a mixed model: rows sorted by cluster, and whitened designs."""

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import whiten


class ClusteredData:
    """The arrays of one fit.

    Attributes
    ----------
    fixed, random : ndarray of shape (terms, rows)
        Orthonormal columns, so that tolerances do not depend on the user's units.
    fixed_map, random_map : ndarray of shape (terms, terms)
        Linear maps from coefficients of those columns to coefficients of the user's.
    codes, sizes, offsets : ndarray of shape (clusters,)
        The code, row count and first row index of each cluster that has rows.
    """

    def __init__(
        self,
        design: Array,
        random_design: Array,
        cluster_codes: Array,
        y: Response,
        has_intercept: bool,
    ) -> None:
        _validate_arrays(design, random_design, cluster_codes, y)
        order = np.argsort(cluster_codes, kind="stable")
        self.codes, self.offsets, self.sizes = np.unique(
            cluster_codes[order], return_index=True, return_counts=True
        )
        if len(self.codes) < 2:
            raise ValueError(f"A mixed model needs at least 2 clusters; got {len(self.codes)}.")
        norms = np.linalg.norm(random_design, axis=1, keepdims=True)
        if not norms.all() or np.linalg.matrix_rank(random_design / norms) < len(norms):
            raise ValueError("The random terms are collinear; remove a constant or repeated one.")
        self.has_intercept = has_intercept
        self.y = y.take(order)
        self.fixed, self.fixed_map = whiten(design[:, order], has_intercept)
        self.random, self.random_map = whiten(random_design[:, order], False)
        self.random_term_count, self.row_count = random_design.shape

    def sum_by_cluster(self, values: Array) -> Array:
        """Reduce (values, rows) to (clusters, values)."""
        return np.add.reduceat(values, self.offsets, axis=-1).T

    def expand_to_rows(self, values: Array) -> Array:
        """Expand (clusters, values) to (values, rows)."""
        return values.T.repeat(self.sizes, axis=-1)

    def compute_random_predictor(self, effects: Array) -> Array:
        """Return each row's z'b, for (clusters, random terms) effects."""
        return np.einsum("ar,ar->r", self.random, self.expand_to_rows(effects))

    def compute_cross_moments(self, columns: Array) -> Array:
        """Return (clusters, random terms, columns): each cluster's Z' columns."""
        return np.stack([self.sum_by_cluster(term * columns) for term in self.random], axis=1)

    def whiten_random_cov(self, random_cov: Array) -> Array:
        """Convert a covariance of the user's random terms to one of the whitened terms."""
        inverse_map = np.linalg.inv(self.random_map)
        return inverse_map @ random_cov @ inverse_map.T


def _validate_arrays(
    design: Array, random_design: Array, cluster_codes: Array, y: Response
) -> None:
    if cluster_codes.dtype.kind not in "iu" or cluster_codes.min(initial=0) < 0:
        raise ValueError("cluster_codes must hold non-negative integers.")
    for name, values in dict(design=design, random_design=random_design, y=y.values[None]).items():
        if values.ndim != 2 or values.shape[1:] != cluster_codes.shape:
            raise ValueError(
                f"{name} must have shape (any, {cluster_codes.size}); got {values.shape}."
            )
        if not np.isfinite(values).all():
            raise ValueError(f"{name} has missing or infinite values.")
    if not len(random_design):
        raise ValueError("random_design must have at least 1 term; got 0.")
    if len(cluster_codes) <= len(design):
        raise ValueError(
            f"A mixed model needs more rows than its {len(design)} fixed terms; "
            f"got {len(cluster_codes)}."
        )
