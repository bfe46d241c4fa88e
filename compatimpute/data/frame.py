"""The interface of the container adapters, and their shared dtype promotion rules."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.data.cells import NUMBER_TYPES, Cells
from compatimpute.data.times import TIME_TYPES


@dataclass(frozen=True)
class ColumnUpdate:
    """Values to assign to some rows of one column: numbers, or indices into ``levels``."""

    rows: Array
    values: Array
    levels: tuple[Any, ...] | None

    def to_objects(self) -> Array:
        """Return the values as Python objects."""
        if self.levels is None:
            return self.values.astype(object)
        return np.fromiter(self.levels, dtype=object)[self.values.astype(np.intp)]

    def to_numbers(self) -> Array:
        """Return the values as floats; any levels must be numbers."""
        return self.values if self.levels is None else self.to_objects().astype(float)

    def to_texts(self) -> list[str]:
        """Return the values as strings that parse back exactly."""
        if self.levels is None:
            return [repr(number).removesuffix(".0") for number in self.values.tolist()]
        return [str(label) for label in self.to_objects()]

    def to_decimals(self, scale: int) -> list[Decimal]:
        """Return the values rounded to `scale` decimal digits."""
        return [Decimal(f"{number:.{scale}f}") for number in self.to_numbers()]

    def is_numeric(self) -> bool:
        """Whether the values are numbers."""
        return all(isinstance(level, NUMBER_TYPES) for level in self.levels or ())

    def is_temporal(self) -> bool:
        """Whether the values are dates, times or durations."""
        return self.levels is not None and isinstance(self.levels[0], TIME_TYPES)

    def is_boolean(self) -> bool:
        """Whether the values are True and False."""
        return {type(level) for level in self.levels or ()} == {bool}

    def is_zero_or_one(self) -> bool:
        """Whether a boolean column, such as an event indicator, can represent the values."""
        return self.is_numeric() and bool(np.isin(self.to_numbers(), (0, 1)).all())


class Frame(ABC):
    """A private copy of a two-dimensional input container."""

    data: Any
    names: tuple[Hashable, ...]
    index: pd.Index | None = None

    def __len__(self) -> int:
        return len(self.data)

    @abstractmethod
    def read_cells(self, j: int) -> Cells:
        """Read column j."""

    @abstractmethod
    def to_objects(self, j: int) -> Array:
        """Return column j's values as Python objects."""

    @abstractmethod
    def fill_missing(
        self, updates: Mapping[int, ColumnUpdate], indicators: Mapping[Any, Array]
    ) -> Any:
        """Return a copy with `updates` assigned and the boolean `indicators` appended."""


class NamedFrame(Frame):
    """A data frame, which also supports the slicing and stacking of the long table."""

    @classmethod
    @abstractmethod
    def from_cells(cls, columns: Mapping[Any, Cells]) -> NamedFrame:
        """Build a frame from the contents of another kind of container."""

    @abstractmethod
    def mask_cells(self, is_missing: Array) -> Any:
        """Return a copy with the library's null wherever `is_missing` is true."""

    @abstractmethod
    def take(self, rows: Array, columns: Sequence[int]) -> Any:
        """Return a copy of the given rows and columns."""

    @staticmethod
    @abstractmethod
    def stack_blocks(
        keys: Mapping[str, Array], parts: Sequence[Sequence[Any]], names: list[Any]
    ) -> Any:
        """Concatenate each part's blocks by row, then the keys and the parts by column."""


def assign_numbers(array: Array, update: ColumnUpdate) -> Array:
    """Assign to a copy of a numeric column, widening its dtype only if the values require it."""
    numbers = update.to_numbers()
    result = array.astype(_find_common_dtype(array, numbers))
    result[update.rows] = numbers if result.dtype.kind == "f" else np.rint(numbers)
    return result


def _find_common_dtype(array: Array, numbers: Array) -> np.dtype[Any]:
    if array.dtype.kind == "f":
        is_in_range = np.abs(numbers).max() <= float(np.finfo(array.dtype).max)
        return array.dtype if is_in_range else np.dtype(float)
    rounded = np.rint(numbers)
    # Floats would alter observed integers beyond 2**53, so the imputed values are rounded instead.
    if (rounded == numbers).all() or max(-int(array.min()), int(array.max())) > 2**53:
        low, high = int(min(rounded.min(), array.min())), max(int(rounded.max()), int(array.max()))
        for dtype in (array.dtype, np.dtype("int16"), np.dtype("int32"), np.dtype("int64")):
            limits = np.iinfo(dtype)
            if dtype.itemsize >= array.itemsize and limits.min <= low and high <= limits.max:
                return dtype
    return np.dtype(float)


def assign_objects(objects: Array, update: ColumnUpdate) -> Array:
    """Assign to a copy of an object column, matching the type of its observed values."""
    types = set(map(type, np.delete(objects, update.rows))) if update.is_numeric() else set()
    new: Any = update.to_objects()
    if update.levels is None and types == {str}:
        new = update.to_texts()
    elif update.levels is None and types == {Decimal}:
        new = [Decimal(text) for text in update.to_texts()]
    elif update.levels is None and types == {int}:
        new = [int(number) if number.is_integer() else number for number in new]
    elif types == {bool} and update.is_zero_or_one():
        new = update.to_numbers().astype(bool).tolist()
    objects = objects.copy()
    objects[update.rows] = new
    return objects
