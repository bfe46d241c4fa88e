"""Arithmetic on normal distributions: conditioning and truncation."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtri_exp

from compatimpute._typing import Array


def normal_conditional(
    prior_mean: ArrayLike,
    prior_var: ArrayLike,
    slope: ArrayLike,
    residual: ArrayLike,
    noise_var: ArrayLike,
) -> tuple[Array, Array]:
    """Condition a normal predictor x on a normal outcome that is linear in it.

    Parameters
    ----------
    prior_mean, prior_var : array-like
        The mean and variance of x given the other predictors.
    slope : array-like
        The outcome's slope in x, including every interaction with x.
    residual : array-like
        The outcome, less the part of its mean that does not depend on x.
    noise_var : array-like
        The outcome's error variance.

    Returns
    -------
    mean, variance : ndarray
        Of x given the outcome and the other predictors.

    Examples
    --------
    >>> [float(value) for value in normal_conditional(0, 1, 2, 2, 1)]
    [0.8, 0.2]
    """
    prior_var = np.asarray(prior_var)
    weighted_slope = np.asarray(slope) / np.asarray(noise_var)
    variance = 1 / (1 / prior_var + weighted_slope * slope)
    return (np.asarray(prior_mean) / prior_var + weighted_slope * residual) * variance, variance


def _reflect_to_lower_tail(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """Reflect intervals into the lower tail, where the log of the normal CDF is accurate."""
    is_reflected = low > -high
    log_upper = log_ndtr(np.where(is_reflected, -low, high))
    return is_reflected, log_upper, log_ndtr(np.where(is_reflected, -high, low)) - log_upper


def compute_log_mass(low: Array, high: Array) -> Array:
    """Return the log-probability that a standard normal lies between low and high."""
    _, log_upper, log_ratio = _reflect_to_lower_tail(low, high)
    return log_upper + np.log(np.maximum(-np.expm1(log_ratio), 1e-300))


def compute_truncated_quantile(probability: Array, low: Array, high: Array) -> Array:
    """Return quantiles of a standard normal truncated to [low, high]."""
    is_reflected, log_upper, log_ratio = _reflect_to_lower_tail(low, high)
    probability = np.clip(np.where(is_reflected, 1 - probability, probability), 1e-16, 1 - 1e-16)
    quantile = ndtri_exp(log_upper + np.log(probability + (1 - probability) * np.exp(log_ratio)))
    return np.where(is_reflected, -quantile, quantile)


def compute_truncated_mean(low: Array, high: Array) -> Array:
    """Return the mean of a standard normal truncated to [low, high]."""
    log_scale = compute_log_mass(low, high) + np.log(2 * np.pi) / 2
    return np.exp(-(low**2) / 2 - log_scale) - np.exp(-(high**2) / 2 - log_scale)
