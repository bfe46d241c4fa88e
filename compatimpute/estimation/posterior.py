"""Posterior draws from the Laplace approximation, or by slice sampling where it is inaccurate."""

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation.elliptical_slice import run_elliptical_slice
from compatimpute.estimation.newton import Objective, maximise_objective
from compatimpute.estimation.prior import LogPosterior, WeakPrior

MAX_LAPLACE_VARIANCE = 0.15  # of eta; the approximation inflates a rare event by about half of this
MIN_GAIN = 0.01  # in log density: a seventh of an SD from the mode
SLICE_STEPS = 2
FIRST_DRAW_FACTOR = 8  # the first draw starts at the mode


class NormalApproximation:
    """A one-to-one map from standard normal vectors to parameters near the mode.

    Positive contrasts are normal on the log scale. The other parameters follow them as their
    covariance implies, so an imprecise cut-point does not shift the precise ones.
    """

    def __init__(self, mode: Array, information: Array, positive: Array) -> None:
        self.mode = mode
        self.factor = np.linalg.cholesky(information).mT
        self.root = np.linalg.inv(self.factor)
        self.cov = self.root @ self.root.mT
        self.relative = positive / (mode @ positive.T)[..., None]
        self.relative_cov = self.relative @ self.cov @ self.relative.mT
        self.follow = np.linalg.solve(self.relative_cov, self.relative @ self.cov).mT

    def map_to_parameters(self, normal: Array) -> Array:
        step = np.matvec(self.root, normal)
        change = np.matvec(self.relative, step)
        return self.mode + step + np.matvec(self.follow, np.expm1(change) - change)

    def map_to_normal(self, params: Array) -> Array:
        step = params - self.mode
        change = np.maximum(np.matvec(self.relative, step), 1e-15 - 1)
        return np.matvec(self.factor, step + np.matvec(self.follow, np.log1p(change) - change))


class ModeTracker:
    """Tracks each chain's posterior mode from sweep to sweep, and draws around it."""

    def __init__(self, prior: WeakPrior, layout: Array, n_chains: int) -> None:
        self.prior = prior
        present = layout[0] >= 0
        self.layout = layout[:, present]
        self.covariance = prior.covariance[np.ix_(present, present)]
        # Weights on the marginal variances of rare dummies and nuisance parameters.
        self.sensitivity = MAX_LAPLACE_VARIANCE * prior.rarity
        self.sensitivity[layout.max() + 1 :] = 1.0
        self.mode = prior.centre + np.zeros((n_chains, 1))
        self.last: Array | None = None
        self.is_exact = True  # if not, the mode replaces the slice steps
        self._approximation: NormalApproximation
        self._needs_slice_steps = False

    def draw(self, likelihood: Objective, rng: np.random.Generator) -> Array:
        """Return (chains, parameters) from the posterior under this likelihood."""
        density = LogPosterior(likelihood, self.prior)
        self.mode, information, *_ = maximise_objective(
            density, self.mode, self._is_step_small, MIN_GAIN
        )
        self._approximation = NormalApproximation(self.mode, information, self.prior.positive)
        self._needs_slice_steps = self._is_inaccurate(self._approximation)
        return self.redraw(likelihood, rng, SLICE_STEPS)

    def redraw(self, likelihood: Objective, rng: np.random.Generator, n_steps: int = 1) -> Array:
        """Return another draw, which reuses the mode and the information of the last `draw`."""
        if self._needs_slice_steps and not self.is_exact:
            normal = np.zeros(self.mode.shape)
        elif self._needs_slice_steps:
            density = LogPosterior(likelihood, self.prior)
            normal = self._run_slice_steps(density, self._approximation, n_steps, rng)
        else:
            normal = rng.standard_normal(self.mode.shape)
        self.last = self._approximation.map_to_parameters(normal)
        return self.last

    def draw_independent(self, rng: np.random.Generator) -> Array | None:
        """Return a draw from the approximation, if the last draw was a slice step instead."""
        if not self._needs_slice_steps:
            return None
        return self.mode + np.matvec(self._approximation.root, rng.standard_normal(self.mode.shape))

    def _is_step_small(self, params: Array, step: Array, decrement: Array) -> Array:
        """Whether a step moves eta so little that it lands within a fraction of an SD."""
        positive = self.prior.positive.T
        movement = np.vecdot(step @ self.prior.metric, step)
        narrowing = (step @ positive / (params @ positive)) ** 2
        return (movement + narrowing.sum(axis=1)) * (decrement + 8) < 2

    def _is_inaccurate(self, approximation: NormalApproximation) -> bool:
        """Whether the posterior is so wide that the likelihood is far from quadratic across it."""
        cov = approximation.cov.mean(axis=0)
        blocks = cov[self.layout[:, :, None], self.layout[:, None, :]]
        variances = [
            (blocks * self.covariance).sum(axis=(1, 2)),
            cov.diagonal() * self.sensitivity,
            approximation.relative_cov.diagonal(axis1=1, axis2=2).ravel(),
        ]
        return bool(np.concatenate(variances).max() > MAX_LAPLACE_VARIANCE)

    def _run_slice_steps(
        self,
        density: Objective,
        approximation: NormalApproximation,
        n_steps: int,
        rng: np.random.Generator,
    ) -> Array:
        # With many terms a slice step is short, but cheap beside the information matrix.
        n_steps += len(self.covariance) // 64
        start = self.last
        if start is None:
            start, n_steps = self.mode, FIRST_DRAW_FACTOR * n_steps
        return run_elliptical_slice(
            lambda trial: density.compute_value(approximation.map_to_parameters(trial)),
            approximation.map_to_normal(start),
            n_steps,
            rng,
        )
