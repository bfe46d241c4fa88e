"""Maximum likelihood, and which parameters have no finite estimate."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from compatimpute._typing import Array
from compatimpute.estimation.newton import Objective, maximise_objective

TOLERANCE = 1e-11  # on the Newton decrement, which is twice the log-likelihood still to gain
FLAT_INFORMATION = (
    1e-7  # information per row below this, in a direction that moves eta by about 1, is none
)
ZERO_INFORMATION = (
    1e-12  # below this, a step has already jumped to where the likelihood no longer changes
)


class Fit(NamedTuple):
    """A maximum-likelihood fit to one table."""

    params: Array
    cov: Array
    log_likelihood: float
    df_residual: float
    diverged: Array  # true for each parameter that diverges, as under separation


def fit_maximum_likelihood(
    likelihood: Objective,
    start: Array,
    information: Callable[[Array], Array],
    back_transform: Array,
    n_rows: int,
) -> Fit:
    """Maximise a likelihood on whitened columns, and map the result back to the user's."""
    maximum = maximise_objective(likelihood, start[None], _is_converged, TOLERANCE)
    if not maximum.converged:
        warnings.warn(
            "The analysis model's likelihood has no clear maximum, so its estimates are "
            "unreliable. Use fewer terms, or merge sparse categories.",
            ConvergenceWarning,
            stacklevel=2,
        )
    eigenvalues, eigenvectors = np.linalg.eigh(information(maximum.params)[0])
    noise = 1e-15 * eigenvalues.max(initial=1.0)
    root = back_transform @ eigenvectors / np.sqrt(np.maximum(eigenvalues, noise))
    # Newton's steps shrink to nothing at a finite maximum, and keep their length toward infinity.
    is_diverging = np.linalg.norm(maximum.step) * np.sqrt(n_rows) > 1e-3
    flat = eigenvalues < (FLAT_INFORMATION if is_diverging else ZERO_INFORMATION) * n_rows + noise
    diverged = (root[:, flat] ** 2).sum(axis=1) > (root[:, ~flat] ** 2).sum(axis=1)
    value = float(likelihood.compute_value(maximum.params)[0])
    return Fit(
        back_transform @ maximum.params[0], root @ root.T, value, n_rows - len(start), diverged
    )


def _is_converged(params: Array, step: Array, decrement: Array) -> Array:
    return decrement < TOLERANCE
