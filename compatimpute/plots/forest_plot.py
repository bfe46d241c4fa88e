"""The forest plot of pooled estimates, on the coefficient scale or the ratio scale."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from compatimpute._typing import Array
from compatimpute.analysis import Pooled
from compatimpute.analysis.contrasts import find_parameter_indices
from compatimpute.analysis.pooled import PooledRatios
from compatimpute.plots import layout
from compatimpute.plots.estimates import check_columns, draw_interval

MAX_TICK_COUNT = 8
_LIMITS = ["estimate", "lower", "upper"]
_TICK_MANTISSAS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))


def forest(
    results: pd.DataFrame | Mapping[Hashable, Pooled] | Pooled,
    terms: str | Iterable[str] | None = None,
    *,
    exponentiate: bool = False,
    labels: Mapping[str, str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Show pooled estimates and their intervals, term by term and imputer by imputer.

    Ratios share a logarithmic axis. On the coefficient scale, one term is drawn in its own units,
    and several are each divided by their median standard error, so that they share an axis. The
    numbers on the right are always in the term's own units.

    Parameters
    ----------
    results : DataFrame, dict or Pooled
        The table from ``compare_imputation_models``, or a dict from names to pooled results.
    terms : str or list of str, default=None
        All but intercepts, cut-points and dispersion parameters by default. A term selects all
        its coefficients.
    exponentiate : bool, default=False
        Show odds, rate, hazard or time ratios, with p-values. Marginal ratios always are.
    labels : dict, default=None
        The text to show for a coefficient, such as ``{"age": "Age, per year"}``.
    ax : Axes, default=None

    Returns
    -------
    Axes
    """
    table, ratio_name = _stack_results(results, exponentiate)
    all_terms, labels = table["term"].unique().tolist(), labels or {}
    if unknown := [term for term in labels if term not in all_terms]:
        raise ValueError(f"labels has the key {unknown[0]!r}, which is not among {all_terms}.")
    if terms is None:
        table = table[~table["is_nuisance"]]
    terms = _select_terms(table["term"].unique().tolist(), terms)
    table = table[table["term"].isin(terms)]
    imputers, is_single = table["imputer"].unique().tolist(), len(terms) == 1
    names = layout.format_labels(imputers)
    has_headings = not is_single and len(imputers) > 1
    ax = layout.prepare_axes(ax, len(terms) * (len(imputers) + has_headings), width=8)
    row_labels: list[str] = []
    displayed, heading_indices = {}, []
    headings = layout.format_labels(labels.get(term, term) for term in terms)
    for term, heading in zip(terms, headings, strict=True):
        rows = table[table["term"] == term]
        errors = rows["std_error"][rows["std_error"] > 0]
        unit = 1.0 if ratio_name or is_single or errors.empty else errors.median()
        if has_headings:
            heading_indices.append(len(row_labels))
            row_labels.append(heading)
        for _, row in rows.iterrows():
            k = imputers.index(row["imputer"])
            draw_interval(ax, len(row_labels), row[_LIMITS].to_numpy(float) / unit, k)
            displayed[len(row_labels)] = row
            row_labels.append(names[k] if len(imputers) > 1 else heading)
    layout.label_rows(ax, row_labels)
    for index in heading_indices:
        ax.get_yticklabels()[index].set_fontweight("bold")
        ax.axhline(index - 0.5, color=layout.LIGHT_GREY, linewidth=1)
    intervals = {
        i: _format_interval(row[_LIMITS], ratio_name is not None) for i, row in displayed.items()
    }
    ax.axvline(1 if ratio_name else 0, color=layout.GREY, linewidth=1, zorder=0)
    if ratio_name is None:
        _draw_text_columns(ax, {"": intervals})
        ax.locator_params(axis="x", nbins=6)
        ax.set_xlabel(headings[0] if is_single else "estimate, in standard errors")
        layout.set_title(ax, "Estimates and confidence intervals")
        return ax
    title, is_pooled = ratio_name[0].upper() + ratio_name[1:], not isinstance(results, pd.DataFrame)
    columns = {f"{title} ({'95% CI' if is_pooled else 'CI'})": intervals}
    if "p_value" in table:
        columns["p"] = {i: _format_p_value(row["p_value"]) for i, row in displayed.items()}
    _draw_text_columns(ax, columns)
    _set_ratio_axis(ax, table[_LIMITS].to_numpy(float))
    ax.set_xlabel(f"{title} (log scale)")
    layout.set_title(ax, headings[0] if is_single and len(imputers) > 1 else "")
    return ax


