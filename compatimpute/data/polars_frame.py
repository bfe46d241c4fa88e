"""The `Frame` adapter for polars. It is imported only when the input is a polars object."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from compatimpute._typing import Array
from compatimpute.data.cells import (
    Cells,
    build_boolean_cells,
    build_label_cells,
    build_time_cells,
    read_objects,
)
from compatimpute.data.frame import ColumnUpdate, NamedFrame, assign_numbers


class PolarsFrame(NamedFrame):
    """A polars DataFrame, in which both null and NaN are missing values."""

    def __init__(self, data: pl.DataFrame) -> None:
        # Gathering copies: a clone would still share memory with any NumPy array under the data.
        self.data = data[np.arange(len(data))] if data.width else data
        self.names = tuple(data.columns)

    def read_cells(self, j: int) -> Cells:
        return _read_series(self.data.to_series(j))

    def to_objects(self, j: int) -> Array:
        return np.fromiter(self.data.to_series(j).to_list(), dtype=object)

    def fill_missing(
        self, updates: Mapping[int, ColumnUpdate], indicators: Mapping[Any, Array]
    ) -> pl.DataFrame:
        columns = self.data.get_columns()
        for j, update in updates.items():
            columns[j] = _write_series(columns[j], update)
        flags = [pl.Series(name, np.array(flag)) for name, flag in indicators.items()]
        return pl.DataFrame(columns + flags)

    @classmethod
    def from_cells(cls, columns: Mapping[Any, Cells]) -> PolarsFrame:
        return cls(
            pl.DataFrame({str(name): _build_series(cells) for name, cells in columns.items()})
        )

    def mask_cells(self, is_missing: Array) -> pl.DataFrame:
        rows = [pl.Series(np.arange(len(mask))).set(pl.Series(mask), None) for mask in is_missing.T]
        return pl.DataFrame([x.gather(kept) for x, kept in zip(self.data, rows, strict=True)])

    def take(self, rows: Array, columns: Sequence[int]) -> pl.DataFrame:
        return self.data[rows, list(columns)]

    @staticmethod
    def stack_blocks(
        keys: Mapping[str, Array], parts: Sequence[Sequence[Any]], names: list[Any]
    ) -> Any:
        stacks = [pl.concat(part, how="vertical_relaxed") for part in parts]
        columns = [series for stack in stacks for series in stack.get_columns()]
        return pl.DataFrame({**keys, **dict(zip(map(str, names), columns, strict=True))})


def _read_series(series: pl.Series) -> Cells:
    dtype = series.dtype
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        numbers = series.cast(pl.Float64).to_numpy()
        return build_boolean_cells(numbers) if dtype == pl.Boolean else Cells(numbers)
    if dtype.is_temporal() and dtype != pl.Time and not getattr(dtype, "time_zone", None):
        return build_time_cells(series.to_numpy())
    if isinstance(dtype, pl.Enum):
        return _read_labels(series, dtype.categories.to_list(), declared=True, ordered=True)
    if isinstance(dtype, pl.String | pl.Categorical):
        text = series.cast(pl.String)
        labels = text.drop_nulls().unique().sort().to_list()
        return _read_labels(text.cast(pl.Enum(labels)), labels, declared=dtype != pl.String)
    return read_objects(np.fromiter(series.to_list(), dtype=object), series.name)


def _read_labels(enum: pl.Series, labels: list[str], **flags: bool) -> Cells:
    return build_label_cells(
        enum.to_physical().cast(pl.Int64).fill_null(-1).to_numpy(), labels, **flags
    )


def _write_series(series: pl.Series, update: ColumnUpdate) -> pl.Series:
    """Assign to a copy of the column, keeping its dtype if that can represent the values."""
    dtype = series.dtype
    is_empty = len(update.rows) == len(series)
    if isinstance(dtype, pl.Decimal) and update.is_numeric():
        return _assign_rows(
            series, update.rows, pl.Series(update.to_decimals(dtype.scale), dtype=dtype)
        )
    if dtype.is_temporal() and update.is_temporal():
        return _assign_rows(series, update.rows, pl.Series(update.levels).cast(dtype))
    if dtype.is_numeric() and update.is_numeric() and not (is_empty and update.is_boolean()):
        if dtype in (pl.Int128, pl.UInt128):
            return _write_int128(series, update)
        return pl.Series(series.name, assign_numbers(series.fill_null(0).to_numpy(), update))
    if dtype == pl.Boolean and not is_empty and update.is_zero_or_one():
        return _assign_rows(series, update.rows, pl.Series(update.to_numbers().astype(bool)))
    is_text = isinstance(dtype, pl.String | pl.Categorical | pl.Enum)
    if is_text and not (is_empty and update.is_numeric()):
        text = _assign_rows(series.cast(pl.String), update.rows, pl.Series(update.to_texts()))
        return text.cast(_extend_enum(dtype, update) if isinstance(dtype, pl.Enum) else dtype)
    new = pl.Series(series.name, update.to_objects().tolist(), strict=False)
    # The dtype of an all-missing column is arbitrary, so the imputed values determine it.
    return new if is_empty else _assign_rows(series.cast(new.dtype), update.rows, new)


def _write_int128(series: pl.Series, update: ColumnUpdate) -> pl.Series:
    """Apply the widening rules of the NumPy integers, which have no 128-bit type."""
    numbers, floats = update.to_numbers(), series.cast(pl.Float64)
    if (numbers % 1).any() and not (floats.abs() > 2**53).any():
        return _assign_rows(floats, update.rows, pl.Series(numbers))
    dtype = pl.Int128 if numbers.min() < 0 else series.dtype
    integers = pl.Series([round(number) for number in numbers.tolist()], dtype=dtype)
    return _assign_rows(series.cast(dtype), update.rows, integers)


def _assign_rows(series: pl.Series, rows: Array, new: pl.Series) -> pl.Series:
    sources = np.arange(len(series))
    sources[rows] = len(series) + np.arange(len(rows))
    return pl.concat([series, new]).gather(sources)


def _extend_enum(dtype: pl.Enum, update: ColumnUpdate) -> pl.Enum:
    known, required = dtype.categories.to_list(), update.to_texts()
    if set(required) <= set(known):
        return dtype
    return pl.Enum(list(dict.fromkeys([*map(str, update.levels or ()), *known, *required])))


def _build_series(cells: Cells) -> pl.Series:
    series = pl.Series(cells.values, nan_to_null=True)
    if cells.labels is None:
        return series
    labels = pl.Series(cells.labels, strict=False)
    # Only an Enum stores the order of labels.
    is_enum = cells.ordered or (
        cells.declared and cells.labels != (*sorted(cells.labels, key=str),)
    )
    if is_enum or labels.dtype == pl.Object:
        texts = [str(label) for label in cells.labels]
        labels = pl.Series(texts, dtype=pl.Enum(texts) if is_enum else pl.String)
    return labels.gather(series.cast(pl.Int64))
