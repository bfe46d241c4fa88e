"""Rubin's rules: from one estimate per imputation to one estimate and its uncertainty."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from compatimpute._typing import Array


@dataclass(frozen=True)
class Estimates:
    """One model's estimates in every imputation; NaN where a parameter cannot be estimated."""

    names: tuple[str, ...]
    params: Array  # (imputations, parameters)
    cov: Array  # (imputations, parameters, parameters)
    df_complete: float | Array  # without missing values; one for all parameters, or one for each
    is_design_based: bool = False  # whether `cov` has only `df_complete` degrees of freedom

    @property
    def variances(self) -> Array:
        return np.diagonal(self.cov, axis1=1, axis2=2)

    def mask_parameters(self, indices: Array) -> Estimates:
        """Return these estimates with NaN for the parameters at ``indices``."""
        params, cov = self.params.copy(), self.cov.copy()
        params[:, indices] = cov[:, indices, :] = cov[:, :, indices] = np.nan
        return replace(self, params=params, cov=cov)

    def apply_weights(self, weights: Array, names: tuple[str, ...]) -> Estimates:
        """Return the estimates of ``weights @ params``; NaN where they use a NaN parameter.

        Each combination has the smallest degrees of freedom of the parameters that it uses.
        """
        is_undefined = np.isnan(self.params).any(axis=0)
        params = np.nan_to_num(self.params) @ weights.T
        cov = weights @ np.nan_to_num(self.cov) @ weights.T
        df = np.where(weights != 0, self.df_complete, np.max(self.df_complete)).min(axis=1)
        combined = Estimates(names, params, cov, df, self.is_design_based)
        return combined.mask_parameters((weights[:, is_undefined] != 0).any(axis=1))


class Combined(NamedTuple):
    """Quantities pooled elementwise; every field has the quantities' shape."""

    estimate: Array
    std_error: Array
    df: Array
    fmi: Array
    mc_error: Array
    missing_variance_ratio: Array  # Rubin's lambda

    def compute_interval(self, alpha: float) -> tuple[Array, Array]:
        """Return the limits of the t interval with coverage ``1 - alpha``."""
        if not 0 < alpha < 1:
            raise ValueError(f"alpha must lie between 0 and 1, such as 0.05; got {alpha!r}.")
        half_width = stdtrit(self.df, 1 - alpha / 2) * self.std_error
        return self.estimate - half_width, self.estimate + half_width


def combine_estimates(estimates: Array, variances: Array, df_complete: float | Array) -> Combined:
    """Pool estimates and their variances, whose first axis indexes the imputations."""
    m = len(estimates)
    between = (compute_deviations(estimates) ** 2).sum(axis=0) / (m - 1)
    total = variances.mean(axis=0) + (1 + 1 / m) * between
    ratio = (1 + 1 / m) * between / np.where(total == 0, 1.0, total)
    with np.errstate(divide="ignore"):
        df = 1 / (ratio**2 / (m - 1) + 1 / compute_observed_df(df_complete, ratio))
    fmi = ratio + (1 - ratio) * 2 / (df + 3)
    return Combined(estimates.mean(axis=0), np.sqrt(total), df, fmi, np.sqrt(between / m), ratio)


def compute_observed_df(df_complete: float | Array, missing_variance_ratio: Array | float) -> Array:
    """Return Barnard and Rubin's degrees of freedom of the observed data."""
    is_finite = np.isfinite(df_complete)
    df = np.where(is_finite, df_complete, 0.0)
    return np.where(is_finite, (df + 1) / (df + 3) * df * (1 - missing_variance_ratio), np.inf)


def compute_deviations(estimates: Array) -> Array:
    """Return each imputation's distance from the mean: exactly zero when all agree."""
    shifted = estimates - estimates[0]
    return shifted - shifted.mean(axis=0)


def compute_between_covariance(params: Array) -> Array:
    """Return the between-imputation covariance, times the correction 1 + 1/m."""
    m, deviations = len(params), compute_deviations(params)
    return (1 + 1 / m) * deviations.T @ deviations / (m - 1)


def compute_required_imputations(missing_variance_ratio: float, tolerance: float) -> int:
    """Return the imputation count that limits a standard error's relative SD to tolerance.

    The estimate's Monte Carlo error is limited to ``2 * tolerance`` standard errors.
    """
    for_error = 1 + (missing_variance_ratio / tolerance) ** 2 / 2
    for_estimate = missing_variance_ratio / (2 * tolerance) ** 2
    return int(np.ceil(max(for_error, for_estimate, 2)))


def check_df_complete(df_complete: object) -> None:
    """Raise unless the user's `df_complete` is None or a positive number."""
    if df_complete is not None and (
        isinstance(df_complete, bool)
        or not isinstance(df_complete, Real)
        or not float(df_complete) > 0
    ):
        raise ValueError(f"df_complete must be a positive number or None; got {df_complete!r}.")


def check_imputation_count(n_imputations: int) -> None:
    """Raise if there are too few imputations to estimate the between-imputation variance."""
    if n_imputations < 2:
        raise ValueError(
            f"Pooling needs a fit for each of at least 2 imputations; got {n_imputations}."
        )
