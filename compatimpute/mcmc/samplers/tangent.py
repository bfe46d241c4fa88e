"""Exact rejection sampling for a normal predictor and a log-concave likelihood.

Any tangent lies above a concave log-likelihood, and a normal times the exponential of a line is a
shifted normal. With the tangent at the mode, the acceptance rate is about the ratio of the
conditional's standard deviation to the prior's, so the number of rounds is limited.
"""

from dataclasses import replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.mcmc.likelihood import PROPOSALS_PER_ROUND, CellLikelihood
from compatimpute.mcmc.samplers.laplace import run_laplace_steps
from compatimpute.mcmc.samplers.mode_search import advance_mode_search, initialize_mode_search
from compatimpute.predictors import NormalMixture

MAX_ROUNDS = 12


def sample_by_rejection(
    prior: NormalMixture, likelihood: CellLikelihood, current: Array, rng: np.random.Generator
) -> Array:
    """Draw every cell; after a rejection, move the tangent point toward the mode and repeat.

    Cells that are rejected in `MAX_ROUNDS` rounds take Metropolis-Hastings steps from `current`.
    Rejection is independent of `current`, so the combination leaves the conditional invariant.
    """
    family, line = (
        likelihood.family,
        np.array(likelihood.compute_affine_coefficients(prior.transform)),
    )
    terms, result = likelihood.terms, np.empty(prior.mean.shape[1])
    pending, search, n_proposals = np.arange(len(result)), initialize_mode_search(prior), 1
    for _ in range(MAX_ROUNDS):
        point, (intercept, slope) = search[0], line
        eta = intercept + slope * point
        at_point = family.compute_log_likelihood(eta, terms)
        gradient, curvature = family.compute_directional_derivatives(eta, slope, terms)
        envelope = replace(prior, mean=prior.mean + prior.sd**2 * gradient)

        cells = np.repeat(np.arange(len(pending)), n_proposals)
        selection = slice(None) if n_proposals == 1 else cells
        u = (envelope if n_proposals == 1 else envelope.take(cells)).sample_latent(rng)
        actual = family.compute_log_likelihood(
            intercept[:, selection] + slope[:, selection] * u,
            tuple(term[selection] for term in terms),
        )
        log_ratio = at_point[selection] + gradient[selection] * (u - point[selection]) - actual
        accepted = np.flatnonzero(np.abs(log_ratio) <= rng.standard_exponential(len(u)))
        result[pending[cells[accepted]]] = prior.transform.from_latent(u[accepted])

        remaining = np.flatnonzero(np.bincount(cells[accepted], minlength=len(pending)) == 0)
        if not len(remaining):
            return result
        pending, prior, line = (
            pending[remaining],
            prior.take(remaining),
            line.take(remaining, axis=-1),
        )
        terms = tuple(term[remaining] for term in terms)
        search = advance_mode_search(
            search[:, remaining], prior, gradient[remaining], curvature[remaining]
        )
        n_proposals = max(1, min(6 * n_proposals, PROPOSALS_PER_ROUND // len(pending)))
    result[pending] = run_laplace_steps(prior, likelihood.take(pending), current[pending], rng)
    return result
