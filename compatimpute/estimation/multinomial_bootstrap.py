"""The weighted likelihood bootstrap (Newton and Raftery, 1994) for a large multinomial logit.

A draw maximises the posterior under random row weights. That needs gradients only, so its cost is
linear in the numbers of rows, levels and terms. Each level's expected count matches its weighted
count, whereas a normal approximation inflates the rare levels.
"""

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize

from compatimpute._typing import Array
from compatimpute.estimation.prior import WeakPrior

MAX_STEPS = 50
MIN_LOG_ODDS = -40  # avoids subnormal numbers, which are slow
# Per parameter and step. New weights move the maximum by about 1 per parameter, in log-likelihood.
MIN_GAIN = 0.01
FIRST_MIN_GAIN = 0.001  # the first draw starts at zero slopes, far from the maximum
INTERCEPT_PRECISION = 0.01  # a level with large slopes needs a very negative intercept


class MultinomialBootstrap:
    """Draws (chains, levels, terms) coefficients; each draw starts from the previous one."""

    def __init__(self, design: Array, codes: Array, n_levels: int, n_informative: int) -> None:
        n_terms, n_chains, n_rows = design.shape
        counts = np.bincount(codes[0], minlength=n_levels) + 0.5
        self.centre = np.zeros((n_levels, n_terms))
        self.centre[:, 0] = np.log(counts / counts.sum())
        # A contrast of two levels then has the prior variance that it has in a binary model.
        prior = WeakPrior(
            design, n_informative, self.centre[0], lambda form: 2 * form, np.empty((0, n_terms))
        )
        prior.precision[0, 0] = INTERCEPT_PRECISION
        # In this basis the prior is standard normal, and the information at zero slopes diagonal.
        eigenvalues, self.basis = eigh(design[:, 0] @ design[:, 0].T / n_rows, prior.precision)
        # L-BFGS starts with a step of length 1, which this scale makes 1 SD per parameter.
        self.scale = np.sqrt(self.centre.size / (1 + np.outer(counts, np.abs(eigenvalues))))
        self.points = np.zeros((n_chains, self.centre.size))

    def draw(self, design: Array, codes: Array, rng: np.random.Generator) -> Array:
        """Return a draw for a (terms, chains, rows) design and (chains or 1, rows) level codes."""
        n_rows, min_gain = design.shape[2], MIN_GAIN if self.points.any() else FIRST_MIN_GAIN
        options = {"maxiter": MAX_STEPS, "ftol": min_gain * self.centre.size / n_rows}
        for chain, start in enumerate(self.points):
            # Single precision halves the cost, and its error is far below MIN_GAIN.
            terms, weights = design[:, chain].astype(np.float32), rng.standard_exponential(n_rows)
            data = terms, codes[chain % len(codes)], weights
            self.points[chain] = minimize(
                self._compute_loss, start, data, method="L-BFGS-B", jac=True, options=options
            ).x
        offsets = self.points.reshape(-1, *self.scale.shape) * self.scale
        return self.centre + offsets @ self.basis.T

    def _compute_loss(
        self, point: Array, design: Array, codes: Array, weights: Array
    ) -> tuple[float, Array]:
        """Return the negative weighted log posterior per row, and its gradient."""
        offset = point.reshape(self.scale.shape) * self.scale
        eta = (self.centre + offset @ self.basis.T).astype(design.dtype) @ design
        eta -= eta.max(axis=0)
        observed = codes * len(codes) + np.arange(len(codes))
        loss = np.vdot(offset, offset) / 2 - weights @ eta.take(observed)
        residuals = np.exp(np.maximum(eta, MIN_LOG_ODDS, out=eta), out=eta)
        total = residuals.sum(axis=0)
        residuals *= (weights / total).astype(design.dtype)
        residuals.reshape(-1)[observed] -= weights
        gradient = (residuals @ design.T @ self.basis + offset) * self.scale
        return (loss + weights @ np.log(total)) / len(codes), gradient.ravel() / len(codes)
