"""Plot of one missing cell's predictor model, likelihood and conditional distribution."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from compatimpute._typing import Array
from compatimpute.data import Column, Completions, Table
from compatimpute.evaluation.amputation import apply_mask
from compatimpute.imputers import AdditiveBaselineImputer, Imputations
from compatimpute.plots import layout
from compatimpute.plots.densities import Curve, tabulate_distribution, tabulate_likelihood
from compatimpute.sensitivity.fitted_models import (
    find_imputed_column,
    get_cell_models,
    require_origin,
    require_row_level,
)

PRIOR, LIKELIHOOD = "predictor model", "likelihood of y (scaled)"
PRODUCT, ADDITIVE = "their product: compatible", "additive imputer"
_PURPOSE = "A plot of one cell's conditional"
_LINE_STYLES: dict[str, dict[str, Any]] = {
    PRIOR: dict(color=layout.GREY, linestyle="--", zorder=3),
    LIKELIHOOD: dict(color=layout.GREEN, linestyle=":", linewidth=2),
    PRODUCT: dict(color=layout.BLUE, linewidth=2.4),
    ADDITIVE: dict(color=layout.ORANGE, linestyle="-."),
}
MAX_BARS = 8
_MARKERS = {PRIOR: "s", LIKELIHOOD: "^", PRODUCT: "o", ADDITIVE: "D"}
_HATCHES = {PRIOR: "--", LIKELIHOOD: "..", PRODUCT: None, ADDITIVE: "///"}


def conditional(
    imputations: Imputations,
    column: Hashable,
    row: int | None = None,
    *,
    additive: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Show one cell's predictor model, its likelihood, and their product that it is drawn from.

    Parameters are at their posterior means, and the row's other missing values at imputation 0.

    Parameters
    ----------
    imputations : Imputations
        From a compatible imputer.
    column : str
    row : int, default=None
        The zero-based index of a row with this column missing and y observed. The first
        such row by default.
    additive : bool, default=True
        Fit an ``AdditiveBaselineImputer`` to the same data, and show its conditional too.
    ax : Axes, default=None

    Returns
    -------
    Axes
    """
    layout.require_pyplot()
    j, completions = find_imputed_column(imputations, column, _PURPOSE), imputations.completions
    row = _select_row(completions, j, row)
    curves = tabulate_cell(imputations, j, row, additive)
    ax, column_info = layout.prepare_axes(ax), completions.table.columns[j]
    if len(curves[PRIOR].x):
        _draw_densities(ax, curves)
    elif column_info.levels is None and len(curves[PRIOR].atoms) > MAX_BARS:
        _draw_mass_functions(ax, curves)
    else:
        _draw_bars(ax, curves, column_info)
    ax.set_xlabel(layout.format_label(column_info.name, 60))
    layout.set_title(ax, f"Row {row}, where {_describe_outcome(completions, row)}")
    layout.add_legend(ax)
    return ax


def tabulate_cell(imputations: Imputations, j: int, row: int, additive: bool) -> dict[str, Curve]:
    """Return the curves of one cell, by their labels."""
    require_row_level(imputations, j, _PURPOSE)
    prior, likelihood = get_cell_models(imputations, j, np.array([row]), 0, _PURPOSE)
    if likelihood is None:
        raise ValueError(
            f"{_PURPOSE} needs a compatible imputer's imputations. A baseline has no likelihood."
        )
    curves = {PRIOR: tabulate_distribution(prior)}
    curves[LIKELIHOOD] = tabulate_likelihood(likelihood, curves[PRIOR])
    curves[PRODUCT] = curves[PRIOR].multiply(curves[LIKELIHOOD])
    if additive:
        baseline = _fit_baseline(
            imputations.completions, require_origin(imputations, _PURPOSE).fitted.cluster_column
        )
        additive_model, _ = get_cell_models(baseline, j, np.array([row]), 0, _PURPOSE)
        curves[ADDITIVE] = tabulate_distribution(additive_model)
    return curves


def _fit_baseline(completions: Completions, cluster: int | None) -> Imputations:
    """Return an additive imputer's models, evaluated at the same first imputation of X."""
    outcome = completions.outcome
    assert outcome is not None  # checked by get_cell_models
    imputer = AdditiveBaselineImputer(
        outcome="score" if outcome.levels is None else "factor",
        categories=outcome.levels,
        cluster=None if cluster is None else completions.table.columns[cluster].name,
        random_state=0,
    )
    fitted = imputer.fit_impute(_restore_input(completions.table), _restore_input(outcome.table), 1)
    first_imputation = replace(fitted.completions, imputed_values=completions.imputed_values[:1])
    return Imputations(first_imputation, origin=fitted.origin)


def _restore_input(table: Table) -> Any:
    """Return the input with NaN or null, not a `missing_values` marker, in each missing cell."""
    return table.restore(apply_mask(table.source, np.isnan(table.values)))


