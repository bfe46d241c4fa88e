"""Recognise a multi-output y, and summarise its outputs by principal components."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from compatimpute._typing import Array
from compatimpute.data.cells import Cells
from compatimpute.data.column import Column
from compatimpute.data.containers import open_outcome
from compatimpute.data.encoding import encode_cells, encode_numbers
from compatimpute.data.frame import Frame
from compatimpute.data.outcome import check_alignment, check_not_in_predictors, read_label_cells
from compatimpute.data.table import Table
from compatimpute.data.text import list_distinct_numbers, parse_labels

MAX_COMPONENT_COUNT = 10
_MAX_STATUS_COUNT = 4  # censored, and three competing causes
_MIN_RELATIVE_VARIANCE = 1e-10


def is_multioutput(y: Any, kind: str) -> bool:
    """Whether y has several outputs, given the outcome kind that the family requires.

    With kind "auto", two columns that could be a time and a status are not outputs: they are
    either a valid survival outcome or an error.
    """
    if y is None or kind not in ("auto", "numeric"):
        return False
    source, _ = open_outcome(y)
    if len(source.names) != 2 or kind == "numeric":
        return len(source.names) > 1
    first, second = source.read_cells(0), source.read_cells(1)
    return not (_is_time_and_status(first, second) or _is_time_and_status(second, first))


def mask_complete_outputs(y: Any) -> Array:
    """Return the mask of rows in which every output is observed."""
    source, _ = open_outcome(y)
    outputs: Array = np.array([source.read_cells(j).values for j in range(len(source.names))])
    return ~np.isnan(outputs).any(axis=0)


@dataclass(frozen=True, eq=False)
class OutputComponents:
    """The leading principal components of the standardised, dummy-coded outputs."""

    columns: tuple[Column, ...]
    mean: Array
    loadings: Array  # (components, dummy-coded outputs)

    @classmethod
    def fit(cls, y: Any, table: Table) -> Self:
        source = _open_aligned(y, table)
        check_not_in_predictors(source, table)
        columns = tuple(
            Column(name, read_label_cells(source.read_cells(j), name).labels)
            for j, name in enumerate(source.names)
        )
        matrix = _encode_outputs(source, columns)
        observed = np.ma.masked_invalid(matrix)
        mean, std = observed.mean(axis=0).filled(0), observed.std(axis=0).filled(0)
        is_varying = observed.ptp(axis=0).filled(0) > 0
        if not is_varying.any():
            raise ValueError(f"Each of y's {len(columns)} columns is constant or empty.")
        scale = np.where(is_varying, std, np.inf)
        standardized = np.nan_to_num((matrix - mean) / scale)
        _, singular_values, axes = np.linalg.svd(standardized, full_matrices=False)
        rank = np.sum(singular_values**2 > _MIN_RELATIVE_VARIANCE * singular_values[0] ** 2)
        return cls(columns, mean, axes[: min(rank, MAX_COMPONENT_COUNT)] / scale)

    def transform(self, y: Any, table: Table) -> Array:
        """Return (components, rows) scores: NaN where y is None or a row has no output."""
        if y is None:
            return np.full((len(self.loadings), len(table.values)), np.nan)
        source = _open_aligned(y, table)
        if len(source.names) != len(self.columns):
            raise ValueError(f"y has {len(source.names)} column(s); fit saw {len(self.columns)}.")
        matrix = _encode_outputs(source, self.columns)
        scores = self.loadings @ np.nan_to_num(matrix - self.mean).T
        return np.where(np.isnan(matrix).all(axis=1), np.nan, scores)


def _is_time_and_status(time: Cells, status: Cells) -> bool:
    if time.labels is not None and (time.declared or np.isnan(parse_labels(time)).any()):
        return False
    times, numbers = list_distinct_numbers(time), list_distinct_numbers(status)
    if np.isin(times, (0, 1)).all():
        return False
    if np.isin(numbers, (0, 1)).all():
        return True
    # Codes of competing risks include 0; a status coded otherwise has two values, or labels.
    is_status = len(numbers) == 2 or 0 in numbers or np.isnan(numbers).any()
    return bool(is_status) and len(numbers) <= _MAX_STATUS_COUNT < len(times)


def _open_aligned(y: Any, table: Table) -> Frame:
    source, _ = open_outcome(y)
    check_alignment(source, table)
    return source


def _encode_outputs(source: Frame, columns: tuple[Column, ...]) -> Array:
    blocks = []
    for j, column in enumerate(columns):
        cells = source.read_cells(j)
        if column.levels is None:
            blocks.append(encode_numbers(cells, column.name)[:, None])
            continue
        codes, level_count = encode_cells(cells, column)[:, None], len(column.levels)
        indicators = codes == np.arange(level_count == 2, level_count)
        blocks.append(np.where(np.isnan(codes), np.nan, indicators))
    return np.hstack(blocks)
