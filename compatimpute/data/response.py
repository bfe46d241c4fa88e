"""The outcome as a regression family reads it, with the metadata of its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from compatimpute._typing import Array


@dataclass(frozen=True, eq=False)
class Response:
    """An encoded outcome and its row metadata; a field that does not apply is None.

    Every array is (rows,) for one table, or (chains or 1, rows) in the sampler.

    Attributes
    ----------
    values : ndarray
        Numbers, category codes, counts or exit times. NaN is missing.
    event : ndarray or None
        For survival times, 0 in a censored row and otherwise the code of the event's cause.
    exposure : ndarray or None
        The positive multiplier of a count's mean.
    entry : ndarray or None
        The time after which a row is at risk.
    stratum : ndarray or None
        The integer code of a row's baseline hazard.
    weight : ndarray or None
        The multiplier of a row's log-likelihood.
    cluster : ndarray or None
        The integer code of a row's cluster.
    random_design : ndarray or None
        For a mixed model, the (terms, rows) columns whose coefficients vary between clusters.
    """

    values: Array
    event: Array | None = None
    exposure: Array | None = None
    entry: Array | None = None
    stratum: Array | None = None
    weight: Array | None = None
    cluster: Array | None = None
    random_design: Array | None = None

    @property
    def row_count(self) -> int:
        return self.values.shape[-1]

    @property
    def missing_mask(self) -> Array:
        """True in the rows whose outcome is missing."""
        return np.isnan(self.values)

    @property
    def is_informative(self) -> bool:
        """Whether the values vary and, if they are survival times, include an event."""
        return bool(np.ptp(self.values) and (self.event is None or self.event.any()))

    def apply_weights(self, array: Array) -> Array:
        """Multiply per-row values by the case weights, if there are any."""
        return array if self.weight is None else array * self.weight

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function to each field that is not None."""
        fields = vars(self).items()
        return type(self)(**{name: function(array) for name, array in fields if array is not None})

    def take(self, rows: Array | slice) -> Self:
        """Select rows by a slice, which returns views, by indices or by a boolean mask."""
        if isinstance(rows, slice):
            return self.map_arrays(lambda array: array[..., rows])
        indices = np.flatnonzero(rows) if rows.dtype == bool else rows
        return self.map_arrays(lambda array: array.take(indices, axis=-1))

    def add_chain_axis(self) -> Self:
        """Return (1, rows) views of one table's arrays."""
        return self.map_arrays(lambda array: array[None])

    def select_chain(self, index: int) -> Self:
        """Return one chain's (rows,) arrays; an array of shape (1, rows) serves every chain."""
        return self.map_arrays(lambda array: array[index if len(array) > 1 else 0])
