"""Row selection for X, y and fit parameters in any supported container."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.data import (
    Outcome,
    OutputComponents,
    Table,
    is_multioutput,
    mask_complete_outputs,
    open_table,
    read_outcome,
    to_array,
)


def to_indexable(data: Any) -> Any:
    """Return frames, series and pandas arrays as they are, and anything else as an array."""
    is_native = nw.dependencies.is_into_dataframe(data) or nw.dependencies.is_into_series(data)
    if is_native or isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        return data
    return np.asarray(to_array(data))


def take_rows(data: Any, rows: Array) -> Any:
    """Return the rows at these indices, in the same container type."""
    wrapped = nw.from_native(to_indexable(data), allow_series=True, pass_through=True)
    return nw.to_native(wrapped[rows], pass_through=True)


def take_params(params: Mapping[str, Any], rows: Array, row_count: int) -> dict[str, Any]:
    """Select rows of each fit parameter that has one entry per training row."""
    selected = dict(params)
    for name, value in params.items():
        is_array = isinstance(value, list) or len(getattr(value, "shape", ())) > 0
        if is_array and len(value) == row_count and not name.endswith("_val"):
            selected[name] = take_rows(value, rows)
    return selected


def read_target(X: Any, y: Any, kind: str = "auto") -> Outcome:
    """Read y and check that it is aligned with X's rows, without validating X's columns.

    Several outputs are read as their first principal component, missing where any output is.
    """
    frame, restore = open_table(X)
    table = Table(np.empty((len(frame), 0)), (), frame, restore)
    if is_multioutput(y, kind):
        scores = OutputComponents.fit(y, table).transform(y, table)
        y, kind = np.where(mask_complete_outputs(y), scores[0], np.nan), "numeric"
    return read_outcome(y, table, kind)


def mask_observed(outcome: Outcome) -> Array:
    """Return the mask of rows whose y is observed."""
    return ~np.isnan(outcome.values[0])


def take_targets(y: Any, rows: Array) -> Any:
    """Return y at `rows`, with the dtype inferred again without its missing values."""
    selected = take_rows(y, rows)
    if isinstance(selected, np.ndarray) and selected.dtype == object:
        return to_array(selected.tolist())
    return selected.infer_objects() if isinstance(selected, pd.Series | pd.DataFrame) else selected
