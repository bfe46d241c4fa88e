"""Sampling from, and summing, unnormalised log weights."""

import numpy as np

from compatimpute._typing import Array


def sample_categorical(log_weight: Array, level: Array) -> Array:
    """Return the category at quantile `level`, for unnormalised weights on the first axis."""
    # Single precision resolves probabilities to 1e-7, and its exponential is several times faster.
    with np.errstate(over="ignore"):
        running = (log_weight - log_weight.max(axis=0)).astype(np.float32)
    np.exp(running, out=running)
    for k in range(1, len(running)):  # several times faster than cumsum on a short first axis
        running[k] += running[k - 1]
    return (running[:-1] <= level * running[-1]).sum(axis=0)


def compute_logsumexp(log_terms: Array) -> Array:
    """Sum over a short first axis, where scipy's logsumexp spends most of its time on checks."""
    if len(log_terms) == 1:
        return log_terms[0]
    top = np.maximum(log_terms.max(axis=0), -1e300)
    return top + np.log(np.maximum(np.exp(log_terms - top).sum(axis=0), 1.0))
