"""Compare imputers by the bias of an analysis model's coefficients after amputation."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from compatimpute._common import check_count, check_n_imputations, make_rng
from compatimpute._typing import Array, Seed
from compatimpute.analysis import AnalysisModel, BoundModel, ModelFit
from compatimpute.data import Table, read_table, read_table_like
from compatimpute.estimators.imputer_adapters import make_adapter
from compatimpute.estimators.indexing import mask_observed, take_rows, take_targets
from compatimpute.evaluation.amputation import Names, ampute, find_column_indices
from compatimpute.evaluation.runner import EvaluationRunner, ImputerResult, check_imputers
from compatimpute.imputers.inputs import bind_analysis_model


def compare_coefficients(
    imputers: Mapping[Hashable, Any],
    X: Any,
    y: Any,
    formula: str,
    *,
    columns: Names = None,
    fraction: float = 0.3,
    mechanism: str = "mar",
    by: Names = None,
    strength: float = 1.0,
    n_repeats: int = 20,
    n_imputations: int = 5,
    n_jobs: int | None = None,
    verbose: Any = "auto",
    random_state: Seed = None,
    **model: Any,
) -> pd.DataFrame:
    """Ampute the data repeatedly, and measure each imputer's shift of each coefficient.

    The reference is the analysis of the rows in which y and the formula's columns are all observed.
    Those rows are amputed, and every imputer gets the same missing values.

    Parameters
    ----------
    imputers : dict
        From names to imputers. This package's give `n_imputations` tables from one fit. Any other
        is fitted that many times with different seeds, or once if deterministic; it must return X's
        columns on their own scale. Estimates are averaged over the tables, as in Rubin's rules.
    X : DataFrame or array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,), or (n_samples, 2) for time and event
    formula : str
        The right-hand side of your analysis.
    columns : name or list of names, default=None
        The columns to ampute; by default, each of the formula's columns that is not in `by`.
    fraction, mechanism, by, strength
        As in `ampute`. By default, 30% of each column goes missing at random given y.
    n_repeats : int, default=20
        The number of independent amputations.
    n_imputations : int, default=5
    n_jobs : int, default=None
        joblib workers. The result is the same for any number.
    verbose : "auto" or bool, default="auto"
        ``"auto"`` shows a progress bar once a run is long, in a terminal or a notebook.
    random_state : int, RandomState or Generator, default=None
        The seed of the amputations and of every imputer, whose own seeds it replaces.
    **model
        ``family``, ``categories``, ``link``, ``nonproportional`` or ``exposure`` of the analysis.

    Returns
    -------
    DataFrame
        Indexed by imputer and term. ``reference`` and ``reference_se`` are the estimate and its
        standard error before amputation. ``estimate`` is the mean over repeats, ``shift`` its
        distance from the reference, and ``mc_error`` the Monte Carlo standard error of both.
        ``shift_in_se``, ``mc_error_in_se`` and ``rmse_in_se``, the root mean square distance of
        one repeat, are in units of ``reference_se``. An imputer that fails in any repeat has NaN
        and its message in ``error``, and gives a ``FitFailedWarning``.

    Examples
    --------
    >>> from sklearn.impute import SimpleImputer
    >>> from compatimpute.datasets import make_interaction
    >>> X, y = make_interaction(missing_fraction=0, random_state=0)
    >>> table = compare_coefficients({"mean": SimpleImputer()}, X, y, "x * z", random_state=0)
    >>> bool(table.loc[("mean", "x:z"), "shift_in_se"] < -2)
    True
    """
    check_imputers(imputers)
    check_count("n_repeats", n_repeats, minimum=2)
    check_n_imputations(n_imputations)
    X, y, bound = _drop_incomplete(X, y, formula, model)
    reference = _fit_identified(bound, bound.table.values)
    columns = _get_formula_columns(bound, by) if columns is None else columns
    options: dict[str, Any] = {"fraction": fraction, "mechanism": mechanism, "strength": strength}
    ampute_data = partial(ampute, X, bound.y.values, columns=columns, by=by, **options)
    ampute_data(random_state=0)  # Invalid parameters must raise, not count as imputer failures.
    seeds = make_rng(random_state).integers(2**31, size=(n_repeats, 2)).tolist()
    experiment = _Experiment(bound, ampute_data, y, n_imputations)
    runner = EvaluationRunner(experiment.estimate_coef, seeds, reference.params.shape, "repeat")
    results = runner.run(imputers, n_jobs, verbose)
    tables = [_summarise_result(result, reference, bound.names) for result in results.values()]
    names = pd.Index(list(results), tupleize_cols=False)
    return pd.concat(tables, keys=names, names=["imputer", "term"])


@dataclass(frozen=True)
class _Experiment:
    """Ampute, impute and fit. Reusing the reference design fixes centres, scales and knots."""

    bound: BoundModel
    ampute_data: Callable[..., Any]
    y: Any
    n_imputations: int

    def estimate_coef(self, imputer: Any, seeds: list[int]) -> Array:
        completions = self._impute(imputer, self.ampute_data(random_state=seeds[0]), seeds[1])
        return np.mean([_fit_identified(self.bound, x).params for x in completions], axis=0)

    def _impute(self, imputer: Any, X: Any, seed: int) -> Iterator[Array]:
        adapter = make_adapter(imputer, self.n_imputations, seed)
        if adapter.is_deterministic:
            adapter = make_adapter(imputer, 1, seed)
        incomplete = read_table_like(X, self.bound.table.columns)
        return (_align_columns(table, incomplete) for table in adapter.fit_impute(X, self.y))


def _drop_incomplete(X: Any, y: Any, formula: str, options: Any) -> tuple[Any, Any, BoundModel]:
    model = AnalysisModel(None).with_changes(read_table(X), formula, **options)
    bound = bind_analysis_model(model, X, y)
    is_incomplete = np.isnan(bound.table.values[:, sorted(bound.formula.variables)]).any(axis=1)
    rows = np.flatnonzero(mask_observed(bound.outcome) & ~is_incomplete)
    if not len(rows):
        raise ValueError("No row has y and all of the formula's columns observed.")
    X, y = take_rows(X, rows), take_targets(y, rows)
    return X, y, bind_analysis_model(model, X, y)


def _get_formula_columns(bound: BoundModel, by: Names) -> list[Hashable]:
    names = [column.name for column in bound.table.columns]
    by_indices = [] if by is None else find_column_indices(names, by, "by")
    return [names[j] for j in sorted(bound.formula.variables) if j not in by_indices]


def _fit_identified(bound: BoundModel, values: Array) -> ModelFit:
    fit = bound.fit(values, bound.y)
    if (unidentified := fit.aliased | fit.diverged).any() or fit.df_residual < 1:
        terms = [name for name, flag in zip(bound.names, unidentified, strict=True) if flag]
        raise ValueError(
            f"The {len(values)} complete rows do not determine {terms or 'the standard errors'}. "
            "Use fewer terms, or merge sparse categories."
        )
    return fit


def _align_columns(completed: Any, incomplete: Table) -> Array:
    """Read an imputer's output, by name if it kept X's names and else by index."""
    names = [column.name for column in incomplete.columns]
    frame = nw.from_native(completed, pass_through=True)
    actual = list(getattr(frame, "columns", ()))
    index = [actual.index(n) for n in names] if set(names) <= set(actual) else slice(len(names))
    values = read_table_like(
        nw.to_native(frame[:, index], pass_through=True), incomplete.columns
    ).values
    is_unchanged = np.isclose(values, incomplete.values, rtol=1e-6, atol=0)
    is_invalid = np.isnan(values) | ~(is_unchanged | np.isnan(incomplete.values))
    if is_invalid.any():
        raise ValueError(
            f"Column {names[is_invalid.any(axis=0).argmax()]!r} has missing values or changed "
            "observed values after imputation. The imputer must only replace X's missing values."
        )
    return values


def _summarise_result(
    results: ImputerResult, reference: ModelFit, terms: tuple[str, ...]
) -> pd.DataFrame:
    shifts, error = results.metrics - reference.params, np.sqrt(np.diag(reference.cov))
    table = pd.DataFrame({"reference": reference.params, "reference_se": error}, list(terms))
    table["estimate"] = results.metrics.mean(axis=0)
    table["shift"] = shifts.mean(axis=0)
    table["mc_error"] = shifts.std(axis=0, ddof=1) / np.sqrt(len(shifts))
    table["shift_in_se"] = table["shift"] / error
    table["mc_error_in_se"] = table["mc_error"] / error
    table["rmse_in_se"] = np.sqrt((shifts**2).mean(axis=0)) / table["reference_se"]
    return table.assign(error=results.error)
