"""Safeguarded Newton search for the mode of a normal prior times a log-concave likelihood."""

import numpy as np

from compatimpute._typing import Array
from compatimpute.predictors import NormalMixture

MAX_LATENT = 1e6


def initialize_mode_search(prior: NormalMixture) -> Array:
    """Return each cell's point, the two ends of a bracket on its mode, and the last step length."""
    search = np.empty((4, prior.mean.shape[1]))
    search[0] = np.clip(prior.mean[0], prior.low, prior.high)
    search[1:] = [[max(prior.low, -MAX_LATENT)], [min(prior.high, MAX_LATENT)], [np.inf]]
    return search


def advance_mode_search(
    search: Array, prior: NormalMixture, gradient: Array, curvature: Array
) -> Array:
    """Take a Newton step, or bisect the bracket where the Newton steps do not shrink.

    `gradient` and `curvature` are the derivatives of the log-likelihood at ``search[0]``.
    """
    point, low, high, last_step = search
    variance = prior.sd[0] ** 2
    # The mode lies between the point and the mean of the prior tilted by the tangent there.
    shifted = np.clip(prior.mean[0] + variance * gradient, low, high)
    low, high = np.fmin(point, shifted), np.fmax(point, shifted)
    step = (prior.mean[0] + variance * gradient - point) / (1 - variance * curvature)
    newton = np.clip(point + step, low, high)
    moved = np.where(np.abs(step) < last_step / 2, newton, (low + high) / 2)
    return np.array([moved, low, high, np.abs(moved - point)])
