"""Compare imputers by the cross-validated score of a downstream estimator."""

from collections.abc import Hashable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import check_scoring
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline

from compatimpute._typing import Array
from compatimpute.data import Outcome, is_multioutput
from compatimpute.estimators.indexing import (
    mask_observed,
    read_target,
    take_params,
    take_rows,
    take_targets,
)
from compatimpute.estimators.sklearn_adapters import (
    DummyEncoder,
    adapt_imputer,
    prefix_sample_weight,
)
from compatimpute.evaluation.runner import EvaluationRunner, ImputerResult, check_imputers
from compatimpute.imputers import BaseImputer

type Fold = tuple[Array, Array]


def compare_imputers(
    imputers: Mapping[Hashable, Any],
    X: Any,
    y: Any,
    estimator: Any = None,
    *,
    cv: Any = 5,
    scoring: Any = None,
    groups: Any = None,
    params: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    verbose: Any = "auto",
) -> pd.DataFrame:
    """Cross-validate an estimator after each imputer, on the same folds.

    Parameters
    ----------
    imputers : dict
        From names to any scikit-learn imputers. Those in ``sklearn.impute`` get categories as
        dummies, and pass on a table of X's type. They and this package's impute a category absent
        from a training fold as a missing value. An entry with a ``predict`` method, such as a
        `MultipleImputationRegressor`, is scored without `estimator`. ``"passthrough"`` gives
        X to the estimator with its missing values.
    X : DataFrame or array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        Rows where it is missing are excluded from every fold.
    estimator : estimator, default=None
        The model that follows each imputer. None is histogram gradient boosting: a classifier if y
        contains labels or at most 10 distinct integers, else a regressor.
    cv : int, splitter or iterable of splits, default=5
        As in ``cross_val_score``, so a number of folds does not shuffle the rows.
    scoring : str, callable, list or dict, default=None
        A scikit-learn scorer, for which higher is better; the estimator's ``score`` by default.
        A list of names, or a dict from names to scorers, gives several metrics from each fit.
    groups : array-like of shape (n_samples,), default=None
        Labels for rows that must not be split between training and test.
    params : dict, default=None
        Parameters of the estimator's ``fit``, such as ``{"sample_weight": w}``, split with the
        rows. Under metadata routing they are routed as in ``cross_validate``, also to the scorers.
    n_jobs : int, default=None
        joblib workers, each taking one imputer on one fold at a time.
    verbose : "auto" or bool, default="auto"
        ``"auto"`` shows a progress bar once a run is long, in a terminal or a notebook.

    Returns
    -------
    DataFrame
        One row for each imputer, indexed by its name; with several metrics, one row for each
        ``imputer`` and ``metric``. ``score`` is the mean over folds, and
        ``difference`` the mean paired difference from the first imputer that did not fail.
        ``score_se`` and ``difference_se`` are standard errors that allow for the overlap of
        training sets (Nadeau and Bengio's correction). ``seconds`` is the mean time to fit and
        score a fold. An imputer that fails in any fold has NaN throughout and its message in
        ``error``, and gives a ``FitFailedWarning``.

    Examples
    --------
    >>> from sklearn.impute import KNNImputer, SimpleImputer
    >>> from sklearn.linear_model import Ridge
    >>> from compatimpute.datasets import make_interaction
    >>> X, y = make_interaction(200, random_state=0)
    >>> table = compare_imputers({"mean": SimpleImputer(), "knn": KNNImputer()}, X, y, Ridge())
    >>> list(table.columns)
    ['score', 'score_se', 'difference', 'difference_se', 'seconds', 'error']
    """
    check_imputers(imputers, allow_passthrough=True)
    outcome, params = read_target(X, y), dict(params or {})
    estimator = _make_default_estimator(outcome, y) if estimator is None else estimator
    groups = params.pop("groups", None) if groups is None else groups
    folds = _make_folds(cv, X, outcome, groups, is_classifier(estimator))
    check_scoring(estimator, scoring)  # An invalid scorer must raise, not count as failures.
    metrics = list(scoring) if isinstance(scoring, list | tuple | set | dict) else None

    has_y = mask_observed(outcome)
    rows, new_indices = np.flatnonzero(has_y), np.cumsum(has_y) - 1
    folds = [(new_indices[train], new_indices[test]) for train, test in folds]
    data = take_rows(X, rows), take_targets(y, rows), take_params(params, rows, len(has_y))
    keys = [f"test_{name}" for name in metrics or ["score"]]
    evaluate = partial(_fit_score, estimator, scoring, keys, *data)
    runner = EvaluationRunner(evaluate, folds, (len(keys) + 1,), "fold")
    results = runner.run(imputers, n_jobs, verbose)
    tables = [_summarise_folds(results, folds, k) for k in range(len(keys))]
    if metrics is None:
        return tables[0]
    table = pd.concat(tables, keys=metrics, names=["metric"]).swaplevel()
    return table.iloc[np.arange(len(table)).reshape(len(metrics), -1).T.ravel()]


