"""Read and write the long table of docs/storage.md: the data and each imputation, stacked."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from compatimpute._typing import Array
from compatimpute.data.cells import Cells
from compatimpute.data.column import Column, format_values, get_column_index
from compatimpute.data.containers import open_table
from compatimpute.data.encoding import encode_cells, encode_numbers
from compatimpute.data.frame import NamedFrame
from compatimpute.data.json_values import is_json_scalar
from compatimpute.data.outcome import Outcome, read_outcome, read_outcome_like
from compatimpute.data.pandas_frame import PandasFrame
from compatimpute.data.reading import is_unnamed, read_table, read_table_like
from compatimpute.data.table import Table
from compatimpute.data.text import is_date_text, is_identifier, parse_labels, parse_number

IMPUTATION, ROW = ".imp", ".id"


def write_long(parts: Sequence[tuple[Table, list[Any]]]) -> Any:
    """Stack X, and y if there is one; each is given as its table and its completed containers."""
    first, completed = parts[0]
    library = type(first.source) if isinstance(first.source, NamedFrame) else PandasFrame
    stacks = []
    for table, blocks in parts:
        if table is not first and _needs_declared_levels(table):
            frames = [_declare_levels(x, table, library) for x in [table.source.data, *blocks]]
        else:
            frames = [_convert_block(block, library) for block in [table.source.data, *blocks]]
        stacks.append([frames[0].mask_cells(np.isnan(table.values)), *(x.data for x in frames[1:])])
    columns = [column for table, _ in parts for column in table.columns]
    names = deduplicate_names([column.name for column in columns])
    long = library.stack_blocks(build_keys(len(completed), len(first.values)), stacks, names)
    if library is PandasFrame:
        _record_categories(long, dict(zip(names, columns, strict=True)))
    return long


def build_keys(imputation_count: int, row_count: int) -> dict[str, Array]:
    """Return the columns ``.imp`` and ``.id``."""
    imputation, row = np.divmod(np.arange((imputation_count + 1) * row_count), row_count)
    return {IMPUTATION: imputation, ROW: row + 1}


def _needs_declared_levels(y: Table) -> bool:
    """Whether the order of y's levels came from `categories=`, so that its dtype lacks it."""
    levels, cells = y.columns[0].levels, y.source.read_cells(0)
    if levels is None:
        return False
    if y.columns[0].ordered and len(levels) > 2 and cells.labels and not cells.ordered:
        return True
    if cells.declared:
        return levels != cells.labels
    return list(levels) != sorted(levels, key=str if cells.labels else parse_number)


def _declare_levels(block: Any, y: Table, library: type[NamedFrame]) -> NamedFrame:
    """Convert one block of y to a categorical column with y's levels."""
    column = y.columns[0]
    codes = encode_cells(open_table(block)[0].read_cells(0), column)
    return library.from_cells({0: Cells(codes, column.levels, True, column.ordered)})


def _record_categories(long: pd.DataFrame, columns: dict[Hashable, Column]) -> None:
    """Record levels in ``attrs``, since Parquet reads a categorical of numbers back as numbers."""
    long.attrs["categories"] = {
        str(name): {"levels": list(column.levels), "ordered": column.ordered}
        for name, column in columns.items()
        if column.levels
        and all(map(is_json_scalar, column.levels))
        and not is_numeric_dtype(long[name])
        and (long[name].dtype != object or all(isinstance(x, str) for x in column.levels))
    }


def _restore_categories(long: pd.DataFrame) -> pd.DataFrame:
    """Apply the record of `_record_categories` to each column that has lost its dtype."""
    long = long.copy(deep=False)
    for name, entry in long.attrs.get("categories", {}).items():
        if name not in long or any(isinstance(level, str) for level in entry["levels"]):
            continue
        codes = pd.Index(entry["levels"], dtype=object).get_indexer(long[name].astype(object))
        if long[name].dtype != "category" and ((codes < 0) == long[name].isna()).all():
            long[name] = pd.Categorical.from_codes(codes, entry["levels"], entry["ordered"])
    return long


def read_long(long: Any, outcome: Any) -> tuple[Table, Outcome | None, Array, Array | None]:
    """Split a long table into the incomplete X and y, and their imputed values."""
    source, _ = open_table(_restore_categories(long) if isinstance(long, pd.DataFrame) else long)
    if not isinstance(source, NamedFrame) or not {IMPUTATION, ROW} <= set(source.names):
        raise ValueError(
            f"A long table is a data frame with the columns {IMPUTATION!r} and {ROW!r}, as "
            '`to_long()` and R\'s `mice::complete(imp, "long", include = TRUE)` make it.'
        )
    rows = find_block_rows(source)
    x_columns, y_columns = _split_columns(source, outcome)
    stacked = _read_blocks(source, rows, x_columns)
    table = read_table_like(source.take(rows[0], x_columns), stacked.columns)
    imputed = np.hstack(_extract_columns(stacked, len(rows)))
    if not y_columns:
        return table, None, imputed, None
    kind = "survival" if len(y_columns) == 2 else "auto"
    stacked_y = read_outcome(_take_outcome(source, rows.ravel(), y_columns), stacked, kind)
    y = _take_outcome(source, rows[0], y_columns)
    incomplete_y = read_outcome_like(y, table, stacked_y.kind, stacked_y.levels)
    imputed_y = _extract_columns(stacked_y.table, len(rows))
    return (
        table,
        incomplete_y,
        imputed,
        np.stack([imputed_y[k] for k in incomplete_y.fields], axis=1),
    )


