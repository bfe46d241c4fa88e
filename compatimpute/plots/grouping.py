"""Observed and imputed values, and their residuals, grouped by the outcome or a moderator."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.data import Table, get_column_index
from compatimpute.data.variables import Variable
from compatimpute.diagnostics import (
    MAX_TABLES,
    DiagnosticContext,
    compute_quantile_residuals,
    split_by_outcome,
    split_by_quantile,
)
from compatimpute.imputers import Imputations
from compatimpute.plots.layout import format_level
from compatimpute.sensitivity.fitted_models import get_cell_models, require_origin

N_BANDS = 6
MIN_ROWS = 5  # for a usable standard deviation
_PURPOSE = "A plot of residuals"


class Group(NamedTuple):
    """A column's observed values and its (imputations, missing cells) draws, in a group of rows."""

    name: Hashable
    observed: Array
    imputed: Array


def group_values(
    imputations: Imputations, variable: Variable, by: Hashable | None
) -> tuple[Hashable, list[Group]]:
    """Split a variable by a column of X, or else by y as the diagnostic report does.

    Also return the name of the column that splits it.
    """
    completions, table = imputations.completions, imputations.completions.table
    name: Hashable = ""
    masks: Sequence[tuple[Hashable, Array]] = [("all", np.ones(len(table.values), dtype=bool))]
    if by is not None:
        k = get_column_index(table.columns, by)
        name = table.columns[k].name
        masks = [*_group_by_moderator(table, k), ("(missing)", np.isnan(table.values[:, k]))]
    elif completions.outcome is not None and not variable.is_outcome:
        context = DiagnosticContext(completions, imputations.analysis_model("1"), None)
        name, masks = completions.outcome.name, split_by_outcome(context)
    values, is_observed = variable.values, ~np.isnan(variable.values)
    return name, [
        Group(label, values[rows & is_observed], variable.draws[:, rows[variable.missing_rows]])
        for label, rows in masks
        if rows.any()
    ]


def compute_residual_sds(imputations: Imputations, j: int, k: int) -> pd.DataFrame:
    """Return the SD of column j's quantile residuals in each band of column k's observed values."""
    table, residuals = imputations.completions.table, _compute_residuals(imputations, j)
    is_missing, rows = np.isnan(table.values[:, j]), {}
    for name, band in _group_by_moderator(table, k):
        parts = {"observed": band & ~is_missing, "imputed": band & is_missing, "all": band}
        rows[name] = {key: _compute_sd(residuals[:, part]) for key, part in parts.items()}
        rows[name]["n_rows"] = band.sum()
    return pd.DataFrame(list(rows.values()), index=list(rows))


def _compute_residuals(imputations: Imputations, j: int) -> Array:
    """Return (tables, rows) residuals, standard normal if the predictor model is right."""
    completions, rng = imputations.completions, np.random.default_rng(0)
    profile = require_origin(imputations, _PURPOSE).fitted.get_column_spec(j)
    if profile.kind in ("binary", "nominal"):
        raise ValueError(
            f"Column {completions.table.columns[j].name!r} is {profile.kind}, so it has no "
            "residual spread. Use observed_imputed for it."
        )
    rows, residuals = np.arange(len(completions.table.values)), []
    for i in range(min(len(completions), MAX_TABLES)):
        prior, _ = get_cell_models(imputations, j, rows, i, _PURPOSE)
        residuals.append(
            compute_quantile_residuals(prior, profile, completions.build_matrix(i)[:, j], rng)
        )
    return np.array(residuals)


def _group_by_moderator(table: Table, k: int) -> list[tuple[str, Array]]:
    values, levels = table.values[:, k], table.columns[k].levels
    distinct = np.unique(values[~np.isnan(values)])
    if levels is None and len(distinct) > N_BANDS:
        return split_by_quantile(values, N_BANDS)
    return [(format_level(table.columns[k], v), values == v) for v in distinct]


def _compute_sd(residuals: Array) -> float:
    return float(residuals.std(ddof=1)) if residuals.shape[1] >= MIN_ROWS else np.nan
