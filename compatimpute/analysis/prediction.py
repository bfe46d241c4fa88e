"""Pooled predictions, with intervals that stay within the outcome's range."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy.special import expit

from compatimpute._typing import Array
from compatimpute.analysis.fits import ModelFits
from compatimpute.analysis.identification import emit_warnings
from compatimpute.analysis.model import BoundModel, ModelFit, read_exposure
from compatimpute.analysis.rubin import combine_estimates
from compatimpute.analysis.survival_metadata import list_causes
from compatimpute.data import Column, Table, read_table_like

_STEP = 1e-4  # of a standard error, for the delta method's derivatives
_TINY = np.finfo(float).tiny
UNDETERMINED_VARIANCE = 1e4  # on the log or logit scale, in a fit with separation


def pool_predictions(fits: ModelFits, X: Any, alpha: float) -> pd.DataFrame:
    """Pool each imputation's predictions for the rows of X."""
    bound = fits.bound
    X = pd.DataFrame(X) if isinstance(X, Mapping) else X
    matrix, exposure = _read_rows(bound, X)
    link, inverse = _get_link(bound)

    def predict_both_scales(params: Array) -> Array:
        mean = bound.family.predict(params, matrix) * exposure
        return np.stack([mean, link(mean)])

    with np.errstate(over="ignore", invalid="ignore"):  # only where the rows are undetermined
        predictions = [_apply_delta_method(predict_both_scales, fit) for fit in fits.fits]
        values, variances = map(np.array, zip(*predictions, strict=True))
        pooled = combine_estimates(values, variances, min(fit.df_residual for fit in fits.fits))
        lower, upper = (inverse(limit[1]) for limit in pooled.compute_interval(alpha))
    results = np.stack([pooled.estimate[0], pooled.std_error[0], lower, upper])
    if (undetermined := _find_undetermined(fits, matrix, variances[:, 1])).any():
        results[:, undetermined] = np.nan
        n_rows = undetermined.any(axis=0).sum()
        emit_warnings([f"{n_rows} row(s) depend on terms that have no estimate, and get NaN."], 3)
    return _build_frame(results, bound, X.index if isinstance(X, pd.DataFrame) else None)


def _read_rows(bound: BoundModel, X: Any) -> tuple[Array, Array | float]:
    """Return the new rows' design and exposure."""
    exposure = bound.model.get_exposure_indices(bound.table)
    values = read_complete_rows(bound, X, exposure)
    scale = read_exposure(replace(bound.table, values=values), *exposure) if exposure else 1.0
    return bound.build_matrix(values), scale


def read_complete_rows(bound: BoundModel, X: Any, metadata_indices: Iterable[int]) -> Array:
    """Return (rows, columns) values of the formula's and the metadata columns; the rest are 0."""
    used = sorted(bound.formula.variables.union(metadata_indices))
    table, read = _read_columns(bound.table, X, used)
    values = np.zeros((len(table.values), len(bound.table.columns)))
    values[:, read] = table.values
    for j in used:
        if np.isnan(values[:, j]).any():
            raise ValueError(
                f"Column {bound.table.columns[j].name!r} has missing values. Impute them first, "
                "for example with the imputer's transform."
            )
    return values


def _read_columns(fitted: Table, X: Any, used: list[int]) -> tuple[Table, list[int]]:
    """Read the used columns of a frame by name, or all columns of an array by position."""
    frame: Any = nw.from_native(X, eager_only=True, pass_through=True)
    columns = fitted.columns
    if not nw.dependencies.is_into_dataframe(X):
        return read_table_like(X, columns), list(range(len(columns)))
    if not used:
        return read_table_like(np.zeros((len(frame), 1)), [Column("constant")]), [0]
    if absent := [columns[j].name for j in used if columns[j].name not in frame.columns]:
        raise ValueError(f"X lacks the columns {absent}, which the model uses.")
    selected = frame[:, [frame.columns.index(columns[j].name) for j in used]]
    return read_table_like(selected.to_native(), [columns[j] for j in used]), used


def _get_link(bound: BoundModel) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
    """Return the link function for the predictions' intervals, and its inverse."""
    if bound.outcome.levels is not None:
        return _compute_logit, expit
    if bound.outcome.kind == "numeric":
        return np.asarray, np.asarray
    return _compute_log, np.exp


def _compute_log(values: Array) -> Array:
    return np.log(np.maximum(values, _TINY))


def _compute_logit(probabilities: Array) -> Array:
    if len(probabilities) == 1:
        return _compute_log(probabilities) - _compute_log(
            np.maximum(1 - probabilities, np.finfo(float).eps)
        )
    # Summing the other categories keeps the digits that one minus a probability would lose.
    return _compute_log(probabilities) - _compute_log(
        (1 - np.eye(len(probabilities))) @ probabilities
    )


def _apply_delta_method(function: Callable[[Array], Array], fit: ModelFit) -> tuple[Array, Array]:
    """Return a function of the parameters at the estimates, and its variance."""
    steps = _STEP * fit.compute_cov_root().T
    squares = sum((function(fit.params + s) - function(fit.params - s)) ** 2 for s in steps)
    return function(fit.params), np.asarray(squares) / (2 * _STEP) ** 2


def _find_undetermined(fits: ModelFits, matrix: Array, variances: Array) -> Array:
    """Return the (outputs, rows) that depend on an aliased or infinite parameter."""
    flags = np.zeros(variances.shape[1:], dtype=bool)
    if any(fit.diverged.any() for fit in fits.fits):
        flags |= ~(variances < UNDETERMINED_VARIANCE).all(axis=0)
    if any(fit.aliased.any() for fit in fits.fits):
        for fitted, _ in fits.iter_designs():
            flags |= find_non_estimable_rows(fitted, matrix, fits.bound.find_aliased(fitted))
    return flags


def find_non_estimable_rows(fitted: Array, new: Array, aliased: Array) -> Array:
    """Return the new rows that violate the linear dependencies of the fitted design."""
    both = np.hstack([fitted, new]) - fitted.mean(axis=1, keepdims=True)
    n_rows = fitted.shape[1]
    sd = both[:, :n_rows].std(axis=1, keepdims=True)
    both /= np.where(sd > 0, sd, 1.0)
    kept, dependent = both[~aliased].T, both[aliased].T
    relation = np.linalg.lstsq(kept[:n_rows], dependent[:n_rows])[0]
    return (np.abs(dependent - kept @ relation)[n_rows:] > 1e-5).any(axis=1)


def _build_frame(results: Array, bound: BoundModel, index: pd.Index | None) -> pd.DataFrame:
    columns = pd.Index(["estimate", "std_error", "lower", "upper"])
    if results.shape[1] > 1:
        labels = bound.outcome.levels or list_causes(bound.outcome.values[1])
        columns = pd.MultiIndex.from_product([columns, pd.Index(labels)])
    return pd.DataFrame(results.reshape(len(columns), -1).T, index=index, columns=columns)
