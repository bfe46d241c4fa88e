"""Independence Metropolis-Hastings steps for a log-concave conditional of any concentration.

The proposal is a Student t based on the Laplace approximation. Its tails are
heavier than the target's, so the first proposal is accepted from any distant value.
"""

import numpy as np

from compatimpute._typing import Array
from compatimpute.mcmc.likelihood import CellLikelihood
from compatimpute.mcmc.samplers.mode_search import advance_mode_search, initialize_mode_search
from compatimpute.predictors import NormalMixture

MAX_SEARCH_STEPS = 150  # bisection alone reaches machine precision in about 70
MODE_TOLERANCE = 0.01  # in units of the proposal's scale
N_STEPS = 12
PROPOSAL_DF = 2
SCALE_INFLATION = 1.5  # the curvature at the mode understates the spread of a skewed conditional


def run_laplace_steps(
    prior: NormalMixture, likelihood: CellLikelihood, current: Array, rng: np.random.Generator
) -> Array:
    """Update cells that have one normal component, and an eta affine on its latent scale."""
    mode, scale = _approximate_conditional(prior, likelihood)

    def compute_log_weight(u: Array) -> Array:
        log_target = prior.compute_log_joint(u)[0] + likelihood(prior.transform.from_latent(u))
        log_proposal = -(PROPOSAL_DF + 1) / 2 * np.log1p(((u - mode) / scale) ** 2 / PROPOSAL_DF)
        return np.where(prior.is_outside(u), -np.inf, np.fmax(log_target - log_proposal, -np.inf))

    log_weight = compute_log_weight(prior.transform.to_latent(current))
    for _ in range(N_STEPS):
        proposal = mode + scale * rng.standard_t(PROPOSAL_DF, len(mode))
        proposal_log_weight = compute_log_weight(proposal)
        accepted = proposal_log_weight > log_weight - rng.standard_exponential(len(mode))
        current = np.where(accepted, prior.transform.from_latent(proposal), current)
        log_weight = np.where(accepted, proposal_log_weight, log_weight)
    return current


def _approximate_conditional(
    prior: NormalMixture, likelihood: CellLikelihood
) -> tuple[Array, Array]:
    """Return the latent mode and scale. They do not depend on the cells' current values."""
    intercept, slope = likelihood.compute_affine_coefficients(prior.transform)
    search, precision = initialize_mode_search(prior), prior.sd[0] ** -2
    for _ in range(MAX_SEARCH_STEPS):
        mode = search[0]
        gradient, curvature = likelihood.family.compute_directional_derivatives(
            intercept + slope * mode, slope, likelihood.terms
        )
        # The total gradient is zero unless the mode is at a bound, where it sets the decay rate.
        total_gradient = gradient - precision * (mode - prior.mean[0])
        scale = 1 / np.hypot(np.sqrt(precision + np.abs(curvature)), total_gradient)
        search = advance_mode_search(search, prior, gradient, curvature)
        is_stationary = np.abs(total_gradient) * scale < MODE_TOLERANCE
        if (is_stationary | (search[3] == 0)).all():
            break
    return mode, SCALE_INFLATION * scale
