"""The error and the warning for columns that are not observed together."""

import warnings
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from compatimpute._common import INTERNAL_PATHS
from compatimpute._typing import Array
from compatimpute.data import Column, Table
from compatimpute.selection import find_disjoint_pairs

MAX_LISTED_PAIRS = 5


def check_formula_columns_overlap(table: Table, variables: Collection[int], y: Array) -> None:
    """Raise if two of a formula's columns, or one of them and y, are not observed together."""
    indices = sorted(variables)
    # Only the missingness of y matters, so its values are replaced by non-constant ones.
    y_row = np.where(np.isnan(y), np.nan, np.arange(len(y)))
    if pairs := find_disjoint_pairs(np.vstack([table.values.T[indices], y_row])):
        names = [*(table.columns[j].name for j in indices), "y"]
        raise ValueError(
            f"The coefficients of the formula are not identified: {_format_pairs(names, pairs)} "
            "are observed together in too few rows to estimate their association. Remove one "
            "column of each pair from the formula, or merge them if they measure the same variable."
        )


def warn_disjoint_pairs(columns: Sequence[Column], pairs: Sequence[tuple[int, int]]) -> None:
    """State the assumption under which the columns in `pairs`, if any, are imputed."""
    if pairs:
        warnings.warn(
            f"Columns {_format_pairs([column.name for column in columns], pairs)} are observed "
            "together in too few rows to estimate their association. They are imputed as "
            "conditionally independent given the other columns. The data cannot test that "
            "assumption, and the coefficients of a model with both columns depend on it.",
            UserWarning,
            skip_file_prefixes=INTERNAL_PATHS,
        )


def _format_pairs(names: Sequence[Hashable], pairs: Sequence[tuple[int, int]]) -> str:
    listed = ", ".join(f"{names[j]!r} and {names[k]!r}" for j, k in pairs[:MAX_LISTED_PAIRS])
    return listed if len(pairs) <= MAX_LISTED_PAIRS else f"{listed} ({len(pairs)} pairs in all)"
