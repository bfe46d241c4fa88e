"""Encode a column's values as numbers, or as codes of known levels."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.data.cells import NUMBER_TYPES, Cells, build_date_error
from compatimpute.data.column import Column, format_values
from compatimpute.data.text import parse_date_text, parse_labels, parse_number, parse_text


def encode_cells(cells: Cells, column: Column, handle_unknown: str = "error") -> Array:
    """Return numbers for a numeric column, and level indices for a categorical one."""
    if column.constant is not None:
        is_imputed = np.isnan(cells.values) & (column.time is not None)
        return np.where(is_imputed, np.nan, column.constant)
    if column.time:
        return _encode_times(cells, column.name, column.time.pattern)
    if column.levels is None:
        return encode_numbers(cells, column.name)
    cells = cells.to_categorical()
    labels = cells.labels or ()
    codes = _find_codes(labels, column.levels)
    unknown = np.flatnonzero(np.isnan(codes) & (cells.count_labels() > 0))
    if len(unknown) and handle_unknown == "error":
        raise UnknownLabelsError(column, [labels[k] for k in unknown])
    return cells.recode(codes)


def add_unknown_levels(column: Column, cells: Cells) -> Column:
    """Append to a categorical column's levels the labels that they lack."""
    if column.levels is None:
        return column
    labels = cells.to_categorical().labels or ()
    unknown = np.flatnonzero(np.isnan(_find_codes(labels, column.levels)))
    return replace(column, levels=(*column.levels, *(labels[k] for k in unknown)))


def mask_markers(cells: Cells, missing_values: Any) -> Cells:
    """Make the cells that equal `missing_values`, a scalar or a list of them, missing."""
    markers = missing_values if isinstance(missing_values, list | tuple | set) else [missing_values]
    if not all(x is None or x is pd.NA or isinstance(x, (str, *NUMBER_TYPES)) for x in markers):
        raise ValueError(
            "missing_values must be a number, a string, None, pandas.NA or a list of these; "
            f"got {missing_values!r}."
        )
    markers = [x for x in markers if not pd.isna(x)]
    if not markers or cells.time or cells.labels == (False, True):
        return cells
    if cells.labels is not None:
        texts = [x.strip() if isinstance(x, str) else x for x in cells.labels]
        return cells.select_labels(np.flatnonzero(np.isnan(_find_codes(texts, markers))))
    numbers = np.array([parse_number(x) for x in markers])
    with np.errstate(over="ignore"):  # A float32 column stores the marker rounded.
        rounded = numbers.astype(np.float32)[numbers % 1 != 0]
    is_marker = np.isin(cells.values, [*numbers, *rounded])
    return replace(cells, values=np.where(is_marker, np.nan, cells.values))


def encode_numbers(cells: Cells, name: Hashable) -> Array:
    """Return the cells as finite numbers, parsing any text."""
    if cells.time and not np.isnan(cells.values).all():
        raise build_date_error(name)
    values = cells.values
    if cells.labels is not None:
        numbers = parse_labels(cells)
        if words := [cells.labels[k] for k in np.flatnonzero(np.isnan(numbers))]:
            parse_text(cells, name)  # Its errors are more specific, where one applies.
            raise ValueError(
                f"Column {name!r} must contain numbers, but it has {format_values(words)}."
            )
        values = cells.recode(numbers)
    if np.isinf(values).any():
        raise ValueError(
            f"Column {name!r} contains infinity, first at row {np.isinf(values).argmax()}. "
            "Replace it with a finite value, or with NaN to have it imputed."
        )
    return values


class UnknownLabelsError(ValueError):
    """A column contains labels that are not among its levels."""

    def __init__(self, column: Column, labels: list[Any]) -> None:
        super().__init__(column, labels)
        self.column, self.labels = column, labels

    def __str__(self) -> str:
        return (
            f"Column {self.column.name!r} has unseen categories: {format_values(self.labels)}. "
            f"The known categories are {format_values(self.column.levels or (), 12)}."
        )


def _encode_times(cells: Cells, name: Hashable, pattern: str | None) -> Array:
    if cells.labels:
        cells = parse_date_text(cells, name, pattern)
    if cells.time is None and not np.isnan(cells.values).all():
        expected = f" in the format {pattern!r}" if pattern else ""
        raise ValueError(
            f"Column {name!r} must contain dates or durations{expected}, as it did in fit; it has "
            f"{format_values(cells.to_categorical().labels or ())}."
        )
    return cells.values


def _find_codes(labels: Sequence[Any], levels: Sequence[Any]) -> Array:
    """Return each label's index in `levels`, or NaN."""
    exact = {level: code for code, level in enumerate(levels)}
    if all(label in exact for label in labels):
        return np.array([exact[label] for label in labels], dtype=float)
    normalized = {_normalize_label(level): code for level, code in exact.items()}
    codes = [exact.get(x, normalized.get(_normalize_label(x), np.nan)) for x in labels]
    return np.array(codes, dtype=float)


def _normalize_label(label: Any) -> Hashable:
    """Make 1 match "1", since a CSV reader infers each dtype from the rows that it reads."""
    number = parse_number(label)
    return label if np.isnan(number) or abs(number) > 2**53 else number
