"""Maximisation of a marginal likelihood over positive semi-definite covariances.

A likelihood takes the natural parameters: the fixed parameters that are not profiled out, then the
packed covariance. It is smooth across the boundary. The search replaces the covariance by its
Cholesky factor, with free signs, so a singular fit is an ordinary stationary point.
"""

import warnings
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import block_diag
from sklearn.exceptions import ConvergenceWarning

from compatimpute._typing import Array
from compatimpute.estimation.newton import maximise_objective
from compatimpute.mixed.covariance import (
    compute_inverse_root,
    floor_eigenvalues,
    get_symmetric_basis,
    get_triangle_indices,
    pack_symmetric,
    unpack_symmetric,
)

DECREMENT_TOLERANCE = 1e-7  # squared distance to the maximum, in standard errors
ACCEPTED_DECREMENT = 1e-5  # the same, verified with the finite-difference information
MAX_RESTARTS = 5
FIXED_STEP = 1e-4  # finite-difference step of a whitened fixed parameter
COVARIANCE_STEP = 1e-3  # finite-difference step of the covariance, in standard errors
MIN_START_VARIANCE = 0.01  # a zero variance is stationary, so a search must not start there
SINGULAR_VARIANCE = 1e-8  # of a whitened random term, relative to the residual variance


class MarginalLikelihood(Protocol):
    """A log-likelihood with the random effects integrated out."""

    fixed_count: int
    random_term_count: int

    def evaluate(self, natural_params: Array) -> tuple[float, Array]:
        """Return the value and the gradient; the value is not finite for invalid parameters."""

    def compute_covariance_information(self) -> Array:
        """Return the packed covariance's expected information at the last evaluation."""


class Optimum(NamedTuple):
    """A maximum in natural parameters, which is also the likelihood's last evaluation."""

    natural_params: Array
    value: float
    fixed_cov: Array
    covariance_root: Array  # R R' is the asymptotic covariance of the packed covariance
    is_singular: bool


