"""Amputation: generate missing values under an MCAR, MAR or MNAR mechanism."""

from collections.abc import Hashable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from compatimpute._common import make_rng
from compatimpute._typing import Array, Seed
from compatimpute.data import (
    Column,
    Frame,
    NamedFrame,
    PandasFrame,
    get_column_index,
    open_table,
    parse_labels,
)
from compatimpute.estimators.indexing import read_target
from compatimpute.imputers import check_choice

type Names = Hashable | Iterable[Hashable]

MECHANISMS = ("mcar", "mar", "mnar")
_MAX_EXACT_INTEGER = 2**53


def ampute(
    X: Any,
    y: Any = None,
    *,
    columns: Names = None,
    fraction: float = 0.3,
    mechanism: str = "mar",
    by: Names = None,
    strength: float = 1.0,
    random_state: Seed = None,
) -> Any:
    """Return a copy of X with some of its values set to missing.

    Parameters
    ----------
    X : DataFrame or array-like of shape (n_samples, n_features)
        It may already have missing values.
    y : array-like, default=None
        The outcome, on which missingness depends under ``"mar"`` unless `by` is given.
    columns : name or list of names, default=None
        The columns to ampute; every column outside `by` by default. An array's columns are
        ``x0``, ``x1``, ... or their indices.
    fraction : float, default=0.3
        The proportion of each column's observed values to remove, exact to the nearest row.
    mechanism : {"mar", "mcar", "mnar"}, default="mar"
        Under ``"mcar"`` all rows have the same probability. Under ``"mnar"`` it rises with the
        column's own value. Under ``"mar"`` it rises with a predictor of missingness: the columns in
        `by`, else y, else the columns that are not amputed. If there are none, each row keeps one
        random column, which predicts missingness in its other columns.
    by : name or list of names, default=None
        The predictors of missingness under ``"mar"``.
    strength : float, default=1.0
        The log odds ratio of missingness, per standard deviation of the predictor's rank.
        Categories rank in their order. If negative, low predictor values have more missingness.
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    DataFrame or ndarray
        Of X's type. A dtype is widened only if it cannot represent a missing value.

    Examples
    --------
    >>> from compatimpute.datasets import make_interaction
    >>> X, y = make_interaction(100, missing_fraction=0, random_state=0)
    >>> ampute(X, y, columns="x", random_state=0).isna().sum().to_dict()
    {'x': 30, 'z': 0}
    """
    _check_parameters(fraction, mechanism, by, strength)
    rng = make_rng(random_state)
    frame, restore = open_table(X)
    predictors = [] if by is None else find_column_indices(frame.names, by, "by")
    amputed = _select_columns(frame.names, columns, predictors)
    values = np.array([_get_sort_keys(frame, j) for j in amputed])
    if mechanism == "mar":
        outcome = None if y is None else read_target(X, y).values[0]
        risk = _compute_mar_risk(frame, amputed, predictors, outcome, rng)
    else:
        risk = _standardise_ranks(values) if mechanism == "mnar" else np.zeros(values.shape)
    # Thresholding this score is a logistic model whose intercept gives the requested fraction.
    latent = strength * risk + rng.logistic(size=values.shape)
    missing_mask = np.zeros((len(frame), len(frame.names)), dtype=bool)
    for j, column, score in zip(amputed, values, latent, strict=True):
        missing_mask[_select_top_rows(score, ~np.isnan(column), fraction, frame.names[j]), j] = True
    return restore(apply_mask(frame, missing_mask))


def find_column_indices(names: Sequence[Hashable], keys: Any, parameter: str) -> list[int]:
    """Return the sorted indices of one or more columns, given by name or index."""
    is_scalar = not pd.api.types.is_list_like(keys) or (type(keys) is tuple and keys in names)
    columns = [Column(name) for name in names]
    indices = sorted({get_column_index(columns, name) for name in ([keys] if is_scalar else keys)})
    if not indices:
        raise ValueError(f"{parameter} must name at least one column, or be None.")
    return indices


def _check_parameters(fraction: Any, mechanism: str, by: Names, strength: Any) -> None:
    check_choice("mechanism", mechanism, MECHANISMS)
    if not (isinstance(fraction, Real) and 0 <= float(fraction) <= 1):
        raise ValueError(f"fraction must lie between 0 and 1, such as 0.3; got {fraction!r}.")
    if not (isinstance(strength, Real) and np.isfinite(float(strength))):
        raise ValueError(f"strength must be a finite number; got {strength!r}.")
    if by is not None and mechanism != "mar":
        raise ValueError(f"by= is for mechanism='mar'; got mechanism={mechanism!r}.")


