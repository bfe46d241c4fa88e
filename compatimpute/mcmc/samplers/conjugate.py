"""Closed-form conditionals, which belong to the same family as the predictor model."""

from dataclasses import replace
from typing import cast

import numpy as np

from compatimpute.families import Gaussian
from compatimpute.mcmc.likelihood import CellLikelihood, LikelihoodFactor, evaluate_grid
from compatimpute.predictors import DiscreteDistribution, NormalMixture, normal_conditional

LOG_FLOOR = -1e300


def condition_on_values(
    prior: DiscreteDistribution, likelihood: LikelihoodFactor
) -> DiscreteDistribution:
    """Weight each value of a discrete column by its likelihood."""
    log_likelihood = evaluate_grid(likelihood, prior.values, prior.log_weight.shape[1])
    return replace(prior, log_weight=np.maximum(prior.log_weight + log_likelihood, LOG_FLOOR))


def condition_on_normal(prior: NormalMixture, likelihood: CellLikelihood) -> NormalMixture:
    """Condition each component on a normal outcome whose mean is affine on the latent scale."""
    intercept, slope = likelihood.compute_affine_coefficients(prior.transform)
    residual, noise_var = cast(Gaussian, likelihood.family).compute_residual_and_variance(
        intercept, likelihood.terms
    )
    prior_var, log_weight = prior.sd**2, prior.log_weight
    if len(log_weight) > 1:
        marginal_var = noise_var + slope**2 * prior_var
        squared_z = (residual - slope * prior.mean) ** 2 / marginal_var
        log_weight = log_weight - (squared_z + np.log(marginal_var)) / 2
    mean, variance = normal_conditional(prior.mean, prior_var, slope, residual, noise_var)
    return replace(prior, mean=mean, sd=np.sqrt(variance), log_weight=log_weight)
