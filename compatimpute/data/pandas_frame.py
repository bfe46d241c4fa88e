"""The `Frame` adapter for pandas, with NumPy, nullable, Arrow and categorical columns."""

from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy import pyarrow as pa

from compatimpute._typing import Array
from compatimpute.data.cells import (
    Cells,
    build_boolean_cells,
    build_label_cells,
    build_time_cells,
    read_array,
)
from compatimpute.data.frame import ColumnUpdate, NamedFrame, assign_numbers, assign_objects
from compatimpute.data.times import TIME_TYPES


class PandasFrame(NamedFrame):
    """A pandas DataFrame."""

    def __init__(self, data: pd.DataFrame) -> None:
        self.data = data.copy()
        self.names = tuple(data.columns.tolist())
        self.index = self.data.index

    def __getstate__(self) -> dict[str, Any]:
        # The series are views of the data: pickling both would store it twice.
        return {key: value for key, value in vars(self).items() if key != "_series"}

    @cached_property
    def _series(self) -> list[pd.Series]:
        return [series for _, series in self.data.items()]

    def read_cells(self, j: int) -> Cells:
        return _read_series(self._series[j], self.names[j])

    def to_objects(self, j: int) -> Array:
        return np.fromiter(self._series[j].tolist(), dtype=object)

    def fill_missing(
        self, updates: Mapping[int, ColumnUpdate], indicators: Mapping[Any, Array]
    ) -> pd.DataFrame:
        result = self._replace_columns(
            {j: _write_series(self._series[j], update) for j, update in updates.items()}
        )
        if not indicators:
            return result
        flags = pd.DataFrame(dict(indicators), index=result.index)
        return pd.concat([result, flags], axis=1)

    @classmethod
    def from_cells(cls, columns: Mapping[Any, Cells]) -> PandasFrame:
        return cls(pd.DataFrame({name: _build_series(cells) for name, cells in columns.items()}))

    def mask_cells(self, is_missing: Array) -> pd.DataFrame:
        masked = np.flatnonzero((is_missing & self.data.notna().to_numpy()).any(axis=0))
        return self._replace_columns(
            {j: _mask_series(self._series[j], is_missing[:, j]) for j in masked.tolist()}
        )

    def take(self, rows: Array, columns: Sequence[int]) -> pd.DataFrame:
        return self.data.iloc[rows, list(columns)].reset_index(drop=True)

    @staticmethod
    def stack_blocks(
        keys: Mapping[str, Array], parts: Sequence[Sequence[Any]], names: list[Any]
    ) -> Any:
        stacks = [pd.concat(part, ignore_index=True) for part in parts]
        long = pd.concat([pd.DataFrame(dict(keys)), *stacks], axis=1, ignore_index=True)
        return long.set_axis([*keys, *names], axis=1)

    def _replace_columns(self, columns: Mapping[int, Any]) -> pd.DataFrame:
        # One constructor call: assigning column by column takes quadratic time in wide frames.
        arrays = dict(enumerate(self._series)) | dict(columns)
        result = pd.DataFrame(arrays, index=self.data.index, copy=True)
        result.columns, result.attrs = self.data.columns, deepcopy(self.data.attrs)
        return result


def is_dictionary(dtype: Any) -> bool:
    """Whether the dtype is an Arrow dictionary."""
    return isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered")


def to_categorical(series: pd.Series) -> pd.Categorical:
    """Return the values of a categorical or Arrow dictionary series."""
    if not is_dictionary(series.dtype):
        return series.array
    array = pa.array(series)
    if array.type.value_type == pa.string_view():  # pandas cannot convert it
        array = array.cast(pa.dictionary(array.type.index_type, pa.string(), array.type.ordered))
    return array.to_pandas().array


def _mask_series(series: pd.Series, is_missing: Array) -> Any:
    if is_dictionary(series.dtype):  # `mask` can drop the dictionary's order
        return series.array.take(
            np.where(is_missing, -1, np.arange(len(is_missing))), allow_fill=True
        )
    return series.mask(is_missing)


