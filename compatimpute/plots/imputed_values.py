"""Plots that compare observed and imputed values, and their residuals."""

from collections.abc import Hashable
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from compatimpute._typing import Array
from compatimpute.data import Column, get_column_index
from compatimpute.imputers import Imputations
from compatimpute.plots import layout
from compatimpute.plots.grouping import Group, compute_residual_sds, group_values
from compatimpute.sensitivity.fitted_models import find_imputed_column, find_imputed_variable

_SOURCE_STYLES: dict[str, dict[str, Any]] = {
    "observed": dict(color=layout.BLUE, marker="o"),
    "imputed": dict(color=layout.ORANGE, marker="D", markerfacecolor="white"),
}
_PERCENTILES = [5, 25, 50, 75, 95]


def observed_imputed(
    imputations: Imputations,
    column: Hashable,
    *,
    by: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Show a column's observed and imputed values in each category or quantile band of another.

    Numbers get their median, quartiles, and 5th and 95th percentiles; categories get proportions.
    Differences are expected if other columns predict missingness, so look for implausible values.

    Parameters
    ----------
    imputations : Imputations
    column : str
        A column of X, or y.
    by : str, default=None
        The column of X that groups the rows, such as a trial's arm. By default y groups a column
        of X, and y itself is not grouped.
    ax : Axes, default=None

    Returns
    -------
    Axes
    """
    variable = find_imputed_variable(imputations, column)[1]
    column_info, (axis_name, groups) = variable.column, group_values(imputations, variable, by)
    distinct = np.unique(np.concatenate([np.append(g.observed, g.imputed) for g in groups]))
    is_categorical = column_info.levels is not None or len(distinct) == 2
    if is_categorical:
        ax = _draw_proportions(ax, groups, column_info, distinct)
    else:
        ax = _draw_percentiles(ax, groups, column_info)
    ax.set_ylabel(layout.format_label(axis_name, 24))
    for source, style in _SOURCE_STYLES.items():
        ax.plot([], linestyle="", label=source, **style)
    layout.add_legend(ax)
    return ax


def residual_spread(
    imputations: Imputations, column: Hashable, moderator: Hashable, *, ax: Axes | None = None
) -> Axes:
    """Show the spread of a predictor model's residuals across another column.

    The residuals are quantile residuals. If the model has the right spread, those of all rows
    together have a standard deviation of one in every band, up to the noise that is shaded.

    Parameters
    ----------
    imputations : Imputations
    column : str
        A numeric or ordered column with missing values.
    moderator : str
        Another column. Rows are grouped by its observed categories or quantile bands.
    ax : Axes, default=None

    Returns
    -------
    Axes
    """
    j = find_imputed_column(imputations, column, "A plot of residuals")
    columns = imputations.completions.table.columns
    if (k := get_column_index(columns, moderator)) == j:
        raise ValueError(f"moderator must be another column than {column!r}.")
    table = compute_residual_sds(imputations, j, k)
    ax, rows = layout.prepare_axes(ax, 1.5 * len(table) + 1), np.arange(len(table))
    ax.use_sticky_edges = False
    margin = np.minimum(2 / np.sqrt(2 * table["n_rows"].to_numpy()), 1)
    ax.barh(
        rows, 2 * margin, 0.9, 1 - margin, color=layout.LIGHT_GREY, label="expected of all rows"
    )
    ax.axvline(1, color=layout.GREY, linewidth=1)
    for offset, (source, style) in zip((-0.22, 0.22), _SOURCE_STYLES.items(), strict=True):
        ax.plot(table[source], rows + offset, linestyle="", label=source, markersize=5, **style)
    ax.plot(table["all"], rows, "s", color=layout.BLACK, label="all rows")
    layout.label_rows(
        ax, layout.format_labels(table.index, 28), [f"{n:,} rows" for n in table["n_rows"]]
    )
    ax.set(
        xlabel="standard deviation of the residuals",
        ylabel=layout.format_label(columns[k].name, 24),
    )
    layout.set_title(ax, f"The model that imputes {layout.format_label(columns[j].name)}")
    layout.add_legend(ax, 4)
    return ax


def _draw_percentiles(ax: Axes | None, groups: list[Group], column: Column) -> Axes:
    ax = layout.prepare_axes(ax, 2 * len(groups) + 1)
    for row, group in enumerate(groups):
        for height, values, style in _split_by_source(row, group):
            low, lower, median, upper, high = np.percentile(values, _PERCENTILES)
            ax.hlines([height] * 2, [low, lower], [high, upper], style["color"], linewidth=[1, 4])
            ax.plot(median, height, markersize=7, **style)
    layout.label_rows(
        ax, layout.format_labels((g.name for g in groups), 28), list(map(_format_counts, groups))
    )
    ax.set_xlabel(layout.format_label(column.name, 60))
    layout.set_title(ax, "Median, quartiles and middle 90%")
    return ax


def _draw_proportions(ax: Axes | None, groups: list[Group], column: Column, codes: Array) -> Axes:
    displayed = codes[1:] if len(codes) == 2 else codes  # two proportions sum to one
    levels = [layout.format_level(column, code) for code in displayed]
    ax = layout.prepare_axes(ax, len(groups) * (len(displayed) + 1) + 1)
    left_labels: list[str] = []
    right_labels = []
    for group, name in zip(groups, layout.format_labels((g.name for g in groups), 24), strict=True):
        if len(displayed) > 1:
            ax.axhline(len(left_labels) - 0.5, color=layout.LIGHT_GREY, linewidth=1)
        for code, level in zip(displayed, layout.format_labels(levels, 20), strict=True):
            for height, values, style in _split_by_source(len(left_labels), group):
                ax.plot(np.mean(values == code), height, clip_on=False, **style)
            left_labels.append(f"{name}: {level}" if len(displayed) > 1 else name)
            right_labels.append(_format_counts(group) if code == displayed[0] else "")
    layout.label_rows(ax, left_labels, right_labels)
    level_suffix = "" if len(displayed) > 1 else f" = {layout.format_label(levels[0], 20)}"
    ax.set(xlim=(0, 1), xlabel=f"proportion of {layout.format_label(column.name)}{level_suffix}")
    ax.grid(axis="x", color=layout.LIGHT_GREY)
    layout.set_title(ax, "Proportions of observed and imputed values")
    return ax


def _split_by_source(row: int, group: Group) -> list[tuple[float, Array, dict[str, Any]]]:
    """Return the height, values and style of the group's observed and imputed parts, if any."""
    parts = zip((row - 0.17, row + 0.17), group[1:], _SOURCE_STYLES.values(), strict=True)
    return [(height, values, style) for height, values, style in parts if values.size]


def _format_counts(group: Group) -> str:
    return f"{len(group.observed):,} observed, {group.imputed.shape[1]:,} imputed"
