"""Detect the type of an input container, and convert results back to that type."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from narwhals import dependencies
lazy import pyarrow as pa

from compatimpute.data.array_frame import ArrayFrame, to_array
from compatimpute.data.frame import Frame
from compatimpute.data.pandas_frame import PandasFrame
lazy from compatimpute.data.polars_frame import PolarsFrame


@dataclass(frozen=True)
class Container:
    """The type of an input. Calling it converts a `Frame`'s data to that type.

    `name` is a series' name. `view_indices` are the columns of Arrow type string_view, which
    pandas cannot process: the frame stores them as large_string.
    """

    kind: str = "frame"
    name: Hashable = None
    view_indices: tuple[int, ...] = ()

    def __call__(self, data: Any) -> Any:
        data = _cast_strings(data, self.view_indices, "string_view")
        match self.kind:
            case "frame":
                return data
            case "numpy.vector":
                return np.ravel(data)
            case "numpy.structured":
                records = data.to_records(index=False)
                return np.array(records, dtype=records.dtype.descr)
            case "pandas.Series":
                series = data.iloc[:, 0]
                series.name = self.name
                return series
            case "pandas.array":
                return data.iloc[:, 0].array
            case "polars.Series":
                return data.to_series().alias(self.name)
        # pandas' metadata would describe our Arrow-backed copy, which `to_pandas` cannot rebuild.
        table = pa.Table.from_pandas(data, preserve_index=False).replace_schema_metadata()
        match self.kind:
            case "pyarrow.RecordBatch":
                return table.combine_chunks().to_batches()[0]
            case "pyarrow.ChunkedArray":
                return table.column(0)
            case "pyarrow.Array":
                return table.column(0).combine_chunks()
        return table


def open_table(data: Any) -> tuple[Frame, Container]:
    """Copy a two-dimensional container into a frame."""
    if isinstance(data, pd.DataFrame):
        return _wrap_pandas(data, "frame")
    if dependencies.is_polars_dataframe(data):
        return PolarsFrame(data), Container()
    if dependencies.is_polars_lazyframe(data):
        raise TypeError("A LazyFrame is not supported. Call `.collect()` on it first.")
    if _is_arrow(data) and isinstance(data, pa.Table | pa.RecordBatch):
        frame = data.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
        return _wrap_pandas(frame, f"pyarrow.{type(data).__name__}")
    if _is_structured(data):
        return _wrap_pandas(pd.DataFrame(data), "numpy.structured")
    return ArrayFrame(data), Container()


def open_outcome(y: Any) -> tuple[Frame, Container]:
    """Copy y, which may also be one-dimensional, into a frame."""
    if isinstance(y, pd.Index | pd.api.extensions.ExtensionArray):
        return _wrap_pandas(pd.Series(y).to_frame("y"), "pandas.array")
    if isinstance(y, pd.Series):
        return _wrap_pandas(y.to_frame("y" if y.name is None else y.name), "pandas.Series", y.name)
    if dependencies.is_polars_series(y):
        return PolarsFrame(y.to_frame(y.name or "y")), Container("polars.Series", y.name)
    if _is_arrow(y) and isinstance(y, pa.Array | pa.ChunkedArray):
        frame, container = open_table(pa.table({"y": y}))
        kind = "pyarrow.Array" if isinstance(y, pa.Array) else "pyarrow.ChunkedArray"
        return frame, replace(container, kind=kind)
    if dependencies.is_into_dataframe(y) or _is_arrow(y) or _is_structured(y):
        return open_table(y)
    array = np.asarray(to_array(y))
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"y should be a 1d array with one value per row, not {array.shape}.")
    frame = ArrayFrame(array.reshape(len(array), -1))
    frame.names = ("y",) if len(frame.names) == 1 else ("time", "event", *frame.names[2:])
    return frame, Container("numpy.vector" if array.ndim == 1 else "frame")


def _wrap_pandas(data: pd.DataFrame, kind: str, name: Hashable = None) -> tuple[Frame, Container]:
    view_indices = tuple(
        j
        for j, dtype in enumerate(data.dtypes)
        if isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype == pa.string_view()
    )
    frame = PandasFrame(_cast_strings(data, view_indices, "large_string"))
    if kind not in ("frame", "pandas.Series"):  # The input has no index to align y with.
        frame.index = None
    return frame, Container(kind, name, view_indices)


def _cast_strings(data: Any, column_indices: tuple[int, ...], arrow_type: str) -> Any:
    for j in column_indices:
        column = pa.array(data.iloc[:, j].array)
        if column.type in (pa.string_view(), pa.large_string()):
            data = data.copy(deep=False)
            data.isetitem(j, pd.arrays.ArrowExtensionArray(column.cast(arrow_type)))
    return data


def _is_arrow(data: Any) -> bool:
    return type(data).__module__.startswith("pyarrow")


def _is_structured(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.names is not None