def _read_series(series: pd.Series, name: Hashable) -> Cells:
    dtype = series.dtype
    if isinstance(dtype, np.dtype | pd.SparseDtype):
        return read_array(series.to_numpy(), name)
    if isinstance(dtype, pd.CategoricalDtype) or is_dictionary(dtype):
        values = to_categorical(series)
        return build_label_cells(
            values.codes, list(values.categories), declared=True, ordered=values.ordered
        )
    if dtype.kind in "fiub":
        numbers = series.to_numpy(dtype=float, na_value=np.nan)
        return build_boolean_cells(numbers) if dtype.kind == "b" else Cells(numbers)
    if isinstance(dtype, pd.DatetimeTZDtype | pd.PeriodDtype):
        return build_time_cells(series.array)
    if dtype.type is str:
        codes, labels = series.array.factorize()
        return build_label_cells(codes, labels.tolist())
    return read_array(series.to_numpy(dtype=object), name)


def _write_series(series: pd.Series, update: ColumnUpdate) -> Any:
    """Assign to a copy of the column, keeping its dtype if that can represent the values."""
    dtype = series.dtype
    is_empty = len(update.rows) == len(series)
    if isinstance(dtype, pd.SparseDtype):
        dense = _write_series(series.sparse.to_dense(), update)
        return pd.arrays.SparseArray(dense, fill_value=dtype.fill_value)
    if isinstance(dtype, pd.CategoricalDtype):
        return _write_categories(series.array, update)
    if is_dictionary(dtype):
        values = pa.array(_write_categories(to_categorical(series), update))
        return pd.arrays.ArrowExtensionArray(values.cast(dtype.pyarrow_dtype))
    if update.is_temporal() and issubclass(dtype.type, TIME_TYPES):
        return _assign_rows(series.array, update.rows, pd.array(update.to_objects(), dtype=dtype))
    if dtype.kind in "fiu" and update.is_numeric() and not (is_empty and update.is_boolean()):
        return _write_numbers(series, update)
    if dtype.kind == "b" and (update.is_boolean() if is_empty else update.is_zero_or_one()):
        return _assign_rows(series.array, update.rows, update.to_numbers().astype(bool))
    if dtype.type is str and not (is_empty and update.is_numeric()):
        return _assign_rows(series.array, update.rows, update.to_texts())
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "scale"):
        return _assign_rows(
            series.array, update.rows, update.to_decimals(dtype.pyarrow_dtype.scale)
        )
    objects = assign_objects(series.to_numpy(dtype=object), update)
    result = pd.Series(objects, index=series.index, dtype=object)
    # The dtype of an all-missing column is arbitrary, so the imputed values determine it.
    is_dtype_arbitrary = is_empty and (update.is_numeric() or dtype.kind != "O")
    return result.infer_objects() if is_dtype_arbitrary else result


def _assign_rows(array: Any, rows: Array, values: Any) -> Any:
    array = array.copy()
    array[rows] = values
    return array


def _write_categories(array: pd.Categorical, update: ColumnUpdate) -> pd.Categorical:
    labels = pd.Index(update.to_objects().tolist(), tupleize_cols=False)
    absent = [label for label in labels.unique() if label not in array.categories]
    if absent:
        array = array.add_categories(absent)
        if array.ordered and update.levels and set(array.categories) <= set(update.levels):
            array = array.reorder_categories([x for x in update.levels if x in array.categories])
    codes = array.codes.copy()
    codes[update.rows] = array.categories.get_indexer(labels)
    return pd.Categorical.from_codes(codes, dtype=array.dtype)


def _write_numbers(series: pd.Series, update: ColumnUpdate) -> Any:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return assign_numbers(series.to_numpy(), update)
    result = assign_numbers(series.to_numpy(dtype=dtype.numpy_dtype, na_value=0), update)
    if isinstance(dtype, pd.ArrowDtype):
        return pd.array(result, dtype=f"{result.dtype.name}[pyarrow]")
    return pd.array(result)


def _build_series(cells: Cells) -> Any:
    if cells.labels is None:
        return cells.values
    codes = np.nan_to_num(cells.values, nan=-1).astype(int)
    return pd.Categorical.from_codes(codes, list(cells.labels), ordered=cells.ordered)
