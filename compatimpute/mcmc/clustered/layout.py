"""The clusters of a state's rows, and access to the columns that are constant within them."""

from collections.abc import Iterable

import numpy as np

from compatimpute._typing import Array
from compatimpute.mcmc.state import State
from compatimpute.mixed import ClusterIndex
from compatimpute.selection import ClusterSpec


def find_training_clusters(spec: ClusterSpec, labels: Array) -> tuple[Array, Array]:
    """Return each label's index among the training clusters, and whether it is one of them."""
    indices = np.searchsorted(spec.labels, labels).clip(max=len(spec.labels) - 1)
    return indices, spec.labels[indices] == labels


class ClusterLayout:
    """The clusters of the sorted rows.

    Attributes
    ----------
    training_indices : ndarray of shape (clusters,)
        The index of each cluster among the training clusters, if it is one.
    is_fixed : ndarray of shape (clusters,)
        True for a training cluster in new rows, whose latent values are stored draws.
    """

    def __init__(self, state: State, spec: ClusterSpec, is_training: bool) -> None:
        labels = state.values[spec.column][0]
        self.spec, self.is_training = spec, is_training
        self.index = ClusterIndex.from_labels(labels)
        self.first_rows = self.index.first_rows
        self.training_indices, is_known = find_training_clusters(spec, labels[self.first_rows])
        self.is_fixed = is_known & (not is_training)

    def read_columns(self, state: State, columns: Iterable[int]) -> Array:
        """Return the (columns, chains, clusters) values."""
        shape = state.layout.n_chains, self.index.cluster_count
        return np.array(
            [np.broadcast_to(state.values[j][:, self.first_rows], shape) for j in columns]
        )

    def write_columns(self, state: State, columns: Iterable[int], values: Array) -> None:
        """Store (columns, chains, clusters) values, except in the fixed clusters."""
        for j, column in zip(columns, values, strict=True):
            if not self.is_training:
                column = np.where(self.is_fixed, state.values[j][:, self.first_rows], column)
            state.write_column(j, self.index.expand_to_rows(column))

    def find_observed_rows(self, state: State, j: int) -> Array:
        """Return for each cluster a row in which column j is observed, or -1."""
        observed = np.delete(np.arange(state.layout.n_rows), state.layout.missing_rows[j])
        rows = np.full(self.index.cluster_count, -1)
        rows[self.index.codes[observed]] = observed
        return rows