def _select_row(completions: Completions, j: int, row: Any) -> int:
    rows, name = completions.table.missing_row_indices[j], completions.table.columns[j].name
    if completions.outcome is None:
        raise ValueError(f"{_PURPOSE} needs the outcome. Pass y when imputing.")
    rows = rows[~np.isnan(completions.outcome.values[0, rows])]
    if not len(rows):
        raise ValueError(f"No row has {name!r} missing and y observed.")
    if row is not None and not (isinstance(row, Integral) and row in rows):
        raise ValueError(
            f"row must be the index of a row with {name!r} missing and y observed, such as "
            f"{', '.join(map(str, rows[:5]))}; got {row!r}."
        )
    return int(rows[0] if row is None else row)


def _describe_outcome(completions: Completions, row: int) -> str:
    outcome = completions.outcome
    assert outcome is not None
    value, *event = outcome.values[:, row]
    visible = f"{value:.4g}" if outcome.levels is None else outcome.levels[int(value)]
    censoring = " (censored)" if event == [0] else ""
    return (
        f"{layout.format_label(outcome.name, 24)} = {layout.format_label(visible, 24)}{censoring}"
    )


def _compute_x_limits(curves: dict[str, Curve]) -> tuple[float, float]:
    points = np.concatenate([c.get_bulk() for name, c in curves.items() if name != LIKELIHOOD])
    return points.min(), points.max()


def _draw_densities(ax: Axes, curves: dict[str, Curve]) -> None:
    low, high = _compute_x_limits(curves)
    peaks = {n: c.density[(c.x >= low) & (c.x <= high)].max(initial=0) for n, c in curves.items()}
    max_density = max(peak for name, peak in peaks.items() if name != LIKELIHOOD)
    for name, curve in curves.items():
        scaling = max_density / (peaks[name] or 1.0) if name == LIKELIHOOD else 1.0
        marker = _MARKERS[name] if len(curve.atoms) and name != LIKELIHOOD else ""
        style: dict[str, Any] = _LINE_STYLES[name] | dict(
            marker=marker, markevery=[]
        )  # legend only
        ax.plot(curve.x, curve.density * scaling, label=name, **style)
    ax.fill_between(curves[PRODUCT].x, curves[PRODUCT].density, color=layout.BLUE, alpha=0.12)
    margin, y_max = 0.04 * (high - low), 1.06 * max_density
    ax.set(xlim=(low - margin, high + margin), ylim=(0, y_max), ylabel="density")
    if len(curves[PRIOR].atoms):
        _draw_point_masses(ax, curves, y_max)


def _draw_point_masses(ax: Axes, curves: dict[str, Curve], y_max: float) -> None:
    """Draw point masses against a secondary axis, since they are not densities."""
    for name, curve in curves.items():
        if name != LIKELIHOOD:
            height, colour = y_max * curve.mass, _LINE_STYLES[name]["color"]
            ax.vlines(curve.atoms, 0, height, colour, linewidth=1)
            ax.plot(curve.atoms, height, _MARKERS[name], color=colour)
    right = ax.secondary_yaxis("right", (lambda h: np.divide(h, y_max), lambda p: np.dot(p, y_max)))
    right.set_ylabel(f"probability of {curves[PRIOR].atoms[0]:g} (markers)")


def _draw_mass_functions(ax: Axes, curves: dict[str, Curve]) -> None:
    low, high = _compute_x_limits(curves)
    for name, curve in curves.items():
        visible = (curve.atoms >= low) & (curve.atoms <= high)
        style: dict[str, Any] = _LINE_STYLES[name] | dict(marker=_MARKERS[name], markersize=4)
        ax.plot(
            curve.atoms[visible], _scale_heights(name, curve.mass[visible]), label=name, **style
        )
    ax.set(ylim=(0, None), ylabel="probability")


def _draw_bars(ax: Axes, curves: dict[str, Curve], column: Column) -> None:
    values, width = curves[PRIOR].atoms, 0.84 / len(curves)
    for k, (name, curve) in enumerate(curves.items()):
        colour, visible = _LINE_STYLES[name]["color"], np.isin(curve.atoms, values)
        ax.bar(
            np.searchsorted(values, curve.atoms[visible]) + (k - (len(curves) - 1) / 2) * width,
            _scale_heights(name, curve.mass[visible]),
            0.92 * width,
            label=name,
            hatch=_HATCHES[name],
            edgecolor=colour,
            facecolor=colour if name == PRODUCT else "white",
        )
    names = layout.format_labels((layout.format_level(column, value) for value in values), 16)
    is_crowded = len(names) * max(map(len, names)) > 56
    ax.set_xticks(range(len(names)), names, rotation=90 if is_crowded else 0)
    ax.set_ylabel("probability")


def _scale_heights(name: str, mass: Array) -> Array:
    return mass / mass.sum() if name == LIKELIHOOD else mass
