"""Validate and encode the outcome y, and infer its kind."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.data.cells import Cells, build_date_error
from compatimpute.data.column import Column, format_values
from compatimpute.data.containers import open_outcome
from compatimpute.data.encoding import UnknownLabelsError, encode_cells, encode_numbers
from compatimpute.data.frame import Frame
from compatimpute.data.survival import check_event_coding, read_survival
from compatimpute.data.table import Table
from compatimpute.data.text import (
    MAX_CODE_COUNT,
    is_date_text,
    is_identifier,
    parse_labels,
    parse_text,
)

MAX_CATEGORY_COUNT = 100
_CATEGORICAL = ("binary", "ordinal", "nominal")
_KINDS = ("auto", "numeric", "count", *_CATEGORICAL, "survival")


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """An encoded y, which can write imputed values into a copy of the input.

    ``table`` contains y's columns in input order, and ``fields`` their indices in the order that
    the models use: for a survival outcome, time and then event.
    """

    table: Table
    kind: str
    fields: tuple[int, ...] = (0,)

    @cached_property
    def values(self) -> Array:
        """Floats of shape (fields, rows), with NaN for missing values and codes for categories."""
        return self.table.values.T[list(self.fields)]

    @property
    def name(self) -> Hashable:
        """y's name, or "y" if it has none; for a survival outcome, the time's."""
        return self.table.columns[self.fields[0]].name

    @property
    def levels(self) -> tuple[Hashable, ...] | None:
        """The observed categories, lowest first, or None if y is not categorical."""
        return self.table.columns[0].levels

    def check_inferred_kind(self) -> None:
        """Raise if y has two binary columns, which only `family` can declare to be survival."""
        if self.kind == "survival" and set(np.unique(self.values[~np.isnan(self.values)])) <= {
            0,
            1,
        }:
            raise ValueError(
                f"y has two columns of 0 and 1, {format_values(self.table.source.names)}. Pass one "
                "column as y, or family='cox' if they are a survival time and an event indicator."
            )

    def fill_missing(self, values: Array) -> Any:
        """Return y in its input container, imputed from a (fields, rows) matrix."""
        return self.table.fill_missing(values[np.argsort(self.fields)].T)


def read_outcome(
    y: Any, table: Table, kind: str = "auto", categories: Sequence[Any] | None = None
) -> Outcome:
    """Encode the training outcome; ``kind="auto"`` infers the kind from its values."""
    if kind not in _KINDS:
        raise ValueError(
            f"The kind of outcome must be one of {format_values(_KINDS, 7)}, not {kind!r}."
        )
    source, restore = _open_validated(y, table, kind)
    is_pair = len(source.names) == 2
    outcome_kind, levels = _resolve_kind_and_levels(
        source, "survival" if is_pair else kind, categories
    )
    outcome = _encode_outcome(source, restore, outcome_kind, levels)
    if kind == "auto":
        outcome.check_inferred_kind()
    _check_not_constant(outcome)
    check_not_in_predictors(source, table)
    return outcome


def read_outcome_like(
    y: Any, table: Table, kind: str, levels: Sequence[Hashable] | None
) -> Outcome:
    """Encode the outcome of new rows as the training outcome was. All of it may be missing."""
    return _encode_outcome(
        *_open_validated(y, table, kind), kind, None if levels is None else tuple(levels)
    )


def _open_validated(y: Any, table: Table, kind: str) -> tuple[Frame, Any]:
    if y is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None. Pass the outcome "
            "of your analysis as y."
        )
    source, restore = open_outcome(y)
    check_alignment(source, table)
    widths = {"auto": (1, 2), "survival": (2,)}.get(kind, (1,))
    if len(source.names) not in widths:
        raise ValueError(
            f"y has {len(source.names)} column(s), which is invalid for kind={kind!r}. A "
            "survival y has two columns, time and then event; any other y should be a 1d array."
        )
    return source, restore


def check_alignment(source: Frame, table: Table) -> None:
    """Raise unless y's rows pair with X's by position."""
    if len(source) != len(table.values):
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {len(table.values)} rows and y "
            f"has {len(source)}."
        )
    _check_index_alignment(table.source.index, source.index)


def _encode_outcome(
    source: Frame, restore: Any, kind: str, levels: tuple[Any, ...] | None
) -> Outcome:
    columns = tuple(Column(name, levels, kind == "ordinal") for name in source.names)
    if kind == "survival":
        values, fields = read_survival(source)
        return Outcome(Table(values, columns, source, restore), kind, fields)
    values = encode_cells(source.read_cells(0), columns[0])
    if kind == "count":
        check_counts(values[~np.isnan(values)])
    return Outcome(Table(values[:, np.newaxis], columns, source, restore), kind)


def _resolve_kind_and_levels(
    source: Frame, kind: str, categories: Sequence[Any] | None
) -> tuple[str, tuple[Any, ...] | None]:
    """Return y's kind and its levels."""
    if kind not in ("auto", *_CATEGORICAL):
        if categories is not None:
            raise ValueError(f"`categories=` is for a categorical y, but this one is {kind}.")
        return kind, None
    cells, name = source.read_cells(0), source.names[0]
    if categories is None:
        cells = read_label_cells(cells, name)
    else:
        cells = _apply_categories(cells, name, categories)
    kind = _infer_kind(cells) if kind == "auto" else kind
    return kind, None if kind == "numeric" else _get_levels(cells.to_categorical(), kind)


