"""The encoded data that the sampler completes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.mixed import ClusterIndex

MIN_SAMPLED_CLUSTERS = 30  # with fewer, a sample takes rows from all clusters


@dataclass(frozen=True)
class SamplerInput:
    """A (columns, rows) table and, for compatible draws, a response. NaN is missing."""

    table: Array
    y: Response | None = None
    cluster_column: int | None = None  # the index of the grouping column
    sampling_fraction: float = 1.0  # of the rows that will be imputed, if these are a pilot sample

    @property
    def n_rows(self) -> int:
        return self.table.shape[1]

    @cached_property
    def missing_mask(self) -> Array:
        return np.isnan(self.table)

    @cached_property
    def incomplete_columns(self) -> list[int]:
        return np.flatnonzero(self.missing_mask.any(axis=1)).tolist()

    @cached_property
    def is_y_missing(self) -> Array:
        return np.zeros(self.n_rows, dtype=bool) if self.y is None else self.y.missing_mask

    def take(self, rows: Array) -> SamplerInput:
        y = None if self.y is None else self.y.take(rows)
        return replace(self, table=self.table.take(rows, axis=1), y=y)

    def sample_rows(self, n_rows: int, rng: np.random.Generator) -> SamplerInput:
        """Return about `n_rows` random rows, with observed values of every column and of y."""
        order = self._shuffle_rows(n_rows, rng)
        selected = np.zeros(self.n_rows, dtype=bool)
        selected[order[:n_rows]] = True
        for missing in [*self.missing_mask[self.incomplete_columns], self.is_y_missing]:
            if np.count_nonzero(selected & ~missing) < n_rows // 50:
                selected[order[~missing[order]][: n_rows // 50]] = True
        return replace(self.take(np.flatnonzero(selected)), sampling_fraction=selected.mean())

    def _shuffle_rows(self, sample_size: int, rng: np.random.Generator) -> Array:
        """Return a random order of the rows, cluster by cluster if a sample then has enough."""
        if self.cluster_column is not None:
            index = ClusterIndex.from_labels(self.table[self.cluster_column])
            ranks = index.expand_to_rows(rng.permutation(index.cluster_count))
            order = np.argsort(ranks, kind="stable")
            if ranks[order[sample_size]] >= MIN_SAMPLED_CLUSTERS:
                return order
        return rng.permutation(self.n_rows)
