"""A library-independent representation of one column's values."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Complex, Real
from typing import Any

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.data.times import TIME_TYPES, TimeFormat, encode_times

NUMBER_TYPES = (Real, Decimal, np.bool_)
TEXT_PLACEHOLDER = "missing_value"  # as in SimpleImputer


@dataclass(frozen=True)
class Cells:
    """Numbers, or indices into ``labels``, as floats with NaN for a missing value.

    ``declared`` is true if the input's dtype is categorical or boolean. Times are numbers of days,
    with a ``time`` format. ``placeholder`` is the label that imputes an empty column.
    """

    values: Array
    labels: tuple[Any, ...] | None = None
    declared: bool = False
    ordered: bool = False
    time: TimeFormat | None = None
    placeholder: Any = TEXT_PLACEHOLDER

    def recode(self, targets: Sequence[float] | Array) -> Array:
        """Replace each label by its target, preserving missing values."""
        codes = np.where(np.isnan(self.values), -1, self.values).astype(np.intp)
        return np.append(np.asarray(targets, dtype=float), np.nan)[codes]

    def count_labels(self) -> Array:
        """Count the rows of each label."""
        codes = self.values[~np.isnan(self.values)].astype(np.intp)
        return np.bincount(codes, minlength=len(self.labels or ()))

    def select_labels(self, indices: Sequence[int] | Array) -> Cells:
        """Select labels in the given order; the other labels become missing."""
        labels = self.labels or ()
        targets = np.full(len(labels), np.nan)
        targets[np.asarray(indices, dtype=np.intp)] = np.arange(len(indices))
        kept = tuple(labels[k] for k in indices)
        return replace(self, values=self.recode(targets), labels=kept)

    def to_categorical(self) -> Cells:
        """Treat each distinct number as a label, in numeric order."""
        if self.labels is not None:
            return self
        codes, numbers = pd.factorize(self.values, sort=True)
        return build_label_cells(codes, [int(x) if x.is_integer() else x for x in numbers.tolist()])


def build_label_cells(
    codes: Array, labels: Sequence[Any], declared: bool = False, ordered: bool = False
) -> Cells:
    """Build cells from codes (-1 for missing), dropping blank and unused labels."""
    scalars = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
    cells = Cells(np.where(codes < 0, np.nan, codes), scalars, declared, ordered)
    if declared and scalars:
        cells = replace(cells, placeholder=scalars[0])
    present = np.flatnonzero(cells.count_labels()).tolist()
    kept = [k for k in present if not _is_blank(scalars[k])]
    return cells if len(kept) == len(scalars) else cells.select_labels(kept)


def build_boolean_cells(values: Array) -> Cells:
    """Build cells from zeros, ones and NaN."""
    return Cells(values, (False, True), declared=True, placeholder=False)


def build_time_cells(times: Any) -> Cells:
    """Build cells from an array or index of dates, times or durations."""
    days, time_format = encode_times(times)
    return Cells(days, time=time_format)


def read_objects(objects: Array, name: Hashable) -> Cells:
    """Read Python objects, which may be numbers, booleans, text or a mixture."""
    if pd.api.types.infer_dtype(objects, skipna=True) == "string":
        return build_label_cells(*pd.factorize(objects))
    is_missing = pd.isna(objects)
    types = set(map(type, objects[~is_missing]))
    if types and all(issubclass(kind, TIME_TYPES) for kind in types):
        return build_time_cells(objects)
    for kind in types:
        _check_type(kind, name)
    if types and all(issubclass(kind, NUMBER_TYPES) for kind in types):
        numbers = np.where(is_missing, np.nan, objects).astype(float)
        return build_boolean_cells(numbers) if types <= {bool, np.bool_} else Cells(numbers)
    cells = build_label_cells(*pd.factorize(objects))
    if cells.labels and all(isinstance(label, bool) for label in cells.labels):
        return build_boolean_cells(cells.recode(cells.labels))
    return cells


def read_array(array: Array, name: Hashable) -> Cells:
    """Read a one-dimensional array of any dtype."""
    if array.dtype.kind in "fiu":
        return Cells(array.astype(float, copy=False))
    if array.dtype.kind == "b":
        return build_boolean_cells(array.astype(float))
    if array.dtype.kind in "mM":
        return build_time_cells(array)
    return read_objects(array.astype(object, copy=False), name)


def build_date_error(name: Hashable) -> ValueError:
    """Return the error for dates, times or durations where numbers or labels are required."""
    return ValueError(
        f"Column {name!r} contains dates, times or durations. Convert it to a number, such as the "
        "days since a start date."
    )


def _is_blank(label: object) -> bool:
    return isinstance(label, str | bytes) and not label.strip()


def _check_type(kind: type, name: Hashable) -> None:
    if issubclass(kind, TIME_TYPES):
        raise ValueError(
            f"Column {name!r} mixes dates or durations with other values. Convert it with "
            "`pandas.to_datetime` or `pandas.to_timedelta`."
        )
    if issubclass(kind, Complex) and not issubclass(kind, Real):
        raise ValueError(f"Complex data not supported: column {name!r} contains complex numbers.")
    if not issubclass(kind, Hashable):
        raise TypeError(
            f"Column {name!r} contains a {kind.__name__}, but each cell of the argument must be a "
            "string, a boolean or a number. Drop the column or unpack it."
        )
