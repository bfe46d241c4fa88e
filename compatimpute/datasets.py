"""Synthetic data sets with known coefficients and values missing at random."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from compatimpute._common import check_count, make_rng
from compatimpute._typing import Array, Seed

__all__ = ["make_interaction", "make_ordinal"]


def make_interaction(
    n_samples: int = 1000,
    *,
    missing_fraction: float = 0.4,
    noise: float = 1.0,
    coef: Sequence[float] = (1.0, 1.0, 0.5),
    intercept: float = 0.0,
    correlation: float = 0.3,
    return_complete: bool = False,
    random_state: Seed = None,
) -> tuple[Any, ...]:
    """Simulate a continuous outcome of ``x * z``, with x missing at random given the outcome.

    x and z are standard normal. With the defaults, ``y = x + z + 0.5 x z + e``.

    Parameters
    ----------
    n_samples : int, default=1000
    missing_fraction : float, default=0.4
        The expected proportion of rows with x missing. The probability increases with y.
    noise : float, default=1.0
        The standard deviation of the normal error e.
    coef : three floats, default=(1.0, 1.0, 0.5)
        The true coefficients of ``x``, ``z`` and ``x:z``.
    intercept : float, default=0.0
    correlation : float, default=0.3
        The correlation of x and z.
    return_complete : bool, default=False
        Also return X without missing values.
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    X : DataFrame
        The columns ``x``, with missing values, and ``z``.
    y : Series
    X_complete : DataFrame
        Only if `return_complete` is True.

    Examples
    --------
    >>> X, y = make_interaction(200, random_state=0)
    >>> X.isna().any().to_dict()
    {'x': True, 'z': False}
    """
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise must be a non-negative standard deviation; got {noise!r}.")
    rng = make_rng(random_state)
    complete = _sample_features(n_samples, correlation, rng)
    y = intercept + _compute_eta(complete, coef) + noise * rng.standard_normal(n_samples)
    tables = _mask_at_random(complete, y, missing_fraction, rng), pd.Series(y, name="y")
    return (*tables, complete) if return_complete else tables


def make_ordinal(
    n_samples: int = 1000,
    *,
    missing_fraction: float = 0.4,
    coef: Sequence[float] = (1.0, 1.0, 1.0),
    cutpoints: Sequence[float] = (-1.5, 0.0, 1.5),
    correlation: float = 0.3,
    return_complete: bool = False,
    random_state: Seed = None,
) -> tuple[Any, ...]:
    """Simulate an ordinal outcome of ``x * z``, with x missing at random given the outcome.

    x and z are standard normal. With the defaults, y follows the proportional odds model
    ``logit P(y <= k) = cutpoints[k - 1] - (x + z + x z)``.

    Parameters
    ----------
    n_samples : int, default=1000
    missing_fraction : float, default=0.4
        The expected proportion of rows with x missing. The probability increases with y.
    coef : three floats, default=(1.0, 1.0, 1.0)
        The true coefficients of ``x``, ``z`` and ``x:z``.
    cutpoints : increasing floats, default=(-1.5, 0.0, 1.5)
        The true cut-points; y has one category more.
    correlation : float, default=0.3
        The correlation of x and z.
    return_complete : bool, default=False
        Also return X without missing values.
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    X : DataFrame
        The columns ``x``, with missing values, and ``z``.
    y : Series
        An ordered categorical with the categories 1, 2, ...
    X_complete : DataFrame
        Only if `return_complete` is True.

    Examples
    --------
    >>> X, y = make_ordinal(200, random_state=0)
    >>> list(y.cat.categories)
    [1, 2, 3, 4]
    """
    if np.ndim(cutpoints) != 1 or not len(cutpoints) or not (np.diff(cutpoints) > 0).all():
        raise ValueError(f"cutpoints must be one or more increasing numbers; got {cutpoints!r}.")
    rng = make_rng(random_state)
    complete = _sample_features(n_samples, correlation, rng)
    latent = _compute_eta(complete, coef) + rng.logistic(size=n_samples)
    codes = np.searchsorted(cutpoints, latent)
    y = pd.Categorical.from_codes(codes, list(range(1, len(cutpoints) + 2)), ordered=True)
    tables = _mask_at_random(complete, codes, missing_fraction, rng), pd.Series(y, name="y")
    return (*tables, complete) if return_complete else tables


def _sample_features(n_samples: int, correlation: float, rng: np.random.Generator) -> pd.DataFrame:
    check_count("n_samples", n_samples)
    if not -1 < correlation < 1:
        raise ValueError(f"correlation must lie between -1 and 1; got {correlation!r}.")
    z, error = rng.standard_normal((2, n_samples))
    return pd.DataFrame({"x": correlation * z + np.sqrt(1 - correlation**2) * error, "z": z})


def _compute_eta(complete: pd.DataFrame, coef: Sequence[float]) -> Array:
    if np.shape(coef) != (3,) or not np.isfinite(coef).all():
        raise ValueError(f"coef must be three numbers, for x, z and x:z; got {coef!r}.")
    x, z = complete.to_numpy().T
    return coef[0] * x + coef[1] * z + coef[2] * x * z


def _mask_at_random(
    complete: pd.DataFrame, y: Array, fraction: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Mask x, with a log odds ratio of 1 per standard deviation of y."""
    if not 0 <= fraction < 1:
        raise ValueError(f"missing_fraction must be at least 0 and below 1; got {fraction!r}.")
    if fraction == 0:
        return complete.copy()
    score = (y - y.mean()) / (y.std() or 1.0)
    offset = brentq(lambda offset: expit(offset + score).mean() - fraction, -1e3, 1e3)
    return complete.assign(x=complete["x"].mask(rng.random(len(y)) < expit(offset + score)))