def _make_default_estimator(outcome: Outcome, y: Any) -> Pipeline:
    if len(outcome.fields) > 1 or is_multioutput(y, "auto"):
        raise ValueError(
            "A survival or multi-output y has no default model. Pass estimator= and scoring=."
        )
    is_numeric = outcome.levels is None
    boosting = HistGradientBoostingRegressor if is_numeric else HistGradientBoostingClassifier
    return make_pipeline(DummyEncoder(), boosting(random_state=0))


def _make_folds(cv: Any, X: Any, outcome: Outcome, groups: Any, stratify: bool) -> list[Fold]:
    """Split all rows, which explicit splits index, then drop the rows with a missing y."""
    has_y, labels = mask_observed(outcome), pd.Series(outcome.values[-1])
    labels = labels.fillna(labels.mode()[0]).to_numpy()
    if groups is not None:
        groups = _validate_groups(groups, len(labels))
        if cv is None or isinstance(cv, Integral):
            cv = (StratifiedGroupKFold if stratify else GroupKFold)(5 if cv is None else cv)
    rows = np.arange(len(labels))
    splits = check_cv(cv, labels, classifier=stratify).split(X, labels, groups)
    folds = [(rows[train][has_y[train]], rows[test][has_y[test]]) for train, test in splits]
    if not folds or not all(len(train) and len(test) for train, test in folds):
        raise ValueError("cv must give folds that each have training and test rows with a y.")
    if groups is not None and any(np.isin(groups[b], groups[a]).any() for a, b in folds):
        raise ValueError(
            "cv puts rows of one group in both training and test. Pass a number of folds, or a "
            "splitter for groups such as GroupKFold."
        )
    return folds


def _validate_groups(groups: Any, n_rows: int) -> Array:
    labels = np.asarray(groups).ravel()
    if len(labels) != n_rows or pd.isna(labels).any():
        raise ValueError(
            f"groups must have a label for each of the {n_rows} rows; it has "
            f"{pd.notna(labels).sum()}."
        )
    return labels


def _fit_score(
    estimator: Any,
    scoring: Any,
    keys: list[str],
    X: Any,
    y: Any,
    params: dict[str, Any],
    imputer: Any,
    fold: Fold,
) -> list[float]:
    """Return the fold's scores, and then its time in seconds."""
    if hasattr(imputer, "predict"):
        model, params = clone(imputer), prefix_sample_weight(imputer, params)
    else:
        model = Pipeline([("imputer", adapt_imputer(imputer, X)), ("estimator", clone(estimator))])
        if not get_config()["enable_metadata_routing"]:
            params = {
                f"estimator__{k}": x for k, x in prefix_sample_weight(estimator, params).items()
            }
    # A rare category may occur only in the test fold, which must not count as a failure.
    for component in model.get_params().values():
        if isinstance(component, BaseImputer):
            component.set_params(handle_unknown="missing")
    result = cross_validate(
        model, X, y, cv=[fold], scoring=scoring, params=params, error_score="raise"
    )
    return [*(result[key][0] for key in keys), result["fit_time"][0] + result["score_time"][0]]


def _summarise_folds(
    results: Mapping[Hashable, ImputerResult], folds: list[Fold], metric_index: int
) -> pd.DataFrame:
    index = pd.Index(list(results), name="imputer", tupleize_cols=False)
    metrics = np.array([result.metrics for result in results.values()])
    scores, errors = (
        pd.DataFrame(metrics[..., metric_index], index),
        [r.error for r in results.values()],
    )
    differences = scores - scores.iloc[errors.index(None) if None in errors else 0]
    # Folds share training rows, so their scores vary less than independent ones would.
    n_train, n_test = np.mean([(len(train), len(test)) for train, test in folds], axis=0)
    factor = np.sqrt(1 / len(folds) + n_test / n_train)
    columns = {
        "score": scores.mean(axis=1, skipna=False),
        "score_se": factor * scores.std(axis=1, skipna=False),
        "difference": differences.mean(axis=1, skipna=False),
        "difference_se": factor * differences.std(axis=1, skipna=False),
        "seconds": metrics[..., -1].mean(axis=1),
        "error": errors,
    }
    return pd.DataFrame(columns, index)
