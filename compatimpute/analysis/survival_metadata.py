"""Read and validate a survival model's entry times, strata and event codes."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.data import Table
from compatimpute.data.column import format_values

TIME_DIGITS = 12


def round_times(times: Array) -> Array:
    """Round to `TIME_DIGITS` significant digits, so that 70 + 1/12 and 69 + 13/12 are tied."""
    magnitude = np.floor(np.log10(np.fmax(times, 1e-200)))
    scale = 10.0 ** (TIME_DIGITS - 1 - magnitude)
    return np.rint(times * scale) / scale


def read_complete_column(table: Table, j: int, role: str, is_numeric: bool = True) -> Array:
    """Return a metadata column after checking that it is complete; `role` names it in errors."""
    column, values = table.columns[j], table.values[:, j]
    if is_numeric and column.levels is not None:
        raise ValueError(f"The {role} {column.name!r} must hold numbers, not categories.")
    if missing_count := np.isnan(values).sum():
        raise ValueError(
            f"The {role} {column.name!r} must be complete; it has {missing_count} NaN(s)."
        )
    return values


def read_entry_times(table: Table, j: int, exit_times: Array) -> Array:
    """Return column j after checking that ``0 <= entry < exit`` in every row."""
    name, entry = table.columns[j].name, read_complete_column(table, j, "entry time")
    if (entry < 0).any():
        raise ValueError(f"entry={name!r} cannot be negative; it has {entry.min():g}.")
    entry = round_times(entry)
    if (rows := np.flatnonzero(entry >= exit_times)).size:
        raise ValueError(
            f"entry={name!r} must be less than y's time, but is not in {len(rows):,} row(s), at "
            f"indices {format_values(rows.tolist())}. Measure both from one origin, such as age "
            "at entry and age at exit, and drop rows without follow-up."
        )
    return entry


def read_strata(table: Table, indices: Sequence[int]) -> Array | None:
    """Return a code for each row's combination of values in these columns; None without any.

    The codes are hashes, so that new rows get the training rows' codes. They fit a float exactly.
    """
    if not indices:
        return None
    # Adding zero maps -0.0 to 0.0.
    columns = [read_complete_column(table, j, "strata() column", False) + 0.0 for j in indices]
    hashes = pd.util.hash_pandas_object(pd.DataFrame(np.transpose(columns)), index=False)
    return (hashes.to_numpy() >> 11).astype(np.int64)


def subtract_stratum_references(matrix: Array, strata: Array | None) -> Array:
    """Subtract each stratum's first row from a (terms, rows) design, except in a constant term.

    A term that the strata's baseline hazards absorb becomes exactly zero.
    """
    if strata is None:
        return matrix
    _, first, inverse = np.unique(strata, return_index=True, return_inverse=True)
    return np.where(np.ptp(matrix, axis=1)[:, None] > 0, matrix - matrix[:, first[inverse]], matrix)


def list_causes(events: Array) -> list[int]:
    """Return the observed event codes other than 0, in increasing order."""
    return np.unique(events[events > 0]).astype(int).tolist()


def check_cause(cause: object, events: Array) -> None:
    """Raise unless `cause` is an observed event code."""
    if not isinstance(cause, Integral) or cause not in list_causes(events):
        raise ValueError(f"cause={cause!r} is not one of y's event codes, {list_causes(events)}.")
