"""The index-coded grouping factor: sums over each cluster's rows, without indicator columns."""

import numpy as np
from scipy.sparse import csr_array

from compatimpute._typing import Array


class ClusterIndex:
    """The cluster of each row. Rows may be in any order, and a cluster may have none."""

    def __init__(self, codes: Array, cluster_count: int) -> None:
        self.codes, self.cluster_count = codes, cluster_count
        self.sizes = np.bincount(codes, minlength=cluster_count)
        self.order = np.argsort(codes, kind="stable")
        self.offsets = np.append(0, self.sizes.cumsum())
        self._membership = csr_array(
            (np.ones(len(codes)), self.order, self.offsets), (cluster_count, len(codes))
        )

    @classmethod
    def from_labels(cls, labels: Array) -> ClusterIndex:
        """Number the clusters in the order of their sorted labels."""
        distinct, codes = np.unique(labels, return_inverse=True)
        return cls(codes, len(distinct))

    @property
    def first_rows(self) -> Array:
        """The index of each cluster's first row, if all clusters have rows."""
        return self.order[self.offsets[:-1]]

    def take(self, rows: Array | slice) -> ClusterIndex:
        """Return the index of a subset of the rows, with the same clusters."""
        return ClusterIndex(self.codes[rows], self.cluster_count)

    def sum_by_cluster(self, values: Array) -> Array:
        """Reduce (..., rows) to (..., clusters)."""
        leading_shape = values.shape[:-1]
        sums = self._membership @ values.reshape(np.prod(leading_shape, dtype=int), -1).T
        return np.ascontiguousarray(sums.T).reshape(*leading_shape, self.cluster_count)

    def expand_to_rows(self, values: Array) -> Array:
        """Expand (..., clusters) to (..., rows)."""
        return values.take(self.codes, axis=-1)
