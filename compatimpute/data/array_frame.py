"""The `Frame` adapter for NumPy arrays and lists of rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from compatimpute._typing import Array
from compatimpute.data.cells import Cells, read_array
from compatimpute.data.frame import ColumnUpdate, Frame, assign_numbers, assign_objects


class ArrayFrame(Frame):
    """A two-dimensional array, whose columns are named x0, x1, ..."""

    def __init__(self, data: Any) -> None:
        self.data = check_array(
            to_array(data), dtype=None, ensure_all_finite=False, copy=True, input_name="X"
        )
        self.names = tuple(f"x{j}" for j in range(self.data.shape[1]))

    def read_cells(self, j: int) -> Cells:
        cells = read_array(self.data[:, j], self.names[j])
        # A None makes any array of numbers an object array, so an empty column is not text.
        return Cells(cells.values) if self.data.dtype == object and cells.labels == () else cells

    def to_objects(self, j: int) -> Array:
        return self.data[:, j].astype(object)

    def fill_missing(
        self, updates: Mapping[int, ColumnUpdate], indicators: Mapping[Any, Array]
    ) -> Array:
        if self.data.dtype.kind in "fiu" and all(
            update.is_numeric() for update in updates.values()
        ):
            result = self._write_numbers(updates)
        else:
            result = self._write_objects(updates) if updates else self.data.copy()
        return np.column_stack([result, *indicators.values()]) if indicators else result

    def _write_numbers(self, updates: Mapping[int, ColumnUpdate]) -> Array:
        result = self.data.copy()
        for j, update in updates.items():
            column = assign_numbers(self.data[:, j], update)
            result = result.astype(np.result_type(result, column), copy=False)
            result[update.rows, j] = column[update.rows]
        return result

    def _write_objects(self, updates: Mapping[int, ColumnUpdate]) -> Array:
        result = self.data.astype(object)
        for j, update in updates.items():
            result[:, j] = assign_objects(result[:, j], update)
        # The string width is recomputed, so that no imputed label is truncated.
        kind = self.data.dtype.kind
        if kind in "US":
            return result.astype(kind)
        return result.astype(self.data.dtype) if kind in "mM" else result


def to_array(data: Any) -> Any:
    """Convert a list or masked array to an array, preserving numbers and missing values."""
    if np.ma.isMaskedArray(data):
        dtype = data.dtype if data.dtype.kind == "f" else float if data.dtype.kind in "iu" else "O"
        return np.ma.filled(data.astype(dtype), np.nan)
    if not isinstance(data, list | tuple):
        return data
    objects = np.array(data, dtype=object)
    if objects.ndim == 1 and any(isinstance(row, list | tuple | np.ndarray) for row in objects):
        raise ValueError("The rows differ in length. Mark each missing value with None or NaN.")
    is_missing = pd.isna(objects)
    kind = pd.api.types.infer_dtype(objects[~is_missing])
    if kind in ("integer", "boolean") and not is_missing.any():
        return np.array(data)
    if kind in ("integer", "floating", "mixed-integer-float", "empty"):
        numbers = np.where(is_missing, np.nan, objects).astype(float)
        if (numbers[~is_missing] == objects[~is_missing]).all():
            return numbers
    return objects