def _stack_results(results: Any, exponentiate: bool) -> tuple[pd.DataFrame, str | None]:
    """Return a row for each imputer and term, and the name of the ratio if they are ratios."""
    if isinstance(results, Pooled):
        results = {"": results}
    if not (
        isinstance(results, Mapping)
        and results
        and all(isinstance(r, Pooled) for r in results.values())
    ):
        check_columns(
            results, ["imputer", "term", "std_error", *_LIMITS], "compare_imputation_models"
        )
        table = results.assign(is_nuisance=False)
        if exponentiate:
            table[_LIMITS] = np.exp(table[_LIMITS])
        return table, "ratio" if exponentiate else None
    is_ratio = exponentiate or any(isinstance(r, PooledRatios) for r in results.values())
    parts = [
        pd.DataFrame(r.summary(is_ratio))
        .assign(imputer=str(name), is_nuisance=r.params.index.isin(r.nuisance_names))
        .reset_index()
        for name, r in results.items()
    ]
    ratio_names = {r.ratio_name or "ratio" for r in results.values()}
    ratio_name = ratio_names.pop() if len(ratio_names) == 1 else "ratio"
    return pd.concat(parts), ratio_name if is_ratio else None


def _draw_text_columns(ax: Axes, columns: Mapping[str, Mapping[int, str]]) -> None:
    """Print each column to the right of the axes, under its heading."""
    offset = 8.0
    for heading, cells in columns.items():
        style: dict[str, Any] = dict(
            textcoords="offset points", size="small", annotation_clip=False
        )
        for row, text in cells.items():
            ax.annotate(text, (1, row), (offset, 0), ax.get_yaxis_transform(), va="center", **style)
        ax.annotate(heading, (1, 1), (offset, 4), "axes fraction", weight="bold", **style)
        offset += 10 + 5.2 * max(map(len, [heading, *cells.values()]))


def _set_ratio_axis(ax: Axes, ratios: Array) -> None:
    """Use a log axis that includes 1, with ticks at round numbers in plain notation."""
    logs = np.log10(np.append(ratios[np.isfinite(ratios) & (ratios > 0)], 1.0))
    margin = 0.06 * (np.ptp(logs) or 1.0)
    low, high = logs.min() - margin, logs.max() + margin
    exponents = np.arange(np.floor(low), np.ceil(high) + 1)
    ax.locator_params(axis="x", nbins=6)
    linear = ax.xaxis.get_major_locator().tick_values(10**low, 10**high)
    candidates = [np.outer(10**exponents, mantissas).ravel() for mantissas in _TICK_MANTISSAS]
    candidates.append(10 ** exponents[exponents % np.ceil(len(exponents) / 6) == 0])
    for candidate in [linear] if high - low < 0.6 else candidates:
        ticks = np.array([tick for tick in candidate if 10**low <= tick <= 10**high])
        if len(ticks) <= MAX_TICK_COUNT:
            break
    ax.set_xscale("log")
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_xticks([], minor=True)
    ax.set_xlim(10**low, 10**high)


def _format_p_value(p_value: float) -> str:
    return "" if np.isnan(p_value) else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _format_interval(limits: Iterable[float], is_ratio: bool) -> str:
    estimate, lower, upper = limits
    if np.isnan(estimate):
        return "no estimate"
    decimals = 1 - int(np.floor(np.log10((upper - lower) / 2))) if np.inf > upper > lower else 3
    if is_ratio:  # at least two decimals, and one significant digit of the lower limit
        decimals = max(decimals, 2, -int(np.floor(np.log10(max(lower, 1e-9)))))
    style = f".{max(decimals, 0)}f" if -5 <= decimals <= 6 else ".3g"
    return f"{estimate:{style}} ({lower:{style}}, {upper:{style}})".replace("-", "−")


def _select_terms(all_terms: list[str], terms: str | Iterable[str] | None) -> list[str]:
    if terms is None:
        return [term for term in all_terms if not _is_intercept(term)] or all_terms
    return [all_terms[j] for j in find_parameter_indices(terms, all_terms, None)]


def _is_intercept(term: str) -> bool:
    """A cut-point is `low|mid`; a bar inside brackets belongs to a label or to a split effect."""
    stem = term.partition("[")[0]
    return stem in ("Intercept", "const") or ("|" in stem and ":" not in stem)
