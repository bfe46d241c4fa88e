"""The prior on the random-effect covariance, and draws of it given the effects.

Each SD of a standardised term is half-t, and the correlation matrix is LKJ. Unlike an inverse
Wishart, that prior has positive density at an SD of zero, so it does not inflate small variances.
"""

import numpy as np

from compatimpute._typing import Array
from compatimpute.mixed.effect_sampling import sample_acceptance

SD_PRIOR_SCALE = 0.5  # in SDs of a gaussian outcome, or on the scale of the link
SD_PRIOR_DF = 3
LKJ_SHAPE = 1.0  # uniform over correlation matrices
MIN_VARIANCE = 1e-14  # relative to the squared unit; keeps the covariance invertible


def create_initial_covariance(chain_count: int, size: int, unit: float) -> Array:
    """Return uncorrelated effects whose SDs are the prior's scale."""
    return np.tile(np.square(SD_PRIOR_SCALE * unit) * np.eye(size), (chain_count, 1, 1))


def get_standard_deviations(covariance: Array) -> Array:
    """Return the (chains, terms) SDs of (chains, terms, terms) covariances."""
    return np.sqrt(covariance.diagonal(axis1=1, axis2=2))


def compute_sd_log_prior(sd: Array, unit: float) -> Array:
    """Return each chain's log prior density of (chains, terms) SDs, up to a constant."""
    squares = np.square(sd / (SD_PRIOR_SCALE * unit))
    return -0.5 * (SD_PRIOR_DF + 1) * np.log1p(squares / SD_PRIOR_DF).sum(axis=1)


def sample_covariance(
    effects: Array, current: Array, unit: float, rng: np.random.Generator
) -> Array:
    """Take a Metropolis-Hastings step with an inverse-Wishart proposal, given the effects.

    With one degree of freedom fewer than clusters, the ratio of target to proposal is bounded:
    it is the SDs' prior times a power of the correlation matrix's determinant.
    """
    size, chain_count, cluster_count = effects.shape
    diagonal, by_chain = np.arange(size), effects.swapaxes(0, 1)
    bartlett = np.tril(rng.standard_normal(current.shape), -1)
    bartlett[:, diagonal, diagonal] = np.sqrt(
        rng.chisquare(cluster_count - 1 - diagonal, (chain_count, size))
    )
    scatter = by_chain @ by_chain.mT + MIN_VARIANCE * unit**2 * cluster_count * np.eye(size)
    root = np.linalg.solve(bartlett, np.linalg.cholesky(scatter).mT)
    proposal = root.mT @ root

    def compute_log_weight(covariance: Array) -> Array:
        sd = get_standard_deviations(covariance)
        log_determinant = np.linalg.slogdet(covariance)[1] - 2 * np.log(sd).sum(axis=1)
        return compute_sd_log_prior(sd, unit) + (LKJ_SHAPE - 1 + size / 2) * log_determinant

    accepted = sample_acceptance(compute_log_weight(proposal) - compute_log_weight(current), rng)
    return np.where(accepted[:, None, None], proposal, current)
