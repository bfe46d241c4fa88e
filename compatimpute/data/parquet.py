"""Read and write the Parquet format of docs/storage.md: the long table with JSON metadata."""

import json
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from compatimpute._typing import Array
from compatimpute.data.column import Column
from compatimpute.data.completions import Completions
from compatimpute.data.containers import Container
from compatimpute.data.json_values import decode_value, encode_value
from compatimpute.data.long import (
    IMPUTATION,
    ROW,
    build_keys,
    deduplicate_names,
    extract_imputed_values,
    find_block_rows,
)
from compatimpute.data.outcome import Outcome
from compatimpute.data.pandas_frame import PandasFrame
from compatimpute.data.schema import Schema, build_frame, describe_frame
from compatimpute.data.table import Table
from compatimpute.data.times import TimeFormat

FORMAT_VERSION = 1
_METADATA_KEY = b"compatimpute"
_SCALAR_TYPES = {"float": float, "int": int, "bool": bool}


def write_parquet(completions: Completions, path: Any, metadata: dict[str, Any]) -> None:
    """Write the completions, and the caller's JSON `metadata`, to a path or a binary file."""
    table, outcome = completions.table, completions.outcome
    parts = {"X": (table, [completions.get_imputed_column(j) for j in range(len(table.columns))])}
    metadata = {"version": FORMAT_VERSION, "imputation_count": len(completions), **metadata}
    if outcome is not None:
        imputed = completions.imputed_outcomes
        if imputed is None:
            imputed = np.empty((len(completions), len(outcome.fields), 0))
        parts["y"] = outcome.table, [imputed[:, k] for k in np.argsort(outcome.fields)]
        metadata["outcome"] = {"kind": outcome.kind, "fields": outcome.fields}
    arrays: list[Any] = []
    names: list[Any] = []
    for key, (part, imputed_columns) in parts.items():
        columns = [_write_column(part, j, imputed) for j, imputed in enumerate(imputed_columns)]
        arrays += [array for array, _ in columns]
        names += part.source.names
        metadata[key] = {
            "container": {name: encode_value(x) for name, x in asdict(part.restore).items()},
            "frame": describe_frame(part.source),
            "columns": [schema for _, schema in columns],
            "source_names": encode_value(list(part.source.names)),
        }
    keys = build_keys(len(completions), len(table.values))
    long = pa.table(keys | dict(zip(map(str, deduplicate_names(names)), arrays, strict=True)))
    serialized = json.dumps(metadata, allow_nan=False)
    with pq.ParquetWriter(path, long.schema, write_page_checksum=True) as writer:
        writer.write_table(long)
        writer.add_key_value_metadata({_METADATA_KEY: serialized})


def read_parquet(path: Any) -> tuple[Completions, dict[str, Any]]:
    """Invert `write_parquet`."""
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        metadata = _parse_metadata(file.metadata.metadata or {}, path)
        long = file.read()
    rows = find_block_rows(PandasFrame(long.select([IMPUTATION, ROW]).to_pandas()))
    if len(rows) - 1 != metadata["imputation_count"]:
        raise ValueError(
            f"path={path!r} contains {len(rows) - 1} imputations, but it was written with "
            f"{metadata['imputation_count']}."
        )
    arrays = long.drop_columns([IMPUTATION, ROW]).columns
    column_count = len(metadata["X"]["columns"])
    table, imputed = _read_table(metadata["X"], arrays[:column_count], rows)
    outcome = imputed_y = None
    if "y" in metadata:
        y, imputed_columns = _read_table(metadata["y"], arrays[column_count:], rows)
        outcome = Outcome(y, metadata["outcome"]["kind"], tuple(metadata["outcome"]["fields"]))
        if imputed_columns[0].size:
            imputed_y = np.stack([imputed_columns[k] for k in outcome.fields], axis=1)
    return Completions(table, outcome, np.hstack(imputed), imputed_y), metadata


def _parse_metadata(key_values: dict[bytes, bytes], path: Any) -> dict[str, Any]:
    if _METADATA_KEY not in key_values:
        raise ValueError(
            f"path={path!r} was not written by Imputations.to_parquet. For a plain long table, "
            "use Imputations.from_long(pandas.read_parquet(path), outcome=...)."
        )
    metadata = json.loads(key_values[_METADATA_KEY])
    if metadata["version"] != FORMAT_VERSION:
        raise ValueError(
            f"path={path!r} has format version {metadata['version']}, but this release reads "
            f"version {FORMAT_VERSION}. Upgrade compatimpute."
        )
    return metadata


