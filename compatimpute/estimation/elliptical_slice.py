"""Elliptical slice sampling of regression parameters, with a Student t as the reference."""

from collections.abc import Callable

import numpy as np

from compatimpute._typing import Array

MAX_TRIALS = 100  # by then the arc is shorter than machine precision


@np.errstate(over="ignore", invalid="ignore")  # a trial may be infeasible
def run_elliptical_slice(
    log_density: Callable[[Array], Array], point: Array, n_steps: int, rng: np.random.Generator
) -> Array:
    """Move (chains, dimensions) points, leaving a roughly standard normal density invariant.

    Every step moves every chain: a rejected trial only narrows the arc that the next comes from.
    """
    n_chains, size = point.shape
    df = size + 1

    def compute_excess(trial: Array) -> Array:
        log_student = -0.5 * (df + size) * np.log1p(np.vecdot(trial, trial) / df)
        return np.fmax(log_density(trial) - log_student, -np.inf)

    height = compute_excess(point)
    for _ in range(n_steps):
        scale = np.sqrt((df + np.vecdot(point, point)) / rng.chisquare(df + size, n_chains))
        axis = scale[:, None] * rng.standard_normal(point.shape)
        point, height = _shrink_bracket(
            compute_excess, point, axis, height - rng.exponential(size=n_chains), rng
        )
    return point


def _shrink_bracket(
    compute_excess: Callable[[Array], Array],
    point: Array,
    axis: Array,
    level: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return a point above ``level`` on the ellipse through point and axis, and its height.

    A chain stays at `point` if `MAX_TRIALS` trials are rejected, which preserves reversibility.
    """
    angle = high = 2 * np.pi * rng.random(len(point))
    low = high - 2 * np.pi
    for _ in range(MAX_TRIALS):
        trial = np.cos(angle)[:, None] * point + np.sin(angle)[:, None] * axis
        height = compute_excess(trial)
        is_below = height < level
        if not is_below.any():
            return trial, height
        low, high = np.where(angle < 0, angle, low), np.where(angle < 0, high, angle)
        angle = np.where(is_below, low + (high - low) * rng.random(len(point)), angle)
    trial = np.where(is_below[:, None], point, trial)
    return trial, compute_excess(trial)
