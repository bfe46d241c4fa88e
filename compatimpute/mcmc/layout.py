"""The sampler's row order, and the indices of the missing cells in that order."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.mcmc.sampler_input import SamplerInput
from compatimpute.predictors import RowSubset

# Cells are drawn in batches whose temporary arrays fit in the processor's cache.
BATCH_CELLS = 16_000


class Batch(NamedTuple):
    """Rows in which a column is missing, and y is either always observed or always missing."""

    rows: Array
    flat_indices: Array  # into a flattened (chains, rows) array
    has_y: bool

    def select_rows(self, matrix: Array) -> RowSubset:
        first, last = self.rows[0], self.rows[-1]
        return RowSubset(matrix[..., first : last + 1], self.rows - first)


class Layout:
    """The data with rows sorted: those with missing y, the other incomplete ones, the complete.

    Each of those sets is then a slice, and the complete rows' cross-products can be cached.
    """

    def __init__(self, data: SamplerInput, n_chains: int) -> None:
        self.data, self.n_chains, self.n_rows = data, n_chains, data.n_rows
        rank = np.where(data.is_y_missing, 0, 2 - data.missing_mask.any(axis=0)).astype(np.uint8)
        if data.cluster_column is not None:  # the random effects change in every row
            rank = rank.clip(max=1)
        self.order = np.argsort(rank, kind="stable")
        counts = np.bincount(rank, minlength=3).cumsum().tolist()
        self.n_missing_y, self.n_incomplete_rows = counts[:2]
        self.y = None if data.y is None else data.y.take(self.order).add_chain_axis()
        inverse = np.empty_like(self.order)
        inverse[self.order] = np.arange(self.n_rows)
        # Both give indices of sorted rows: in the order of the input, and in increasing order.
        self.output_rows = {j: inverse[data.missing_mask[j]] for j in data.incomplete_columns}
        self.missing_rows = {j: np.sort(rows) for j, rows in self.output_rows.items()}
        self.batches = {j: list(self.split_rows(rows)) for j, rows in self.missing_rows.items()}
        self._shared_batches: dict[tuple[int, int], list[Batch]] = {}

    def allocate_values(self) -> list[Array]:
        """Return each column as (1, rows) if it is complete, or else (chains, rows) with NaN."""
        values = [column[self.order][None] for column in self.data.table]
        for j in self.missing_rows:
            values[j] = np.repeat(values[j], self.n_chains, axis=0)
        return values

    def get_missing_fraction(self, j: int | None = None) -> float:
        """Return the missing fraction of column j, or the largest of any column."""
        rows = self.missing_rows.values() if j is None else [self.missing_rows[j]]
        return max(map(len, rows), default=0) / self.n_rows

    def find_observed_rows(self, j: int) -> Array:
        """Return the sorted rows in which both column j and y are observed."""
        rows = np.arange(self.n_missing_y, self.n_rows)
        return np.setdiff1d(rows, self.missing_rows[j], assume_unique=True)

    def split_imputed_values(self, imputed: Array) -> dict[int, Array]:
        """Split (chains, missing cells) values by column, in the order of `output_rows`."""
        ends = np.cumsum([len(rows) for rows in self.output_rows.values()], dtype=int)
        return dict(zip(self.output_rows, np.split(imputed, ends, axis=1)[:-1], strict=True))

    def get_shared_batches(self, j: int, k: int) -> list[Batch]:
        """Return the rows in which both columns are missing."""
        if (key := (min(j, k), max(j, k))) not in self._shared_batches:
            rows = np.intersect1d(self.missing_rows[j], self.missing_rows[k], assume_unique=True)
            self._shared_batches[key] = list(self.split_rows(rows))
        return self._shared_batches[key]

    def split_rows(self, rows: Array) -> Iterator[Batch]:
        offsets = np.arange(self.n_chains)[:, None] * self.n_rows
        without_y, with_y = np.split(rows, [np.searchsorted(rows, self.n_missing_y)])
        for part, has_y in [(without_y, False), (with_y, self.y is not None)]:
            n_batches = min(-(-len(part) * self.n_chains // BATCH_CELLS), len(part))
            for batch in np.array_split(part, n_batches) if n_batches else []:
                yield Batch(batch, (offsets + batch).ravel(), has_y)