def _select_columns(names: Sequence[Hashable], columns: Names, predictors: list[int]) -> list[int]:
    others = [j for j in range(len(names)) if j not in predictors]
    amputed = others if columns is None else find_column_indices(names, columns, "columns")
    if not amputed:
        raise ValueError("X has no column outside by= to ampute.")
    if overlap := [names[j] for j in amputed if j in predictors]:
        raise ValueError(
            f"{overlap} cannot be in both columns= and by=: missingness that depends on removed "
            "values is not at random. Use mechanism='mnar' for that."
        )
    return amputed


def _get_sort_keys(frame: Frame, j: int) -> Array:
    """Return numbers in the order of column j's values, with NaN for its missing values."""
    cells = frame.read_cells(j)
    if cells.labels is None or cells.ordered:
        return cells.values
    numbers = parse_labels(cells)
    return cells.recode(
        rankdata(list(map(str, cells.labels))) if np.isnan(numbers).any() else numbers
    )


def _standardise_ranks(values: Array) -> Array:
    """Return standardised ranks within each row of `values`, with 0 for a missing value."""
    n_observed = (~np.isnan(values)).sum(axis=1, keepdims=True)
    centred = np.nan_to_num(rankdata(values, axis=1, nan_policy="omit") - (n_observed + 1) / 2)
    std = np.sqrt((centred**2).sum(axis=1, keepdims=True) / np.maximum(n_observed, 1))
    return centred / np.where(std > 0, std, 1)


def _compute_mar_risk(
    frame: Frame,
    amputed: list[int],
    predictors: list[int],
    y: Array | None,
    rng: np.random.Generator,
) -> Array:
    """Return each cell's risk from values that stay observed; NaN if it must stay observed."""
    if y is not None and not predictors:
        return _standardise_ranks(y[None])
    predictors = predictors or [j for j in range(len(frame.names)) if j not in amputed]
    ranks = _standardise_ranks(np.array([_get_sort_keys(frame, j) for j in predictors or amputed]))
    if predictors:
        return _standardise_ranks(ranks.mean(axis=0, keepdims=True))
    kept_columns = rng.permutation(len(frame)) % len(amputed)
    is_kept = kept_columns == np.arange(len(amputed))[:, None]
    return np.where(is_kept, np.nan, ranks[kept_columns, np.arange(len(frame))])


def _select_top_rows(score: Array, is_observed: Array, fraction: float, name: Hashable) -> Array:
    n_missing = round(fraction * int(is_observed.sum()))
    rows = np.flatnonzero(is_observed & ~np.isnan(score))
    if n_missing > len(rows):
        raise ValueError(
            f"Too few values would stay observed to ampute column {name!r} with mechanism='mar'. "
            "Pass y or by=, list fewer columns=, or use mechanism='mcar'."
        )
    return rows[np.argsort(-score[rows])[:n_missing]]


def apply_mask(frame: Frame, missing_mask: Array) -> Any:
    if not missing_mask.any():
        return frame.data
    if not isinstance(frame, NamedFrame):
        result = frame.data.astype(_get_nullable_dtype(frame.data))
        result[missing_mask] = np.nan
        return result
    if isinstance(frame.data, pd.DataFrame):
        frame = PandasFrame(_preserve_large_integers(frame.data, missing_mask))
    return frame.mask_cells(missing_mask)


def _get_nullable_dtype(array: Array) -> Any:
    if array.dtype.kind in "fmM":
        return array.dtype
    return float if array.dtype.kind in "iub" and not _is_inexact_as_float(array) else object


def _is_inexact_as_float(array: Any) -> bool:
    return max(-int(array.min()), int(array.max())) > _MAX_EXACT_INTEGER


def _preserve_large_integers(data: pd.DataFrame, missing_mask: Array) -> pd.DataFrame:
    """Convert to a nullable dtype the integer columns that a cast to float would round."""
    for j in np.flatnonzero(missing_mask.any(axis=0)).tolist():
        column = data.iloc[:, j]
        is_numpy_integer = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu"
        if is_numpy_integer and _is_inexact_as_float(column):
            data.isetitem(j, column.convert_dtypes())
    return data