def read_label_cells(cells: Cells, name: Hashable) -> Cells:
    """Return a column of y as finite numbers or as sorted labels; raise if it is neither."""
    if is_date_text(cells):
        raise build_date_error(name)
    cells = parse_text(cells, name)
    if cells.labels is None:
        encode_numbers(cells, name)
    elif is_identifier(cells):
        raise ValueError(
            f"y={name!r} looks like an identifier or free text: it has {len(cells.labels)} "
            "distinct labels. Convert it to numbers or to fewer categories."
        )
    return cells


def _apply_categories(cells: Cells, name: Hashable, categories: Sequence[Any]) -> Cells:
    if isinstance(categories, str | set | frozenset) or not np.iterable(categories):
        raise ValueError(f"`categories=` must list y's labels, lowest first, not {categories!r}.")
    levels = tuple(x.item() if isinstance(x, np.generic) else x for x in categories)
    if len(set(levels)) < len(levels):
        raise ValueError(f"`categories=` repeats a label: {format_values(levels, 12)}.")
    try:
        cells = Cells(
            encode_cells(cells, Column(name, levels)), levels, declared=True, ordered=True
        )
    except UnknownLabelsError as error:
        raise ValueError(
            f"y contains {format_values(error.labels)}, which `categories=` does not list: it has "
            f"{format_values(levels, 12)}."
        ) from None
    return cells.select_labels(np.flatnonzero(cells.count_labels()))


def _infer_kind(cells: Cells) -> str:
    if cells.labels is not None:
        return "binary" if len(cells.labels) == 2 else "ordinal" if cells.ordered else "nominal"
    distinct = np.unique(cells.values[~np.isnan(cells.values)])
    if len(distinct) == 2:
        return "binary"
    are_codes = len(distinct) <= MAX_CODE_COUNT and (distinct == np.rint(distinct)).all()
    return "nominal" if are_codes else "numeric"


def _get_levels(cells: Cells, kind: str) -> tuple[Any, ...]:
    labels = cells.labels or ()
    if kind == "binary" and len(labels) > 2:
        raise ValueError(
            f"A binary y has two values, but this has {len(labels)}: {format_values(labels)}."
        )
    if len(labels) > MAX_CATEGORY_COUNT:
        raise ValueError(
            f"y has {len(labels)} distinct values, and the limit is {MAX_CATEGORY_COUNT} "
            "categories. "
            "Group them, or model y as continuous."
        )
    if kind != "ordinal" or cells.ordered:
        return labels
    numbers = parse_labels(cells)
    if not np.isnan(numbers).any():
        return tuple(labels[k] for k in np.argsort(numbers))
    if len(labels) > 2:
        raise ValueError(
            f"y's labels have no order: {format_values(labels, 12)}. Pass `categories=` with the "
            "labels "
            "from lowest to highest, or make y an ordered categorical."
        )
    return labels


def check_counts(observed: Array) -> None:
    """Raise unless all values are non-negative integers."""
    invalid = observed[(observed < 0) | (observed != np.rint(observed))]
    if invalid.size:
        raise ValueError(
            "A count y must contain non-negative integers, but it has "
            f"{format_values(np.unique(invalid).tolist())}."
        )


def _check_not_constant(outcome: Outcome) -> None:
    last = outcome.values[-1]
    observed = last[~np.isnan(last)]
    if not observed.size:
        raise ValueError("y has no observed value.")
    if outcome.kind == "survival":
        if not observed.any():
            raise ValueError(f"y has no events: all {observed.size} sample(s) are censored.")
        check_event_coding(observed)
    elif observed.min() == observed.max():
        constant = (
            observed[0].item() if outcome.levels is None else outcome.levels[int(observed[0])]
        )
        raise ValueError(
            f"y has only 1 class or value, {constant!r}, in {observed.size} sample(s). A model "
            "needs "
            "rows with at least two, whatever `categories=` lists."
        )


def _check_index_alignment(rows: Any, y_rows: Any) -> None:
    if rows is None or y_rows is None or rows.nlevels != y_rows.nlevels or rows.equals(y_rows):
        return
    is_same_order = rows.astype(object).equals(y_rows.astype(object))
    if not is_same_order and rows.isin(y_rows).all() and y_rows.isin(rows).all():
        raise ValueError(
            "y's index contains the same labels as X's in another order, and rows are paired by "
            "position. Pass `y.loc[X.index]` to pair them by label, or `y.to_numpy()` to keep "
            "this order."
        )


def check_not_in_predictors(source: Frame, table: Table) -> None:
    """Raise if a column of X has the name and the values of a column of y."""
    for j, column in enumerate(table.columns):
        if column.name in source.names and not (column.is_passthrough or column.time):
            cells = source.read_cells(source.names.index(column.name))
            if column.levels is None and np.isnan(parse_labels(cells)).any():
                continue
            if np.array_equal(
                encode_cells(cells, column, "missing"), table.values[:, j], equal_nan=True
            ):
                raise ValueError(
                    f"Column {column.name!r} of X is the outcome itself. Drop it from X, and "
                    "pass it only as y."
                )
