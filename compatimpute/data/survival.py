"""Validate and encode the time and event columns of a survival outcome."""

import numpy as np

from compatimpute._typing import Array
from compatimpute.data.cells import Cells
from compatimpute.data.column import format_values
from compatimpute.data.encoding import encode_numbers
from compatimpute.data.frame import Frame
from compatimpute.data.text import MAX_CODE_COUNT, list_distinct_numbers, parse_labels

_EVENT_HINT = (
    "Pass False or 0 for a censored row and True or 1 for an event, for example `status == 2`; "
    f"or, for competing risks, 0 and a code from 1 to {MAX_CODE_COUNT - 1} for each cause. "
    "If the columns are two outputs, pass family='gaussian'."
)


def read_survival(source: Frame) -> tuple[Array, tuple[int, int]]:
    """Return the two columns as numbers, and the indices of the time and the event."""
    cells = [source.read_cells(0), source.read_cells(1)]
    time, event = (1, 0) if _score_as_event(cells[0]) > _score_as_event(cells[1]) else (0, 1)
    distinct = cells[event].to_categorical()
    if not np.isin(parse_labels(distinct), range(MAX_CODE_COUNT)).all():
        raise ValueError(
            "A y with two columns is a survival outcome, time and event, but the event column "
            f"{source.names[event]!r} contains {format_values(distinct.labels or ())}. "
            f"{_EVENT_HINT}"
        )
    values = np.array([encode_numbers(*pair) for pair in zip(cells, source.names, strict=True)])
    _check_times(values[time], values[event], source.names[time])
    return values.T, (time, event)


def check_event_coding(codes: Array) -> None:
    """Raise if the observed training codes are 1 and 2, which R reads as censored and event."""
    if np.unique(codes).tolist() == [1, 2]:
        raise ValueError(
            "y's event column contains only 1 and 2, which is ambiguous. If 1 means censored, pass "
            "`status == 2`. If they are two causes and no row is censored, code them as 2 and 3."
        )


def _score_as_event(cells: Cells) -> int:
    """Score a column as the event: 4 if boolean, 3 if 0/1, 2 if all ones, 1 if codes, else 0."""
    numbers = list_distinct_numbers(cells)
    if len(numbers) and np.isin(numbers, (0, 1)).all():
        return 4 if cells.declared else 3 if 0 in numbers else 2
    return int(0 in numbers and np.isin(numbers, range(MAX_CODE_COUNT)).all())


def _check_times(time: Array, event: Array, name: object) -> None:
    if (partial := np.flatnonzero(np.isnan(time) != np.isnan(event))).size:
        raise ValueError(
            f"y has a time without an event status, or the reverse, in rows "
            f"{format_values(partial.tolist())}. Complete these rows, or make both fields missing."
        )
    if (time < 0).any():
        raise ValueError(
            f"Survival times cannot be negative, but {name!r} has "
            f"{format_values(np.unique(time[time < 0]).tolist())}. Correct or drop those rows, "
            "or pass family='gaussian' if y's columns are two outputs."
        )
