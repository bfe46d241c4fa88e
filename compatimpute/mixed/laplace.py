"""The Laplace approximation to the likelihood of a generalised linear mixed model."""

from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.families.base import Parameters
from compatimpute.families.iterative import SingleIndexFamily
from compatimpute.mixed.covariance import (
    compute_expected_information,
    pack_gradient,
    unpack_symmetric,
)
from compatimpute.mixed.data import ClusteredData

MAX_MODE_ITERATIONS = 100
MODE_TOLERANCE = 1e-7  # on eta; the value and the gradient are corrected for the remaining step
ETA_STEP = 1e-4  # finite-difference step for the derivatives that families do not supply


class ConditionalModes(NamedTuple):
    """Each cluster's mode and the quadratic approximation there. W is minus the curvature."""

    scores: Array  # (clusters, q); the mode is cov @ score, which needs no inverse of cov
    eta: Array  # (rows,)
    first: Array  # (rows,) derivatives of the log-likelihood in eta
    second: Array
    moments: Array  # (clusters, q, q) Z'WZ
    inverse: Array  # (clusters, q, q) inv(I + Z'WZ cov)
    score_steps: Array  # (clusters, q) the remaining Newton step


class LaplaceLikelihood:
    """A function of the whitened fixed parameters and the packed random-effect covariance.

    The determinant uses the observed curvature. Each evaluation starts from the last one's modes.
    """

    def __init__(self, family: SingleIndexFamily, data: ClusteredData) -> None:
        self.family, self.data, self.y = family, data, data.y.add_chain_axis()
        self.random_term_count = data.random_term_count
        self.columns = data.fixed[int(family.intercept_sign != 1) :]
        self.fixed_count = len(self.columns) + family.n_nuisance
        self.random_products = (data.random[:, None] * data.random).reshape(-1, data.row_count)
        self.identity = np.eye(self.random_term_count)
        self.has_modes = False

    def evaluate(self, natural_params: Array) -> tuple[float, Array]:
        """Return the log-likelihood and its gradient."""
        data, family, term_count = self.data, self.family, len(self.columns)
        nuisance = natural_params[None, term_count : self.fixed_count]
        cov = unpack_symmetric(natural_params[self.fixed_count :], self.random_term_count)
        row_statistics = family.compute_row_statistics(self.y, nuisance)
        modes = self._find_modes(natural_params[:term_count] @ self.columns, cov, row_statistics)
        if modes is None:
            return -np.inf, np.full(len(natural_params), np.nan)
        self.modes, self.has_modes = modes, True
        self.precisions = modes.inverse @ modes.moments

        # The log-determinant depends on eta through W, directly and by way of the modes.
        posterior_covs = data.expand_to_rows((cov @ modes.inverse).reshape(len(data.sizes), -1))
        eta_variances = np.einsum("ar,ar->r", posterior_covs, self.random_products)
        shifted = family.compute_eta_derivatives(
            modes.eta + [[ETA_STEP], [-ETA_STEP]], row_statistics
        )[1]
        direct = eta_variances * (shifted[0] - shifted[1]) / (4 * ETA_STEP)
        mode_gradients = data.sum_by_cluster(data.random * direct)
        adjoints = np.matvec(modes.inverse, mode_gradients)
        eta_shifts = data.compute_random_predictor((adjoints + modes.score_steps) @ cov)
        scores = modes.scores + modes.score_steps
        cov_gradient = (0.5 * scores + adjoints).T @ scores - 0.5 * self.precisions.sum(axis=0)
        gradient = [
            self.columns @ (modes.first + modes.second * eta_shifts + direct),
            self._compute_nuisance_gradient(nuisance, eta_shifts, eta_variances),
            pack_gradient(cov_gradient),
        ]
        value = (
            family.compute_log_likelihood(modes.eta[None, None], row_statistics).sum()
            + np.sum(family.compute_log_constant(self.y, nuisance))
            - 0.5 * np.vdot(modes.scores @ cov, modes.scores)
            + 0.5 * np.log(np.linalg.det(modes.inverse)).sum()
            + np.vdot(mode_gradients, modes.score_steps @ cov)
        )
        return value, np.concatenate(gradient)

    def compute_covariance_information(self) -> Array:
        """Return the expected information of the linear model with weights W."""
        return compute_expected_information(self.precisions)

    def compute_working_moments(self, cov: Array) -> tuple[Array, Array]:
        """Return X' inv(V) X and each cluster's Z' inv(V) X in the linear model with weights W."""
        weighted_columns = self.data.fixed * -self.modes.second
        cross_moments = self.data.compute_cross_moments(weighted_columns)
        weighted = self.modes.inverse @ cross_moments
        explained = np.tensordot(cross_moments, cov @ weighted, axes=((0, 1), (0, 1)))
        return weighted_columns @ self.data.fixed.T - explained, weighted

    def _predict_scores(self, fixed_eta: Array, cov: Array) -> Array:
        """Return the scores that are optimal under the last quadratic approximation."""
        if not self.has_modes:
            return np.zeros((len(self.data.sizes), self.random_term_count))
        previous = self.modes
        first = previous.first + previous.second * (fixed_eta - previous.eta)
        gradients = self.data.sum_by_cluster(self.data.random * first)
        return np.linalg.solve(self.identity + previous.moments @ cov, gradients[..., None])[..., 0]

    def _find_modes(
        self, fixed_eta: Array, cov: Array, row_statistics: tuple[Array, ...]
    ) -> ConditionalModes | None:
        """Run Newton's method in all clusters at once; return None if it fails."""
        data, size = self.data, self.random_term_count
        scores = self._predict_scores(fixed_eta, cov)
        self.has_modes = False
        for _ in range(MAX_MODE_ITERATIONS):
            eta = fixed_eta + data.compute_random_predictor(scores @ cov)
            (first,), (second,) = self.family.compute_eta_derivatives(eta[None], row_statistics)
            moments = -data.sum_by_cluster(self.random_products * second).reshape(-1, size, size)
            inverse = np.linalg.inv(self.identity + moments @ cov)
            steps = np.matvec(inverse, data.sum_by_cluster(data.random * first) - scores)
            eta_steps = np.abs(data.compute_random_predictor(steps @ cov))
            largest_step = eta_steps.max()
            if largest_step < MODE_TOLERANCE:
                return ConditionalModes(scores, eta, first, second, moments, inverse, steps)
            if not np.isfinite(largest_step):
                break
            # This damping ascends without a line search if log(W) is 1-Lipschitz in eta.
            lengths = np.maximum(np.maximum.reduceat(eta_steps, data.offsets), MODE_TOLERANCE)
            scores = scores + steps * (np.log1p(lengths) / lengths)[:, None]
        return None

    def _compute_nuisance_gradient(
        self, nuisance: Array, eta_shifts: Array, eta_variances: Array
    ) -> Array:
        """Return the gradient of sum(l + shift * l' + variance * l'' / 2) in the nuisance part.

        One three-point stencil in eta gives both derivatives of the row log-likelihood l, so the
        cost is three scores for any number of cut-points.
        """
        if not nuisance.size:
            return np.empty(0)
        eta = self.modes.eta
        centre = eta + ETA_STEP * eta_shifts
        radius = np.sqrt(ETA_STEP * np.maximum(eta_variances, 0))
        design = np.ones((2, 3, len(eta)))
        design[1] = eta, centre - radius, centre + radius
        parameters = Parameters(np.full((3, 1, 2), [0.0, 1.0]), nuisance.repeat(3, axis=0))
        base, lower, upper = self.family.compute_score(parameters, design, self.y)[0][
            :, -nuisance.size :
        ]
        return base + (lower + upper - 2 * base) / (2 * ETA_STEP)
