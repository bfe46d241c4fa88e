"""Validate the predictors X, decide which columns are modelled, and encode them as a `Table`."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.data.cells import Cells
from compatimpute.data.column import Column, format_values
from compatimpute.data.containers import open_table
from compatimpute.data.encoding import (
    add_unknown_levels,
    encode_cells,
    encode_numbers,
    mask_markers,
)
from compatimpute.data.frame import Frame
from compatimpute.data.table import Table
from compatimpute.data.text import is_date_text, is_identifier, parse_date_text, parse_text

_UNNAMED = re.compile(r"(Unnamed: \d+)?")
_MIN_SUMMAND_COUNT = 10


def read_table(
    X: Any,
    missing_values: Any = np.nan,
    keep_empty: bool = False,
    modelled: Collection[Hashable] = (),
) -> Table:
    """Encode training rows, rejecting malformed columns.

    Identifiers, free text and complete dates are passed through, unless named in `modelled`.
    A column with no observed value is an error, unless `keep_empty` is true.
    """
    source, restore = open_table(X)
    _check_shape(source)
    values = np.empty((len(source), len(source.names)), order="F")
    columns = []
    for j, name in enumerate(source.names):
        cells = mask_markers(source.read_cells(j), missing_values)
        if not np.isnan(cells.values).all():
            column, values[:, j] = _read_column(cells, name, name in modelled)
        elif keep_empty:
            column, values[:, j] = _read_empty_column(cells, name)
        else:
            raise ValueError(
                f"Column {name!r} has no observed value.{explain_empty(name)} Drop it."
            )
        columns.append(column)
    _check_delimiter(columns)
    return Table(values, tuple(columns), source, restore)


def read_table_like(
    X: Any,
    columns: Sequence[Column],
    handle_unknown: str = "error",
    missing_values: Any = np.nan,
    cluster_column: int | None = None,
) -> Table:
    """Encode new rows as ``columns`` were, pairing columns by index and levels by label.

    An unknown label is an "error", a "missing" value, or with "ignore" an additional level. In
    the grouping column, at index `cluster_column`, it is always an additional level.
    """
    if handle_unknown not in ("ignore", "error", "missing"):
        raise ValueError(
            f"handle_unknown must be 'ignore', 'error' or 'missing'; got {handle_unknown!r}."
        )
    source, restore = open_table(X)
    _check_shape(source)
    if len(source.names) != len(columns):
        raise ValueError(
            f"X has {len(source.names)} features, but compatimpute is expecting {len(columns)} "
            "features as input."
        )
    _check_order(source.names, tuple(column.name for column in columns))
    values = np.empty((len(source), len(columns)), order="F")
    new_columns = []
    for j, column in enumerate(columns):
        cells = mask_markers(source.read_cells(j), missing_values)
        if column.is_empty:
            column, values[:, j] = _read_empty_column(cells, column.name)
        else:
            if handle_unknown == "ignore" or j == cluster_column:
                column = add_unknown_levels(column, cells)
            if column.time and cells.time:  # Imputed times take the type of the new column.
                column = replace(
                    column, time=replace(cells.time, resolution=column.time.resolution)
                )
            values[:, j] = encode_cells(cells, column, handle_unknown)
        new_columns.append(column)
    return Table(values, tuple(new_columns), source, restore)


def is_unnamed(name: Hashable) -> bool:
    """Whether a CSV reader generated this name for a column with no header."""
    return bool(_UNNAMED.fullmatch(str(name)))


def explain_empty(name: Hashable) -> str:
    """Return a sentence with the likely cause of an empty column, or an empty string."""
    return " It may come from a separator at the end of each line." if is_unnamed(name) else ""


def _read_column(cells: Cells, name: Hashable, is_modelled: bool) -> tuple[Column, Array]:
    is_date = is_date_text(cells)
    cells = parse_date_text(cells, name) if is_date else parse_text(cells, name)
    if cells.time:
        column = Column(name, time=cells.time)
        if not is_modelled and not np.isnan(cells.values).any():
            column = replace(column, constant=float(np.median(cells.values)))
    elif (is_date or is_identifier(cells)) and not is_modelled:
        column = Column(name, constant=0.0)
    elif cells.labels is not None:
        return Column(name, cells.labels, cells.ordered), cells.values
    else:
        _check_numbers(values := encode_numbers(cells, name), name)
        return Column(name), values
    return column, encode_cells(cells, column)


def _read_empty_column(cells: Cells, name: Hashable) -> tuple[Column, Array]:
    """Encode a column that was empty in training, so that 0 encodes its placeholder."""
    column = Column(name, time=cells.time, is_empty=True)
    if cells.labels is not None:
        column = add_unknown_levels(replace(column, levels=(cells.placeholder,)), cells)
    return column, encode_cells(cells, column)


def _check_shape(source: Frame) -> None:
    shape = (len(source), len(source.names))
    if not all(shape):
        absent = "rows: 0 sample(s)" if shape[1] else "columns: 0 feature(s)"
        raise ValueError(f"X has no {absent} (shape={shape}) while a minimum of 1 is required.")
    if duplicates := [name for name, n in Counter(source.names).items() if n > 1]:
        raise ValueError(
            f"X has duplicate column names: {format_values(duplicates)}. Rename or drop them."
        )


def _check_delimiter(columns: Sequence[Column]) -> None:
    """Raise if the only column's name is a header line that a CSV reader did not split."""
    name = str(columns[0].name)
    # A comma is common in a name, so it counts only if the values are unsplit lines too.
    delimiter = re.search(r"[;\t|,]" if columns[0].is_passthrough else r"[;\t|]", name)
    if len(columns) == 1 and delimiter:
        raise ValueError(
            f"X has one column, named {name!r}, so its file was read with the wrong delimiter. "
            f"Pass `sep={delimiter[0]!r}` to `read_csv`, or rename the column."
        )


def _check_order(names: tuple[Hashable, ...], expected: tuple[Hashable, ...]) -> None:
    if names != expected and set(names) == set(expected):
        raise ValueError(
            "Feature names must be in the same order as they were in fit: "
            f"{format_values(expected)}."
        )


def _check_numbers(values: Array, name: Hashable) -> None:
    if is_unnamed(name) and _is_row_numbering(values):
        raise ValueError(
            f"Column {name!r} looks like row numbers that were saved with the table. Drop it, or "
            "pass `index_col=0` to `read_csv`."
        )
    if _has_total_row(values):
        raise ValueError(
            f"The last value of column {name!r} is the sum of the others, so that row looks like "
            "a spreadsheet's totals. Drop it from X and y; if it is data, move it further up."
        )


@np.errstate(all="ignore")  # a sum that overflows matches nothing
def _has_total_row(values: Array) -> bool:
    """Whether the last value is the sum of enough non-negative values to rule out chance."""
    if not abs(np.nansum(values[:-1]) - values[-1]) <= 1e-7 * abs(values[-1]):
        return False
    return bool(np.count_nonzero(values > 0) > _MIN_SUMMAND_COUNT and not (values < 0).any())


def _is_row_numbering(values: Array) -> bool:
    return bool((values == np.rint(values)).all()) and len(np.unique(values)) == len(values)
