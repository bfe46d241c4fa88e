"""Newton's method for several chains at once."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from compatimpute._typing import Array

MAX_STEPS = 200
MAX_HALVINGS = 60
STALL_TOLERANCE = 1e-3  # the squared distance, in standard errors, that counts as converged


class Objective(Protocol):
    """A function of (chains, parameters) to be maximised."""

    def compute_value(self, params: Array) -> Array:
        """Return its value for each chain; NaN or -inf where the parameters are infeasible."""

    def compute_score(self, params: Array) -> tuple[Array, Array]:
        """Return its gradient, and a positive semi-definite form of minus its Hessian."""


class Maximum(NamedTuple):
    """Where Newton's method stopped, with the information and the step that led there."""

    params: Array
    information: Array
    step: Array
    converged: bool


def maximise_objective(
    objective: Objective,
    params: Array,
    is_converged: Callable[[Array, Array, Array], Array],
    min_gain: float,
) -> Maximum:
    """Iterate until ``is_converged(params, step, decrement)`` is true for every chain.

    The last step has no line search, so a good start costs one gradient and no value. A chain also
    stops once a step gains under ``min_gain``, as it does at a kink or amid rounding error.
    """
    value = None
    for _ in range(MAX_STEPS):
        gradient, information = objective.compute_score(params)
        _add_jitter(information)
        step = np.linalg.solve(information, gradient[..., None])[..., 0]
        decrement = np.vecdot(step, gradient)
        finished = is_converged(params, step, decrement)
        if finished.all():
            return Maximum(params + step, information, step, True)
        if value is None:
            value = objective.compute_value(params)
        params, reached = _run_line_search(objective, params, value, step)
        if (finished | (reached < value + min_gain)).all():
            return Maximum(params, information, step, bool(decrement.max() < STALL_TOLERANCE))
        value = reached
    return Maximum(params, information, step, False)


def _add_jitter(information: Array) -> None:
    """Add jitter to the diagonal, just above rounding error."""
    diagonal = np.einsum("cii->ci", information)
    diagonal += 1e-13 * (diagonal + diagonal.max(axis=1, keepdims=True, initial=1.0))


def _run_line_search(
    objective: Objective, params: Array, value: Array, step: Array
) -> tuple[Array, Array]:
    """Halve each chain's step until the objective does not decrease."""
    floor = value - 1e-9 * (1 + np.abs(value))
    for _ in range(MAX_HALVINGS):
        reached = objective.compute_value(params + step)
        is_accepted = reached >= floor
        if is_accepted.all():
            break
        step = np.where(is_accepted[:, None], step, step / 2)
    return np.where(is_accepted[:, None], params + step, params), np.where(
        is_accepted, reached, value
    )
