"""Uniform access to the columns of X and the fields of y, with their imputed values."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.data.column import Column, get_column_index
from compatimpute.data.completions import Completions
from compatimpute.data.table import Table


class Variable(NamedTuple):
    """A column of X or a field of y; ``draws`` is (imputations, missing rows)."""

    column: Column
    values: Array
    missing_rows: Array
    draws: Array
    is_outcome: bool

    @property
    def observed(self) -> Array:
        """The values that are not missing."""
        return np.delete(self.values, self.missing_rows)

    def build_completed(self, i: int) -> Array:
        """Return the values in imputation i."""
        values = self.values.copy()
        values[self.missing_rows] = self.draws[i]
        return values

    def list_groups(self, max_count: int = 100) -> tuple[Array, list[Hashable]]:
        """Return the distinct values and their labels, for the argument ``by``."""
        values, levels = np.union1d(self.observed, self.draws), self.column.levels
        if len(values) > max_count:
            raise ValueError(
                f"by={self.column.name!r} has {len(values):,} distinct values, and the limit is "
                f"{max_count} groups. Pass a categorical column."
            )
        if levels is not None:
            return values, [levels[int(code)] for code in values]
        return values, [int(value) if value.is_integer() else value for value in values.tolist()]


def list_variables(completions: Completions) -> list[Variable]:
    """Return X's columns and then y's fields."""
    table, outcome = completions.table, completions.outcome
    variables = [
        Variable(column, table.values[:, j], rows, completions.get_imputed_column(j), False)
        for j, (column, rows) in enumerate(
            zip(table.columns, table.missing_row_indices, strict=True)
        )
    ]
    if outcome is None:
        return variables
    rows, draws = outcome.table.missing_row_indices[0], completions.imputed_outcomes
    if draws is None:
        draws = np.full((len(completions), len(outcome.fields), len(rows)), np.nan)
    return variables + [
        Variable(outcome.table.columns[j], outcome.values[k], rows, draws[:, k], True)
        for k, j in enumerate(outcome.fields)
    ]


def get_variable_index(completions: Completions, name: Hashable) -> int:
    """Return an index into `list_variables`. X's names take precedence; ``"y"`` also names y."""
    columns = completions.table.columns
    if name not in [column.name for column in columns]:
        names = [variable.column.name for variable in list_variables(completions)]
        if name in names:
            return names.index(name)
        if name == "y" and completions.outcome is not None:
            return len(columns)
    return get_column_index(columns, name)


def replace_draws(completions: Completions, j: int, draws: Array) -> Completions:
    """Return the completions with other imputed values for variable j."""
    table = completions.table
    if j >= len(table.columns):
        imputed_outcomes = np.array(completions.imputed_outcomes)
        imputed_outcomes[:, j - len(table.columns)] = draws
        return replace(completions, imputed_outcomes=imputed_outcomes)
    offset, values = sum(map(len, table.missing_row_indices[:j])), completions.imputed_values.copy()
    values[:, offset : offset + draws.shape[1]] = draws
    return replace(completions, imputed_values=values)


def read_row_mask(rows: Any, table: Table) -> Array:
    """Validate the argument ``rows``, and return it as a boolean array."""
    mask, index = np.asarray(rows), table.source.index
    if mask.shape != (len(table.values),) or pd.api.types.infer_dtype(mask, False) != "boolean":
        raise ValueError(
            f"rows must be True or False, and not missing, for each of the {len(table.values)} "
            "rows of X, as `y == 1` is."
        )
    if isinstance(rows, pd.Series) and index is not None and not rows.index.equals(index):
        raise ValueError("rows has a different index from X. Align it, or pass rows.to_numpy().")
    return mask.astype(bool)