def _write_column(table: Table, j: int, imputed: Array) -> tuple[Any, Schema]:
    """Return column j of the long table, and the metadata that restores its input values."""
    column, values = table.columns[j], table.values[:, j]
    schema = {name: encode_value(value) for name, value in asdict(column).items()}
    objects = table.source.to_objects(j)
    objects[pd.isna(objects)] = None
    observed, markers = objects[~np.isnan(values)].tolist(), objects[np.isnan(values)].tolist()
    if any(marker is not None for marker in markers):
        schema["markers"] = encode_value(markers)
    types = {type(value).__name__ for value in observed}
    schema["type"] = types.pop() if len(types) == 1 and types <= set(_SCALAR_TYPES) else None
    if _decode_observed(values, column, schema["type"]) != observed:
        schema["observed"] = encode_value(observed)

    if column.is_passthrough:
        texts = [None if x is None else str(x) for x in objects]
        return pa.array(texts * (len(imputed) + 1), pa.string()), schema

    # Draws are stored as float64 whatever the input's dtype, so that pooling is exact.
    blocks = np.tile(values, (len(imputed) + 1, 1))
    blocks[1:, table.missing_row_indices[j]] = imputed
    array = pa.array(blocks.ravel(), from_pandas=True)
    if column.levels is not None:
        codes = array.cast(pa.int32())
        is_plain = schema["type"] == "bool" or table.source.read_cells(j).labels is None
        if schema["type"] and is_plain and list(column.levels) == sorted(column.levels):  # type: ignore[type-var]
            return pa.array(column.levels).take(codes), schema
        labels = _format_levels(column.levels)
        return pa.DictionaryArray.from_arrays(codes, labels, ordered=column.ordered), schema
    if schema["type"] == "int" and not imputed.size and np.abs(values).max() < 2**63:
        return pa.array(np.tile(observed, len(blocks))), schema
    return array, schema


def _read_table(schema: Schema, arrays: Sequence[Any], rows: Array) -> tuple[Table, list[Array]]:
    """Return the incomplete table, and each column's imputed values."""
    columns, imputed, objects = [], [], []
    values = np.empty((rows.shape[1], len(arrays)), order="F")
    for j, (array, entry) in enumerate(zip(arrays, schema["columns"], strict=True)):
        options = {field.name: decode_value(entry[field.name]) for field in fields(Column)}
        options["time"] = options["time"] and TimeFormat(**options["time"])
        column = Column(**options)
        blocks = _read_blocks(array, column, rows)
        if column.is_passthrough and column.time:
            is_null = pc.is_null(array).to_numpy()[rows[0]]
            blocks[0, is_null] = np.nan
        values[:, j] = blocks[0]
        if "observed" in entry:
            observed = decode_value(entry["observed"])
        else:
            observed = _decode_observed(blocks[0], column, entry["type"])
        restored = np.full(len(values), None)
        restored[~np.isnan(blocks[0])] = np.fromiter(observed, dtype=object)
        if "markers" in entry:
            restored[np.isnan(blocks[0])] = decode_value(entry["markers"])
        columns.append(column)
        imputed.append(extract_imputed_values(blocks, column.name))
        objects.append(restored.tolist())
    source = build_frame(schema["frame"], decode_value(schema["source_names"]), objects)
    container = Container(**{name: decode_value(x) for name, x in schema["container"].items()})
    return Table(values, tuple(columns), source, container), imputed


def _read_blocks(array: Any, column: Column, rows: Array) -> Array:
    """Return a column's encoded values, of shape (1 + m, rows)."""
    if column.is_passthrough:
        return np.full(rows.shape, column.constant)
    if column.levels is not None and pa.types.is_dictionary(array.type):
        array = pc.index_in(array.cast(pa.string()), _format_levels(column.levels))
    elif column.levels is not None:
        array = pc.index_in(array, pa.array(column.levels))
    return array.to_numpy().astype(float)[rows]


def _decode_observed(values: Array, column: Column, type_name: str | None) -> list[Any] | None:
    """Return the input's observed values, as far as the encoded `values` determine them."""
    observed = values[~np.isnan(values)].tolist()
    if column.levels is not None:
        observed = [column.levels[int(code)] for code in observed]
    if type_name is None:
        return None if column.levels is None else observed
    return list(map(_SCALAR_TYPES[type_name], observed))


def _format_levels(levels: Sequence[Any]) -> Any:
    """Return a distinct string for each level: Parquet restores only dictionaries of strings."""
    labels = [str(level) for level in levels]
    return pa.array(labels if len(set(labels)) == len(labels) else list(map(repr, levels)))