class CholeskyObjective:
    """A likelihood in the Cholesky factor, with damped BFGS updates of its information."""

    def __init__(self, likelihood: MarginalLikelihood) -> None:
        self.likelihood = likelihood
        self.fixed_count, self.size = likelihood.fixed_count, likelihood.random_term_count
        self.search_params = np.empty(0)

    def move_to(self, search_params: Array) -> None:
        """Evaluate the likelihood and its gradient in both parameterisations."""
        if np.array_equal(search_params, self.search_params):
            return
        count, (rows, columns) = self.fixed_count, get_triangle_indices(self.size)
        factor = np.zeros((self.size, self.size))
        factor[rows, columns] = search_params[count:]
        self.search_params = search_params
        self.natural_params = np.append(search_params[:count], pack_symmetric(factor @ factor.T))
        self.jacobian = np.eye(len(search_params))
        self.jacobian[count:, count:] = pack_symmetric(get_symmetric_basis(self.size) @ factor)
        self.jacobian[count:, count:] *= (1.0 + (rows == columns))[:, None]
        try:
            with np.errstate(all="ignore"):
                self.current_value, self.natural_gradient = self.likelihood.evaluate(
                    self.natural_params
                )
                self.gradient = self.natural_gradient @ self.jacobian
        except np.linalg.LinAlgError:
            self.current_value = -np.inf

    def convert_information(self, natural_information: Array) -> Array:
        """Return the information in the search parameters, at the current point."""
        count, (rows, columns) = self.fixed_count, get_triangle_indices(self.size)
        doubled = unpack_symmetric(self.natural_gradient[count:], self.size)
        doubled += np.diag(doubled.diagonal())
        information = self.jacobian.T @ natural_information @ self.jacobian
        information[count:, count:] -= doubled[np.ix_(rows, rows)] * (columns[:, None] == columns)
        return information

    def run_search(self, natural_information: Array) -> bool:
        """Move from the current point to a stationary one; return whether that succeeded."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.convert_information(natural_information))
        self.information = eigenvectors * floor_eigenvalues(eigenvalues) @ eigenvectors.T
        self.previous = self.search_params, self.gradient
        maximum = maximise_objective(
            self,
            self.search_params[None],
            lambda params, step, decrement: decrement < DECREMENT_TOLERANCE,
            0.0,
        )
        self.move_to(maximum.params[0])
        if not np.isfinite(self.current_value):
            self.move_to(self.previous[0])
        return maximum.converged

    def compute_value(self, params: Array) -> Array:
        self.move_to(params[0])
        return np.array([self.current_value])

    def compute_score(self, params: Array) -> tuple[Array, Array]:
        self.move_to(params[0])
        step, change = params[0] - self.previous[0], self.previous[1] - self.gradient
        self.previous = params[0], self.gradient
        predicted = self.information @ step
        curvature, predicted_curvature = step @ change, step @ predicted
        if predicted_curvature > 0:
            if curvature < 0.2 * predicted_curvature:  # Powell's damping keeps it definite
                weight = 0.8 * predicted_curvature / (predicted_curvature - curvature)
                change = weight * change + (1 - weight) * predicted
            self.information += np.outer(change, change / (step @ change))
            self.information -= np.outer(predicted, predicted / predicted_curvature)
        return self.gradient[None], self.information[None].copy()


def start_search(
    likelihood: MarginalLikelihood, fixed_params: Array, random_cov: Array
) -> CholeskyObjective:
    """Return the objective at an interior point near these parameters."""
    eigenvalues, eigenvectors = np.linalg.eigh(random_cov)
    interior = eigenvectors * np.maximum(eigenvalues, MIN_START_VARIANCE) @ eigenvectors.T
    objective = CholeskyObjective(likelihood)
    objective.move_to(np.append(fixed_params, pack_symmetric(np.linalg.cholesky(interior))))
    return objective


def maximize_likelihood(objective: CholeskyObjective, fixed_information: Array | None) -> Optimum:
    """Maximise from the objective's current point, and verify the second-order conditions.

    ``fixed_information`` approximates that of the fixed parameters; None computes it.
    """
    likelihood, count = objective.likelihood, objective.fixed_count
    expected = likelihood.compute_covariance_information()
    if fixed_information is None:
        fixed_information = _compute_observed_information(objective)[:count, :count]
    observed = block_diag(fixed_information, expected)
    for _ in range(MAX_RESTARTS):
        objective.run_search(observed)
        observed = _compute_observed_information(objective)
        information = objective.convert_information(observed)
        root = compute_inverse_root(information)
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        search_params, value = objective.search_params, objective.current_value
        if eigenvalues[0] < 0:
            # At a saddle point the gradient is zero, but this direction still ascends.
            objective.move_to(search_params + np.sqrt(MIN_START_VARIANCE) / 4 * eigenvectors[:, 0])
            if objective.current_value > value + ACCEPTED_DECREMENT:
                continue
            objective.move_to(search_params)
        if np.sum((objective.gradient @ root) ** 2) < ACCEPTED_DECREMENT:
            break
    else:
        warnings.warn(
            "The mixed model's likelihood did not converge, so its estimates are unreliable. "
            "Use fewer random or fixed terms.",
            ConvergenceWarning,
            stacklevel=2,
        )
    params = objective.natural_params
    variances = np.linalg.eigvalsh(unpack_symmetric(params[count:], objective.size))
    is_singular = bool(variances[0] < SINGULAR_VARIANCE * max(variances[-1], 1.0))
    if is_singular:  # the observed information need not be definite on the boundary
        covariance_root = compute_inverse_root(likelihood.compute_covariance_information())
    else:
        covariance_root = objective.jacobian[count:] @ root
    fixed_cov = root[:count] @ root[:count].T
    return Optimum(params, objective.current_value, fixed_cov, covariance_root, is_singular)


def _compute_observed_information(objective: CholeskyObjective) -> Array:
    """Return minus the Hessian in natural parameters, by central differences of the gradient."""
    likelihood, params = objective.likelihood, objective.natural_params
    steps = block_diag(
        FIXED_STEP * np.eye(objective.fixed_count),
        COVARIANCE_STEP * compute_inverse_root(likelihood.compute_covariance_information()),
    ).T
    with np.errstate(all="ignore"):
        changes = [
            likelihood.evaluate(params - step)[1] - likelihood.evaluate(params + step)[1]
            for step in steps
        ]
        likelihood.evaluate(params)
    information = np.linalg.solve(steps, np.array(changes) / 2)
    return (information + information.T) / 2
