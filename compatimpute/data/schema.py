"""Describe a frame's library, dtypes and index in JSON, and rebuild the frame from that."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy import polars as pl
lazy import pyarrow as pa

from compatimpute.data.array_frame import ArrayFrame
from compatimpute.data.frame import Frame
from compatimpute.data.json_values import decode_value, encode_value
from compatimpute.data.pandas_frame import PandasFrame, is_dictionary, to_categorical
lazy from compatimpute.data.polars_frame import PolarsFrame

type Schema = dict[str, Any]


def describe_frame(frame: Frame) -> Schema:
    """Return everything about a frame except its values."""
    data = frame.data
    if isinstance(frame, ArrayFrame):
        return {"library": "numpy", "dtype": data.dtype.str}
    if isinstance(frame, PandasFrame):
        return {
            "library": "pandas",
            "dtypes": [_describe_pandas_dtype(series) for _, series in data.items()],
            "columns": _describe_index(data.columns),
            "index": None if frame.index is None else _describe_index(frame.index),
        }
    return {"library": "polars", "dtypes": [_describe_polars_dtype(x) for x in data.dtypes]}


def build_frame(schema: Schema, names: Sequence[Any], columns: Sequence[list[Any]]) -> Frame:
    """Invert `describe_frame`, given each column's values with None for a missing value."""
    frame: Frame
    if schema["library"] == "numpy":
        dtype = np.dtype(schema["dtype"])
        objects = np.column_stack([np.fromiter(values, dtype=object) for values in columns])
        if dtype.kind in "US":
            objects[pd.isna(objects)] = ""
        frame = ArrayFrame(objects.astype(dtype))
        frame.names = tuple(names)
        return frame
    if schema["library"] == "polars":
        dtypes = map(_build_polars_dtype, schema["dtypes"])
        return PolarsFrame(pl.DataFrame(list(map(pl.Series, names, columns, dtypes, strict=True))))
    data = pd.concat(map(_build_series, columns, schema["dtypes"], strict=True), axis=1)
    data.columns = _build_index(schema["columns"])
    if schema["index"] is not None:
        return PandasFrame(data.set_axis(_build_index(schema["index"])))
    frame = PandasFrame(data)
    frame.index = None
    return frame


def _describe_pandas_dtype(series: pd.Series) -> Schema:
    dtype = series.dtype
    schema: dict[str, Any] = {}
    if isinstance(dtype, pd.CategoricalDtype) or is_dictionary(dtype):
        categorical = to_categorical(series)
        schema |= {
            "categories": _describe_index(categorical.categories),
            "ordered": categorical.ordered,
        }
    if isinstance(dtype, pd.ArrowDtype):
        message = pa.schema([("", dtype.pyarrow_dtype)]).serialize()
        schema["arrow"] = base64.b64encode(message).decode()
    if isinstance(dtype, pd.SparseDtype):
        return {"name": str(dtype.subtype), "sparse": encode_value(dtype.fill_value)}
    return {"name": str(dtype), **schema}


def _build_series(values: list[Any], schema: Schema) -> pd.Series:
    dtype, data = schema["name"], values
    if "categories" in schema:
        dtype = pd.CategoricalDtype(_build_index(schema["categories"]), schema["ordered"])
        labels = pd.Index(values, dtype=object, tupleize_cols=False)
        codes = dtype.categories.astype(object).get_indexer(labels)
        data = pd.Categorical.from_codes(codes, dtype=dtype)
    if "arrow" in schema:
        (arrow_type,) = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema["arrow"]))).types
        array = pa.array(data, None if "categories" in schema else arrow_type).cast(arrow_type)
        return pd.Series(pd.arrays.ArrowExtensionArray(array))
    series = pd.Series(data, dtype=dtype)
    if "sparse" in schema:
        return series.astype(pd.SparseDtype(dtype, decode_value(schema["sparse"])))
    return series


def _describe_index(index: pd.Index) -> Schema:
    schema = {"names": encode_value(list(index.names))}
    if isinstance(index, pd.RangeIndex):
        return schema | {"range": [index.start, index.stop, index.step]}
    if isinstance(index, pd.DatetimeIndex):
        schema["frequency"] = index.freqstr
    levels = [pd.Series(index.get_level_values(k)) for k in range(index.nlevels)]
    return schema | {
        "dtypes": [_describe_pandas_dtype(level) for level in levels],
        "values": [encode_value(x.astype(object).where(x.notna(), None).tolist()) for x in levels],
    }


def _build_index(schema: Schema) -> pd.Index:
    names = decode_value(schema["names"])
    if "range" in schema:
        return pd.RangeIndex(*schema["range"], name=names[0])
    levels = list(map(_build_series, decode_value(schema["values"]), schema["dtypes"], strict=True))
    if "frequency" in schema:
        return pd.DatetimeIndex(levels[0], freq=schema["frequency"]).rename(names[0])
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels, names=names)
    return pd.Index(levels[0], dtype=levels[0].dtype, name=names[0], tupleize_cols=False)


def _describe_polars_dtype(dtype: Any) -> Schema:
    arguments: list[Any] = []
    if isinstance(dtype, pl.Enum):
        arguments = [dtype.categories.to_list()]
    elif isinstance(dtype, pl.Decimal):
        arguments = [dtype.precision, dtype.scale]
    elif isinstance(dtype, pl.Datetime):
        arguments = [dtype.time_unit, dtype.time_zone]
    elif isinstance(dtype, pl.Duration):
        arguments = [dtype.time_unit]
    elif isinstance(dtype, pl.Categorical):
        categories = dtype.categories
        arguments = [categories.name(), categories.namespace(), str(categories.physical())]
    return {"name": dtype.base_type().__name__, "arguments": arguments}


def _build_polars_dtype(schema: Schema) -> Any:
    # Only dtype classes can be named, so a file cannot select another callable.
    types = {name: x for name, x in vars(pl).items() if isinstance(x, type(pl.DataType))}
    if schema["name"] == "Categorical":
        name, namespace, physical = schema["arguments"]
        return pl.Categorical(pl.Categories(name, namespace, types[physical]))
    return types[schema["name"]](*schema["arguments"])
