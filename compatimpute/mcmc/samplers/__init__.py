"""Sample cells from their predictor distribution times a list of likelihood factors.

Every sampler is exact or leaves that conditional invariant, and every loop is bounded.
"""

from collections.abc import Sequence

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation import sample_categorical
from compatimpute.mcmc.likelihood import CellLikelihood, LikelihoodFactor, LikelihoodProduct
from compatimpute.mcmc.samplers.conjugate import condition_on_normal, condition_on_values
from compatimpute.mcmc.samplers.elliptical import sample_elliptical_slice
from compatimpute.mcmc.samplers.tangent import sample_by_rejection
from compatimpute.predictors import (
    DiscreteDistribution,
    Distribution,
    NormalMixture,
    PointMassMixture,
)

__all__ = ["condition_on_values", "sample_cells"]


def sample_cells(
    prior: Distribution,
    factors: Sequence[LikelihoodFactor],
    current: Array,
    rng: np.random.Generator,
) -> Array:
    """Return new values for cells at `current`, by the most efficient sampler that applies."""
    if not factors:
        return prior.sample(rng)
    likelihood = factors[0] if len(factors) == 1 else LikelihoodProduct(factors)
    # A proposal far in a tail may overflow; its likelihood is then zero, and it is rejected.
    with np.errstate(all="ignore"):
        if isinstance(prior, DiscreteDistribution):
            return condition_on_values(prior, likelihood).sample(rng)
        if isinstance(prior, PointMassMixture):
            x = _run_independence_step(prior, likelihood, current, rng)
            cells = np.flatnonzero(x != prior.point_mass)
            continuous = prior.continuous.take(cells)
            x[cells] = _sample_continuous(continuous, likelihood.take(cells), x[cells], rng)
            return x
        return _sample_continuous(prior, likelihood, current, rng)


def _sample_continuous(
    prior: NormalMixture, likelihood: LikelihoodFactor, current: Array, rng: np.random.Generator
) -> Array:
    affine = None
    if isinstance(likelihood, CellLikelihood) and likelihood.transform_name == prior.transform.name:
        affine = likelihood
    if affine and affine.family.is_gaussian:
        return condition_on_normal(prior, affine).sample(rng)
    if len(prior.mean) > 1:
        # The samplers below stay within one component; this step moves between components.
        current = _run_independence_step(prior, likelihood, current, rng)
        log_joint = prior.compute_log_joint(prior.transform.to_latent(current))
        prior = prior.select_components(sample_categorical(log_joint, rng.random(len(current))))
    if affine and affine.family.is_log_concave:
        return sample_by_rejection(prior, affine, current, rng)
    return sample_elliptical_slice(prior, likelihood, current, rng)


def _run_independence_step(
    prior: Distribution, likelihood: LikelihoodFactor, current: Array, rng: np.random.Generator
) -> Array:
    """Take a Metropolis-Hastings step whose proposal is the predictor distribution."""
    proposal = prior.sample(rng)
    log_ratio = likelihood(proposal) - likelihood(current)
    return np.where(log_ratio > -rng.standard_exponential(len(current)), proposal, current)
