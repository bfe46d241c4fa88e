"""Elliptical slice sampling (Murray, Adams and MacKay, 2010), for any likelihood."""

import numpy as np

from compatimpute._typing import Array
from compatimpute.mcmc.likelihood import PROPOSALS_PER_ROUND, LikelihoodFactor
from compatimpute.predictors import NormalMixture

MAX_PROPOSALS = 8
MAX_ROUNDS = 100  # by then the arc is shorter than machine precision


def sample_elliptical_slice(
    prior: NormalMixture, likelihood: LikelihoodFactor, current: Array, rng: np.random.Generator
) -> Array:
    """Move each cell along an ellipse through its value and a draw from its normal prior.

    The first proposal ranges over the whole ellipse, so it can reach another mode. The arc then
    shrinks toward the current value, which a cell keeps if `MAX_ROUNDS` rounds reject it.
    """
    transform, n_cells = prior.transform, len(current)
    start = np.clip(transform.to_latent(current), prior.low, prior.high)
    threshold = likelihood(transform.from_latent(start)) - rng.standard_exponential(n_cells)
    auxiliary = prior.sd[0] * rng.standard_normal(n_cells)
    initial_angle = rng.uniform(0, np.pi, n_cells)
    state = np.array(
        [start, start - prior.mean[0], auxiliary, threshold, initial_angle - np.pi, initial_angle]
    )
    result, pending = np.empty(n_cells), np.arange(n_cells)
    for _ in range(MAX_ROUNDS):
        if not len(pending):
            return result
        start, centred, auxiliary, threshold, low, high = state
        n_proposals = min(max(PROPOSALS_PER_ROUND // len(pending), 1), MAX_PROPOSALS)
        # In terms of angle / 2, the ellipse needs one tangent in place of a sine and a cosine.
        tangent = np.tan(_sample_shrinking_angles(low, high, n_proposals, rng))
        u = start + 2 * tangent * (auxiliary - centred * tangent) / (1 + tangent * tangent)
        x = transform.from_latent(u)
        pending_likelihood = (
            likelihood
            if len(u[0]) == u.size == n_cells
            else likelihood.take(np.tile(pending, n_proposals))
        )
        rejected = (pending_likelihood(x.ravel()).reshape(x.shape) < threshold) | prior.is_outside(
            u
        )
        result[pending] = (
            x[rejected.argmin(axis=0), np.arange(len(pending))] if n_proposals > 1 else x[0]
        )
        remaining = np.flatnonzero(rejected.all(axis=0))
        pending, state = pending[remaining], state.take(remaining, axis=1)
    result[pending] = transform.from_latent(state[0])
    return result


def _sample_shrinking_angles(
    low: Array, high: Array, n_proposals: int, rng: np.random.Generator
) -> Array:
    """Return the next angles / 2, each as if the last was rejected. Shrinks the arcs in place."""
    angles = rng.random((n_proposals, len(low)))
    for angle in angles:
        angle *= high - low
        angle += low
        is_below = angle < 0
        np.putmask(low, is_below, angle)
        np.putmask(high, ~is_below, angle)
    return angles
