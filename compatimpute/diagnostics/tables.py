"""Tables that compare observed with imputed values, and pooled with complete-case fits."""

from collections.abc import Hashable, Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.analysis import rubin
from compatimpute.analysis.fits import ModelFits
from compatimpute.analysis.model import BoundModel
from compatimpute.analysis.sandwich import CovarianceEstimator
from compatimpute.analysis.survival_metadata import list_causes
from compatimpute.data import Column
from compatimpute.diagnostics.context import Analysis, DiagnosticContext

N_BANDS = 4
SOURCES = ("observed", "imputed")
STATISTICS = ("count", "mean", "sd", "min", "max")
ESTIMATES = ["pooled", "pooled_se", "fmi", "complete_case", "complete_case_se"]


def build_distribution_table(context: DiagnosticContext) -> pd.DataFrame:
    """Summarise each incomplete numeric column's values within each group of y."""
    rows = [
        (column.name, group, *_summarize(observed[None]), *_summarize(draws))
        for column, group, observed, draws in _iter_groups(context, categorical=False)
    ]
    names = [f"{source}_{statistic}" for source in SOURCES for statistic in STATISTICS]
    return _build_frame(rows, ["column", "outcome"], names)


def build_proportion_table(context: DiagnosticContext) -> pd.DataFrame:
    """Return each incomplete categorical column's level proportions in each group of y."""
    rows = [
        (
            column.name,
            group,
            level,
            *_compute_proportion(observed[None], code),
            *_compute_proportion(draws, code),
        )
        for column, group, observed, draws in _iter_groups(context, categorical=True)
        for code, level in enumerate(column.levels or ())
    ]
    names = [f"{source}_{statistic}" for source in SOURCES for statistic in ("count", "share")]
    return _build_frame(rows, ["column", "outcome", "level"], names)


def build_estimate_table(context: DiagnosticContext) -> pd.DataFrame:
    """Return the pooled and complete-case fits; ``attrs["notes"]`` explains any NaN."""
    notes, parts = [], []
    for label, fit in (("pooled", _fit_pooled), ("complete-case", _fit_complete_cases)):
        try:
            part, fit_notes = fit(context.analysis) if context.has_analysis else (None, [])
        except ValueError as error:
            part, fit_notes = None, [f"There is no {label} fit. {error}"]
        notes += fit_notes
        parts += [] if part is None else [part]
    table = pd.concat(parts or [pd.DataFrame()], axis=1).reindex(columns=ESTIMATES)
    table.attrs["notes"] = notes
    return table.rename_axis("term")


def _fit_pooled(analysis: Analysis) -> tuple[pd.DataFrame, list[str]]:
    rubin.check_imputation_count(len(analysis.completions))
    estimates, notes = ModelFits(analysis.completions, analysis.model).get_estimates()
    variances = np.diagonal(estimates.cov, axis1=1, axis2=2)
    pooled = rubin.combine_estimates(estimates.params, variances, estimates.df_complete)
    columns = {"pooled": pooled.estimate, "pooled_se": pooled.std_error, "fmi": pooled.fmi}
    return pd.DataFrame(columns, index=list(estimates.names)), notes


def _fit_complete_cases(analysis: Analysis) -> tuple[pd.DataFrame, list[str]]:
    bound = BoundModel(analysis.model, analysis.completions.table, analysis.outcome)
    fit, n_complete = bound.fit_complete_cases()
    if CovarianceEstimator(bound).is_sandwich:  # refit with the pooled fit's weights and covariance
        used = bound.table.values[:, sorted(bound.formula.variables)]
        is_complete = ~(np.isnan(used).any(axis=1) | bound.y.missing_mask)
        fit = ModelFits(
            analysis.completions.get_slice(slice(1)), analysis.model, is_complete[None]
        ).fits[0]
    count = f"{n_complete:,} of {len(bound.table.values):,} rows are complete"
    columns = {"complete_case": fit.params, "complete_case_se": np.sqrt(np.diag(fit.cov))}
    table = pd.DataFrame(columns, index=list(bound.names))
    table.loc[fit.aliased | fit.diverged] = np.nan
    return table, [f"{count}."]


def _iter_groups(
    context: DiagnosticContext, categorical: bool
) -> Iterator[tuple[Column, Hashable, Array, Array]]:
    """Yield each column and group, with its observed values and (imputations, rows) draws."""
    groups = split_by_outcome(context)
    for j in context.incomplete:
        if (context.table.columns[j].levels is not None) == categorical:
            values, missing_rows = context.table.values[:, j], context.table.missing_row_indices[j]
            for label, rows in groups:
                observed = values[rows & ~np.isnan(values)]
                draws = context.completions.get_imputed_column(j)[:, rows[missing_rows]]
                yield context.table.columns[j], label, observed, draws
    for column, observed, draws in context.outcome_draws:
        if (column.levels is not None) == categorical:
            yield column, "all", observed, draws


def split_by_outcome(context: DiagnosticContext) -> list[tuple[Hashable, Array]]:
    """Return y's categories, quantile bands or event status, each with a mask of its rows."""
    if not context.has_analysis:
        return [("all", np.ones(len(context.table.values), dtype=bool))]
    outcome = context.analysis.outcome
    y, groups = outcome.values[0], []
    if outcome.levels is not None:
        groups = [(level, y == code) for code, level in enumerate(outcome.levels)]
    elif outcome.kind == "survival":
        causes = list_causes(outcome.values[1])
        labels = {cause: "event" if causes == [1] else f"cause {cause}" for cause in causes}
        for status, label in ({0: "censored"} | labels).items():
            bands = split_by_quantile(
                np.where(outcome.values[1] == status, y, np.nan), N_BANDS // 2
            )
            groups += [(f"{label}, {band}", rows) for band, rows in bands]
    else:
        groups += split_by_quantile(y, N_BANDS)
    return [group for group in [*groups, ("(missing)", np.isnan(y))] if group[1].any()]


def split_by_quantile(y: Array, count: int) -> list[tuple[str, Array]]:
    if np.isnan(y).all():
        return []
    upper_limits = np.unique(
        np.nanquantile(y, np.arange(1, count + 1) / count, method="inverted_cdf")
    )
    masks = [(y > low) & (y <= high) for low, high in pairwise([-np.inf, *upper_limits])]
    digits = next(
        d
        for d in range(4, 18)
        if len({f"{limit:.{d}g}" for limit in upper_limits}) == len(upper_limits)
    )
    return [(f"{y[rows].min():.{digits}g} to {y[rows].max():.{digits}g}", rows) for rows in masks]


def _summarize(values: Array) -> tuple[float, ...]:
    if not values.size:
        return 0, *[np.nan] * 4
    sd = values.std(ddof=1) if values.size > 1 else np.nan
    return values.shape[1], values.mean(), sd, values.min(), values.max()


def _compute_proportion(codes: Array, code: int) -> tuple[int, float]:
    return codes.shape[1], float(np.mean(codes == code)) if codes.size else np.nan


def _build_frame(rows: list, keys: list[str], names: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=[*keys, *names]).set_index(keys)
