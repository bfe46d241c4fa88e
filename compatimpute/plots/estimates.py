"""Interval plots of cross-validated scores and tipping points."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from compatimpute._typing import Array
from compatimpute.plots import layout
from compatimpute.sensitivity.tipping import TippingPoint

_MARKERS = "osD^vPX"
_COLOURS = (layout.BLUE, layout.GREEN, layout.ORANGE, "#CC79A7", layout.BLACK, "#E69F00")


def cross_validation(table: pd.DataFrame, *, paired: bool = True, ax: Axes | None = None) -> Axes:
    """Show each imputer's cross-validated score, with one standard error each way.

    Parameters
    ----------
    table : DataFrame
        From ``compare_imputers``.
    paired : bool, default=True
        Draw the paired differences from the first imputer, which are far more precise than the
        scores themselves. The scores are printed on the right.
    ax : Axes, default=None

    Returns
    -------
    Axes
    """
    check_columns(table, ["score", "score_se", "difference", "difference_se"], "compare_imputers")
    metric = "difference" if paired else "score"
    ax = layout.prepare_axes(ax, 1.4 * len(table))
    for row, (centre, error) in enumerate(table[[metric, f"{metric}_se"]].to_numpy(float)):
        draw_interval(ax, row, np.array([centre, centre - error, centre + error]), 0)
    scores = ["failed" if np.isnan(score) else f"score {score:#.4g}" for score in table["score"]]
    layout.label_rows(ax, layout.format_labels(table.index), scores)
    ax.locator_params(axis="x", nbins=6)
    ax.set_xlabel("score ± 1 standard error")
    if paired and len(fitted := table["score"].dropna()):
        ax.axvline(0, color=layout.GREY, linewidth=1, zorder=0)
        ax.set_xlabel(
            f"difference from “{layout.format_label(fitted.index[0], 24)}” ± 1 standard error"
        )
    layout.set_title(ax, "Cross-validated score (higher is better)")
    return ax


def tipping(result: TippingPoint, *, ax: Axes | None = None) -> Axes:
    """Show an estimate and its interval against the shift, and where the conclusion changes.

    Parameters
    ----------
    result : TippingPoint
        From ``tipping_point``.
    ax : Axes, default=None

    Returns
    -------
    Axes
    """
    if not isinstance(result, TippingPoint):
        raise TypeError(f"Pass the result of tipping_point(); got {type(result).__name__}.")
    ax, table = layout.prepare_axes(ax), result.table
    band = f"{100 * (1 - result.alpha):g}% interval"
    ax.fill_between(table.index, table["lower"], table["upper"], color="#CCE3F0", label=band)
    ax.plot(table["estimate"], color=layout.BLUE, label="estimate")
    unshifted = table.loc[[result.neutral], "estimate"]
    ax.plot(unshifted, "o", color=layout.BLACK, label="missing at random")
    ax.axhline(result.null, color=layout.GREY, linewidth=1)
    points = [point for point in (result.below, result.above) if point is not None]
    for k, point in enumerate(points):
        ax.axvline(point, color=layout.ORANGE, linestyle="--", label=None if k else "tipping point")
    if result.how == "multiply":
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
    ax.set_xlabel(layout.format_label(result.meaning, 70))
    ax.set_ylabel(layout.format_label(result.term, 36))
    deltas = " and ".join(f"{point:.3g}" for point in points)
    layout.set_title(
        ax, f"The conclusion {f'changes at {deltas}' if points else 'holds throughout'}"
    )
    layout.add_legend(ax, 4)
    return ax


def draw_interval(ax: Axes, row: int, interval: Array, k: int) -> None:
    (centre, lower, upper), colour = interval, _COLOURS[k % len(_COLOURS)]
    ax.hlines(row, lower, upper, color=colour, linewidth=1.6)
    ax.plot(centre, row, marker=_MARKERS[k % len(_MARKERS)], color=colour, markersize=5.5)


def check_columns(table: Any, columns: list[str], source: str) -> None:
    if not isinstance(table, pd.DataFrame) or table.empty or not set(columns) <= set(table):
        raise ValueError(
            f"Pass the table that {source}() returns, with the columns {', '.join(columns)}."
        )
