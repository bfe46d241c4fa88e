"""The encoded predictors X, and the writing of imputed values into the input's container."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.data.column import Column, format_values
from compatimpute.data.containers import Container
from compatimpute.data.frame import ColumnUpdate, Frame


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """An encoded table that can write imputed values into a copy of the input.

    Attributes
    ----------
    values : ndarray of shape (rows, columns)
        Read-only floats, with NaN for missing values and codes for categories.
    columns : tuple of Column
    """

    values: Array
    columns: tuple[Column, ...]
    source: Frame
    restore: Container

    def __post_init__(self) -> None:
        self.values.flags.writeable = False

    @cached_property
    def missing_row_indices(self) -> list[Array]:
        """For each column, the row indices of its missing values."""
        return [np.flatnonzero(np.isnan(column)) for column in self.values.T]

    def fill_missing(self, values: Array, indicators: Mapping[Any, Array] | None = None) -> Any:
        """Return X in its input container, imputed from a (rows, columns) matrix.

        ``indicators`` are appended by name, or by number if none of X's names is a string.
        """
        imputed = [values[rows, j] for j, rows in enumerate(self.missing_row_indices)]
        return self.restore(
            self.write_imputed(imputed, _name_indicators(indicators or {}, self.source.names))
        )

    def write_imputed(
        self, imputed: Sequence[Array], indicators: Mapping[Any, Array] | None = None
    ) -> Any:
        """Write each column's imputed values into a copy of the source."""
        updates = {}
        for j, (column, rows) in enumerate(
            zip(self.columns, self.missing_row_indices, strict=True)
        ):
            if not np.isfinite(imputed[j]).all():
                raise ValueError(f"The values drawn for column {column.name!r} are not all finite.")
            if not len(rows):
                continue
            values = np.zeros(len(rows)) if column.is_empty else np.asarray(imputed[j], dtype=float)
            if column.time:
                updates[j] = ColumnUpdate(
                    rows, np.arange(len(rows)), tuple(column.time.decode(values))
                )
            else:
                updates[j] = ColumnUpdate(rows, values, column.levels)
        return self.source.fill_missing(updates, indicators or {})

    def restrict_to(self, columns: Sequence[Column]) -> Table:
        """Return the table that a model fitted to `columns` can read; `self` if nothing changes.

        Unknown labels become missing, and a column that was empty in training becomes constant.
        """
        changed = [
            j
            for j, (own, fitted) in enumerate(zip(self.columns, columns, strict=True))
            if own.is_empty or own.levels != fitted.levels
        ]
        if not changed:
            return self
        values, columns = self.values.copy(order="F"), list(columns)
        for j in changed:
            if columns[j].is_empty:
                # 1 is in the domain of every function of a formula.
                values[:, j], columns[j] = 1, Column(columns[j].name, is_empty=True)
            else:
                values[values[:, j] >= len(columns[j].levels or ()), j] = np.nan
        return replace(self, values=values, columns=tuple(columns))


def _name_indicators(
    indicators: Mapping[Any, Array], names: Sequence[Hashable]
) -> Mapping[Any, Array]:
    """Name the indicators like X's columns: scikit-learn rejects names of mixed types."""
    if not any(isinstance(name, str) for name in names):
        unused = (number for number in count(len(names)) if number not in names)
        return dict(zip(unused, indicators.values(), strict=False))
    if collisions := [name for name in indicators if name in names]:
        raise ValueError(f"X already has columns named {format_values(collisions)}. Rename them.")
    return indicators
