"""Truncate a distribution to a different feasible set in each cell."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from compatimpute._typing import Array
from compatimpute.predictors import (
    DiscreteDistribution,
    Distribution,
    NormalMixture,
    PointMassMixture,
)

MIN_LOG_WEIGHT = -1e6  # keeps a feasible value possible after its probability underflows


@np.errstate(all="ignore")
def truncate_distribution(
    distribution: Distribution, low: Array, high: Array, test_values: Callable[[Array], Array]
) -> Distribution:
    """Keep continuous values within [low, high], and the discrete values that pass `test_values`.

    A cell with no such value keeps its distribution. The result supports `predict_values` and
    `compute_quantiles`.
    """
    if isinstance(distribution, DiscreteDistribution):
        is_allowed = test_values(distribution.values[:, None])
        log_weight = np.maximum(distribution.log_weight, MIN_LOG_WEIGHT)
        is_kept = is_allowed | ~is_allowed.any(axis=0)
        return replace(distribution, log_weight=np.where(is_kept, log_weight, -np.inf))
    if isinstance(distribution, NormalMixture):
        return _truncate_mixture(distribution, low, high)[0]
    continuous, is_empty = _truncate_mixture(distribution.continuous, low, high)
    log_mass = (
        continuous.compute_log_normalizer() - distribution.continuous.compute_log_normalizer()
    )
    probability = np.where(is_empty, 1, expit(logit(distribution.probability) - log_mass))
    is_allowed = test_values(np.full(len(low), distribution.point_mass))
    return PointMassMixture(distribution.point_mass, probability * is_allowed, continuous)


def _truncate_mixture(
    mixture: NormalMixture, low: Array, high: Array
) -> tuple[NormalMixture, Array]:
    """Return the truncated mixture, and the mask of the cells that have no mass in the interval."""
    low, high = mixture.transform.to_latent(np.clip([low, high], *mixture.transform.domain))
    low, high = np.maximum(low, mixture.low), np.minimum(high, mixture.high)
    is_empty = ~(high - low > 1e-7)
    low, high = np.where(is_empty, mixture.low, low), np.where(is_empty, mixture.high, high)
    return replace(mixture, low=low, high=high), is_empty  # type: ignore[arg-type]
