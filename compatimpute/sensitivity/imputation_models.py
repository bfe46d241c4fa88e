"""Comparison of one analysis model's pooled estimates across imputation models."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning

from compatimpute._common import check_n_imputations, make_rng
from compatimpute._typing import Seed
from compatimpute.analysis import (
    AnalysisModel,
    BoundModel,
    Combined,
    join_names,
)
from compatimpute.data import Table
from compatimpute.imputers import (
    AdditiveBaselineImputer,
    BaseImputer,
    Imputations,
    InteractionCompatibleImputer,
    OrdinalOutcomeImputer,
)
from compatimpute.imputers.inputs import bind_analysis_model
from compatimpute.predictors import CONTINUOUS_KINDS
from compatimpute.selection import ColumnOptions, infer_column_spec

COMPLETE_CASES = "complete cases"
_COLUMNS = ["estimate", "std_error", "lower", "upper", "p_value", "fmi", "mc_error", "n_rows"]


def compare_imputation_models(
    X: Any,
    y: Any,
    formula: str | None,
    imputers: Mapping[Hashable, Any] | None = None,
    *,
    family: str = "auto",
    categories: Sequence[Any] | None = None,
    link: str = "logit",
    nonproportional: Sequence[str] | None = None,
    exposure: Hashable | None = None,
    entry: Hashable | None = None,
    cause: int | None = None,
    complete_cases: bool = True,
    n_imputations: int = 20,
    alpha: float = 0.05,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Pool one analysis under several imputation models, and stack the estimates.

    Parameters
    ----------
    X, y
        As for an imputer's ``fit``.
    formula : str or None
        The right-hand side of the analysis. None means main effects.
    imputers : dict, default=None
        From names to this package's imputers, or to `Imputations` of the same X and y. By default:
        ``"compatible"``; ``"compatible, normal"``, with plain normal predictor models, if a
        continuous column is incomplete; ``"additive, factor"`` for a categorical y; and
        ``"additive, score"`` unless y is binary or its labels have no order.
    family, categories, link, nonproportional, exposure, entry, cause
        The rest of the analysis model, as ``Imputations.pool`` takes them.
    complete_cases : bool, default=True
        Add the fit to the rows with no missing value in y or in the formula's columns.
    n_imputations : int, default=20
    alpha : float, default=0.05
        One minus the intervals' coverage.
    random_state : int, RandomState or Generator, default=None
        Seeds each imputer that has no seed of its own.

    Returns
    -------
    DataFrame
        A row for each ``imputer`` and ``term``, with ``estimate``, ``std_error``, ``lower``,
        ``upper``, ``p_value``, ``fmi``, ``mc_error``, ``n_rows`` and ``note``. A model that
        cannot be fitted has NaN and its message in ``note``, and gives a ``FitFailedWarning``.

    Examples
    --------
    >>> from compatimpute.datasets import make_interaction
    >>> X, y = make_interaction(300, random_state=0)
    >>> table = compare_imputation_models(X, y, "x * z", random_state=0)
    >>> table.query("term == 'x:z'")["imputer"].tolist()
    ['compatible', 'compatible, normal', 'additive, score', 'complete cases']
    """
    check_n_imputations(n_imputations, minimum=2)
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha must lie between 0 and 1, such as 0.05; got {alpha!r}.")
    model = AnalysisModel(
        formula, family, categories, link, nonproportional, exposure, entry, cause
    )
    bound, rng = bind_analysis_model(model, X, y), make_rng(random_state)
    imputers = _make_default_imputers(bound) if imputers is None else imputers
    _check_imputers(imputers, bound, complete_cases)

    def impute_and_pool(source: Any, seed: int) -> pd.DataFrame:
        if isinstance(source, BaseImputer):
            seed_params = {"random_state": seed} if source.random_state is None else {}
            source = clone(source).set_params(**seed_params).fit_impute(X, y, n_imputations)
        return _pool_imputations(source, bound, alpha)

    fits = {
        name: partial(impute_and_pool, v, int(rng.integers(2**31))) for name, v in imputers.items()
    }
    if complete_cases:
        fits[COMPLETE_CASES] = partial(_fit_complete_cases, bound, alpha)
    tables = []
    for name, fit in fits.items():
        estimates = _try_fit(name, fit, bound).reindex(columns=[*_COLUMNS, "note"]).reset_index()
        estimates.insert(0, "imputer", pd.Series([name] * len(estimates)))
        tables.append(estimates)
    return pd.concat(tables, ignore_index=True).astype({"n_rows": "Int64"})


