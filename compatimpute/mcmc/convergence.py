"""Decide from a (sweeps, chains, quantities) trace whether chains have converged.

A trace's first quarter is discarded. Every threshold is adjusted for the chains' length and for
the number of quantities, so that converged chains are rarely rejected.
"""

import numpy as np
from scipy.special import chdtri, ndtri

from compatimpute._typing import Array

MIN_SWEEPS = 16
N_BATCHES = 32
R_HAT_TOLERANCE = 1.1
DRIFT_TOLERANCE = 0.1  # posterior standard deviations
SIGNIFICANCE_LEVEL = 0.02
MIN_EFFECTIVE_SWEEPS = 6
MAX_THINNED_CORRELATION = 0.1
MIN_SPLIT_SWEEPS = 300
SPLIT_R_HAT = 1.6
STATIONARY_EFFECTIVE_SWEEPS = 25  # the estimate for a random walk is about five


def extract_window(trace: Array) -> Array:
    """Return the last three quarters of the sweeps, an even number, standardised."""
    window = trace[len(trace) - max(len(trace) * 3 // 8 * 2, 2) :]
    window = window - window.mean(axis=(0, 1))
    sd = window.std(axis=(0, 1))
    return window / np.where(sd > 0, sd, np.inf)


def compute_autocorrelation(window: Array, lag: int) -> Array:
    """Centre on the mean of all chains, so that drift and disagreement increase the result."""
    correlation = 1 - np.square(window[lag:] - window[:-lag]).mean(axis=(0, 1)) / 2
    return np.where(window.any(axis=(0, 1)), np.clip(correlation, -0.5, 1 - 1e-9), 0.0)


def compute_split_r_hat(window: Array) -> Array:
    halves = window.reshape(2, -1, *window.shape[1:])
    within = halves.var(axis=1, ddof=1).mean(axis=(0, 1))
    between = halves.mean(axis=1).var(axis=(0, 1), ddof=1)
    length = halves.shape[1]
    return np.sqrt((length - 1) / length + between / np.maximum(within, 1e-12))


def _estimate_max_correlation(correlation: Array, n_draws: int) -> float:
    """Return the largest correlation, corrected for half of its selection bias."""
    bias = np.sqrt(np.log(len(correlation)) / (2 * n_draws))
    return float(np.tanh(np.arctanh(correlation.max()) - bias))


def _estimate_autocorrelation_time(correlation: Array | float) -> Array:
    """Return the number of sweeps per independent draw of an AR(1) process."""
    return np.maximum((1 + correlation) / (1 - correlation), 1.0)


def has_converged(trace: Array) -> bool:
    """Return whether the chains have enough effective draws, a small R-hat and no drift."""
    if not trace.size:  # constant columns have no monitored quantities
        return True
    if len(trace) < MIN_SWEEPS:
        return False
    if _meets_criteria(trace):
        return True
    # The criteria assume an AR(1) process. Slow mixing plus noise is one only in its batch means.
    size = len(trace) // N_BATCHES
    batches = trace[len(trace) - size * N_BATCHES :].reshape(N_BATCHES, size, *trace.shape[1:])
    return size > 1 and _meets_criteria(batches.mean(axis=1))


def _meets_criteria(trace: Array) -> bool:
    window = extract_window(trace)
    length, n_chains, n_quantities = window.shape
    correlation = compute_autocorrelation(window, 1)
    if length < MIN_EFFECTIVE_SWEEPS * _estimate_autocorrelation_time(
        _estimate_max_correlation(correlation, length * n_chains)
    ):
        return False
    half, alpha = length // 2, SIGNIFICANCE_LEVEL / n_quantities
    half_mean_variance = _estimate_autocorrelation_time(correlation) / half
    critical_value = half_mean_variance * chdtri(2 * n_chains - 1, alpha) / (2 * n_chains - 1)
    agree = compute_split_r_hat(window) ** 2 < np.maximum(1 + critical_value, R_HAT_TOLERANCE**2)
    # Chains that have similar initial values drift together, so R-hat is not sufficient.
    drift = np.abs(window[half:].mean(axis=(0, 1)) - window[:half].mean(axis=(0, 1)))
    max_drift = -ndtri(alpha / 2) * np.sqrt(2 * half_mean_variance / n_chains)
    return bool((agree & (drift < np.maximum(max_drift, DRIFT_TOLERANCE))).all())


def has_separate_modes(trace: Array) -> bool:
    """Return whether the chains are stationary in different modes, so more sweeps cannot help."""
    if len(trace) < MIN_SPLIT_SWEEPS:
        return False
    window = extract_window(trace)
    within = window - window.mean(axis=0)
    within_time = _estimate_autocorrelation_time(
        compute_autocorrelation(within / np.maximum(within.std(axis=(0, 1)), 1e-12), 1)
    )
    is_stationary = len(window) > STATIONARY_EFFECTIVE_SWEEPS * within_time
    return bool((is_stationary & (compute_split_r_hat(window) > SPLIT_R_HAT)).any())


def compute_thinning_interval(trace: Array) -> int:
    """Return how many sweeps apart one chain's imputations are nearly uncorrelated."""
    if len(trace) < MIN_SWEEPS or not trace.size:
        return 1
    window = extract_window(trace)
    length, n_chains, _ = window.shape
    max_lag = np.ceil(2 * _estimate_autocorrelation_time(compute_autocorrelation(window, 1)).max())
    lag = 1
    while lag < min(length // 2, max_lag):
        n_pairs = max((length - lag) * n_chains // lag, 2)
        if (
            _estimate_max_correlation(compute_autocorrelation(window, lag), n_pairs)
            < MAX_THINNED_CORRELATION
        ):
            break
        lag += 1 + lag // 4
    return lag
