"""Trace plots of the MCMC chains."""

from collections.abc import Hashable, Iterable

import numpy as np
lazy from matplotlib.axes import Axes

from compatimpute._typing import Array
from compatimpute.imputers import Imputations
from compatimpute.mcmc import Trace
from compatimpute.mcmc.convergence import compute_split_r_hat, extract_window
from compatimpute.plots import layout
from compatimpute.sensitivity.fitted_models import find_imputed_column, require_origin

OUTCOME_MODEL = -1
PANEL_HEIGHT_IN_SD = 8  # the height of a panel, in standard deviations


def traces(
    imputations: Imputations,
    columns: Hashable | Iterable[Hashable] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Show the chains sweep by sweep, in one panel for each incomplete column.

    A panel shows the column's monitored statistic (mean or mean square) with the highest R-hat,
    standardised. The last panel does the same for the outcome model's parameters. Converged chains
    overlap, and their mean is stationary well before the dashed line.

    Parameters
    ----------
    imputations : Imputations
        From ``fit_impute``.
    columns : name or list of names, default=None
        Every incomplete column, and the outcome model, by default.
    ax : Axes, default=None

    Returns
    -------
    Axes
    """
    chain_traces = require_origin(imputations, "A trace plot").traces
    panels = _select_panels(imputations, chain_traces, columns)
    ax = layout.prepare_axes(ax, 1.7 * len(panels) + 2)
    for row, j in enumerate(panels):
        for trace in chain_traces:
            if j in trace.columns:
                _draw_panel(ax, row - select_worst_trace(trace, j) / PANEL_HEIGHT_IN_SD)
    for n_sweeps in (warmup_lengths := {trace.n_burn_in for trace in chain_traces}):
        ax.axvline(n_sweeps, color=layout.ORANGE, linestyle="--")
    ax.plot([], color=layout.GREY, linewidth=0.7, label="one chain")
    ax.plot([], color=layout.BLUE, linewidth=2, label="mean of the chains")
    ax.plot([], color=layout.ORANGE, linestyle="--", label="first imputations")
    layout.label_rows(ax, layout.format_labels(panels.values()))
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel("sweep")
    status = "converged" if all(trace.converged for trace in chain_traces) else "did not converge"
    layout.set_title(ax, f"The chains {status} in {max(warmup_lengths)} sweeps")
    layout.add_legend(ax, 3)
    return ax


def select_worst_trace(trace: Trace, j: int) -> Array:
    """Return the (sweeps, chains) of column j's statistic with the highest R-hat, standardised."""
    values = trace.values[..., trace.columns == j]
    worst_index = compute_split_r_hat(extract_window(values)).argmax() if len(values) >= 8 else 0
    second_half = values[len(values) // 2 :, :, worst_index]
    return (values[..., worst_index] - second_half.mean()) / (second_half.std() or 1.0)


def _draw_panel(ax: Axes, heights: Array) -> None:
    sweeps = np.arange(1, len(heights) + 1)
    ax.plot(sweeps, heights, color=layout.GREY, linewidth=0.6, alpha=0.7)
    ax.plot(sweeps, heights.mean(axis=1), color=layout.BLUE, linewidth=2, zorder=3)


def _select_panels(
    imputations: Imputations,
    chain_traces: tuple[Trace, ...],
    columns: Hashable | Iterable[Hashable],
) -> dict[int, Hashable]:
    names = dict(enumerate(column.name for column in imputations.completions.table.columns))
    monitored = {j for trace in chain_traces for j in trace.columns.tolist()}
    if not monitored - {OUTCOME_MODEL}:
        raise ValueError(
            "These imputations have no chains to show: nothing was missing, or they are of new "
            "rows. Plot the result of fit_impute on a table with missing values."
        )
    if columns is None:
        order = sorted(monitored, key=lambda j: (j == OUTCOME_MODEL, j))
        return {j: names.get(j, "outcome model" if j == OUTCOME_MODEL else "y") for j in order}
    requested = (
        columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    )
    return {
        j: names[j]
        for j in (find_imputed_column(imputations, name, "A trace plot") for name in requested)
    }