def _read_blocks(source: NamedFrame, rows: Array, indices: list[int]) -> Table:
    """Encode all blocks at once: imputations of new rows may contain unobserved levels."""
    blocks = source.take(rows.ravel(), indices)
    names = [source.names[j] for j in indices]
    stacked = read_table(blocks, modelled=names)
    columns = list(stacked.columns)
    # Stacking repeats each label, so passthrough text is detected in one imputation.
    last_block, _ = open_table(source.take(rows[-1], indices))
    for j, column in enumerate(columns):
        cells = last_block.read_cells(j)
        if column.levels and (is_identifier(cells) or is_date_text(cells)):
            is_missing = np.isnan(stacked.values[:, j])
            is_unique = len(column.levels) == rows.shape[1] and not is_missing.any()
            if is_unique or np.isnan(cells.values).any():
                columns[j] = Column(column.name, constant=0.0)
    return stacked if tuple(columns) == stacked.columns else read_table_like(blocks, columns)


def _convert_block(block: Any, library: type[NamedFrame]) -> NamedFrame:
    """Convert a container to the long table's library."""
    frame, _ = open_table(block)
    if isinstance(frame, library):
        return frame
    if library is PandasFrame and isinstance(block, np.ndarray):
        return PandasFrame(
            pd.DataFrame(block, dtype=block.dtype if block.dtype == object else None)
        )
    return library.from_cells({j: frame.read_cells(j) for j in range(len(frame.names))})


def deduplicate_names(names: Sequence[Hashable]) -> list[Hashable]:
    """Append underscores to each name that an earlier column already uses."""
    used, result = {IMPUTATION, ROW}, []
    reserved = set(map(str, names))
    for name in names:
        candidate = name
        while str(candidate) in used or (candidate != name and candidate in reserved):
            candidate = f"{candidate}_"
        used.add(str(candidate))
        result.append(candidate)
    return result


def find_block_rows(source: NamedFrame) -> Array:
    """Return the row indices of each block: shape (1 + m, rows), sorted by ``.id``."""
    block = encode_numbers(source.read_cells(source.names.index(IMPUTATION)), IMPUTATION)
    ids = source.read_cells(source.names.index(ROW))
    if np.isnan(block).any() or np.isnan(ids.values).any():
        raise ValueError(f"The columns {IMPUTATION!r} and {ROW!r} must have no missing values.")
    numbers, sizes = np.unique(block, return_counts=True)
    if len(numbers) < 2 or numbers[0] != 0:
        raise ValueError(
            f"A long table needs the incomplete data, with {IMPUTATION} = 0, and at least one "
            "imputation after it. In R, pass `include = TRUE` to `mice::complete`."
        )
    if (is_unexpected := numbers != np.arange(len(numbers))).any():
        raise ValueError(
            f"The long table has no block with {IMPUTATION} = {is_unexpected.argmax()}: the blocks "
            "must be numbered 0, 1, 2, ... To use a subset, read all of them and slice the result."
        )
    if (sizes != sizes[0]).any():
        k = np.argmax(sizes != sizes[0])
        raise ValueError(
            f"Imputation {numbers[k]:g} has {sizes[k]} rows, but the data has {sizes[0]}."
        )
    keys = ids.values
    if ids.labels is not None and not np.isnan(parsed := parse_labels(ids)).any():
        keys = ids.recode(parsed)
    rows = np.lexsort((keys, block)).reshape(len(numbers), -1)
    if (keys[rows] != keys[rows[0]]).any() or (np.diff(keys[rows[0]]) == 0).any():
        raise ValueError(f"Every imputation must contain each {ROW!r} of the incomplete data once.")
    return rows


def _split_columns(source: NamedFrame, outcome: Any) -> tuple[list[int], list[int]]:
    """Return the indices of X's columns and of y's."""
    is_sequence = isinstance(outcome, list | tuple) and outcome not in source.names
    requested = [] if outcome is None else list(outcome) if is_sequence else [outcome]
    columns = [Column(name) for name in source.names]
    y_columns = [get_column_index(columns, name) for name in requested]
    excluded = {*y_columns, source.names.index(IMPUTATION), source.names.index(ROW)}
    if len(excluded) < len(requested) + 2:
        raise ValueError(
            f"`outcome=` must name distinct data columns, not {format_values(requested)}."
        )
    if is_unnamed(source.names[0]):  # Row names, which R and pandas both write by default.
        excluded.add(0)
    return [j for j in range(len(columns)) if j not in excluded], y_columns


def _take_outcome(source: NamedFrame, rows: Array, indices: list[int]) -> Any:
    y = source.take(rows, indices)
    return y[y.columns[0]] if len(indices) == 1 else y


def _extract_columns(stacked: Table, block_count: int) -> list[Array]:
    return [
        extract_imputed_values(values.reshape(block_count, -1), column.name)
        for column, values in zip(stacked.columns, stacked.values.T, strict=True)
    ]


def extract_imputed_values(blocks: Array, name: Hashable) -> Array:
    """Validate a column's (1 + m, rows) blocks, and return its (m, missing rows) imputed values."""
    original, completed = blocks[:1], blocks[1:]
    is_missing = np.isnan(original[0])
    if np.isnan(completed).any():
        raise ValueError(
            f"Column {name!r} has missing values in an imputation. If a label such as "
            '"None" or "NA" was read as missing, pass `keep_default_na=False, na_values=[""]` '
            "to `read_csv`."
        )
    # Text writers may drop the last digits, but keep at least single precision.
    if not np.allclose(completed[:, ~is_missing], original[:, ~is_missing], rtol=1e-7, atol=0):
        raise ValueError(
            f"The observed values of column {name!r} differ between the incomplete data and an "
            "imputation."
        )
    return completed[:, is_missing]