def _make_default_imputers(bound: BoundModel) -> dict[Hashable, Any]:
    model, outcome, formula = bound.model, bound.outcome, bound.formula.text
    levels = outcome.levels
    compatible: BaseImputer = InteractionCompatibleImputer(
        formula,
        family=bound.family.name,
        categories=levels,
        exposure=model.exposure,
        entry=model.entry,
    )
    if model.link != "logit" or model.nonproportional_terms:
        compatible = OrdinalOutcomeImputer(
            formula,
            categories=levels,
            link=model.link,
            nonproportional=model.nonproportional_terms or None,
        )
    imputers: dict[Hashable, Any] = {"compatible": compatible}
    if _has_incomplete_continuous(bound.table):
        imputers["compatible, normal"] = clone(compatible).set_params(predictors="normal")
    cluster = bound.formula.cluster_index
    baseline = partial(
        AdditiveBaselineImputer,
        cluster=None if cluster is None else bound.table.columns[cluster].name,
    )
    if levels is not None:
        imputers["additive, factor"] = baseline(outcome="factor", categories=levels)
    has_order = outcome.kind == "ordinal" or all(isinstance(v, Real) for v in levels or ())
    if has_order and len(levels or ()) != 2:  # with two levels, the score equals the factor
        order = sorted(levels or ()) if outcome.kind == "nominal" else levels  # type: ignore[type-var]
        imputers["additive, score"] = baseline(outcome="score", categories=order)
    return imputers


def _has_incomplete_continuous(table: Table) -> bool:
    return any(
        infer_column_spec(column, j, table.values.T, ColumnOptions()).kind in CONTINUOUS_KINDS
        for j, column in enumerate(table.columns)
        if len(table.missing_row_indices[j])
    )


def _check_imputers(imputers: Any, bound: BoundModel, complete_cases: bool) -> None:
    if not isinstance(imputers, Mapping) or not imputers:
        raise ValueError(
            "imputers must be a dict from names to imputers or Imputations, such as "
            f"{{'ordinary': AdditiveBaselineImputer()}}; got {imputers!r}."
        )
    if complete_cases and COMPLETE_CASES in imputers:
        raise ValueError(f"The name {COMPLETE_CASES!r} is reserved, unless complete_cases=False.")
    for name, source in imputers.items():
        if not isinstance(source, BaseImputer | Imputations):
            raise ValueError(
                f"imputers[{name!r}] must be one of this package's imputers, or Imputations; got "
                f"{source!r}. Imputations.from_long reads the tables that other software imputed."
            )
        if isinstance(source, Imputations) and not _has_same_data(source, bound):
            raise ValueError(f"imputers[{name!r}] contains imputations of another X or y.")


def _has_same_data(imputations: Imputations, bound: BoundModel) -> bool:
    """Compare the formula's columns and y; auxiliary columns may differ between models."""
    completions, table = imputations.completions, bound.table
    if completions.outcome is None or len(completions.table.values) != len(table.values):
        return False
    imputed_columns = _decode_columns(completions.table)
    names = [table.columns[j].name for j in bound.formula.variables]
    input_columns = _decode_columns(table)
    pairs = [(input_columns[name], imputed_columns.get(name)) for name in names]
    pairs.append(
        (_decode_column(bound.outcome.table, 0), _decode_column(completions.outcome.table, 0))
    )
    return all(actual is not None and expected.equals(actual) for expected, actual in pairs)


def _decode_columns(table: Table) -> dict[Hashable, pd.Series]:
    return {column.name: _decode_column(table, j) for j, column in enumerate(table.columns)}


def _decode_column(table: Table, j: int) -> pd.Series:
    """Return a column as labels, or as float32 to tolerate the rounding of a text file."""
    values, levels = pd.Series(table.values[:, j]), table.columns[j].levels
    labels = values if levels is None else values.map(dict(enumerate(levels)))
    is_numeric = all(isinstance(level, Real) for level in levels or ())
    return labels.astype(np.float32) if is_numeric else labels


def _pool_imputations(imputations: Imputations, bound: BoundModel, alpha: float) -> pd.DataFrame:
    options: dict[str, Any] = asdict(bound.model) | {
        "formula": bound.formula.text,
        "family": bound.family.name,
        "categories": bound.outcome.levels,
    }
    del options["unused_auxiliaries"]
    pooled = imputations.pool(**options)
    n_rows = len(bound.table.values)
    return pooled.summary(alpha=alpha).assign(n_rows=n_rows, note=" ".join(pooled.notes))


def _fit_complete_cases(bound: BoundModel, alpha: float) -> pd.DataFrame:
    fit, n_rows = bound.fit_complete_cases()
    invalid = fit.aliased | fit.diverged
    estimate, error = np.where(invalid, np.nan, [fit.params, np.sqrt(fit.cov.diagonal())])
    df, zero = np.full(len(invalid), fit.df_residual), np.zeros(len(invalid))
    lower, upper = Combined(estimate, error, df, zero, zero, zero).compute_interval(alpha)
    with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has zero standard error
        p_value = 2 * stdtr(df, -np.abs(estimate / error))
    note = (
        f"The complete rows do not determine {join_names(bound.names, invalid)}."
        if invalid.any()
        else ""
    )
    columns = dict(zip(_COLUMNS, [estimate, error, lower, upper, p_value], strict=False))
    return pd.DataFrame(columns, _make_term_index(bound)).assign(n_rows=n_rows, note=note)


def _try_fit(name: Hashable, fit: Callable[[], pd.DataFrame], bound: BoundModel) -> pd.DataFrame:
    try:
        return fit()
    except ValueError as error:
        warnings.warn(f"{name!r} has no estimates: {error}", FitFailedWarning, stacklevel=3)
        return pd.DataFrame({"note": str(error)}, _make_term_index(bound))


def _make_term_index(bound: BoundModel) -> pd.Index:
    return pd.Index(bound.names, name="term")
