"""Fit a tilt by a conditional logit of each observed value against draws from the model."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from compatimpute._typing import Array
from compatimpute.calibration.features import TiltFeatures
from compatimpute.estimation import compute_logsumexp, maximise_objective

N_CANDIDATES = 12  # per row; the fit then has 12 / 13 of the full likelihood's information
MIN_CANDIDATES = 3
MAX_FIT_CANDIDATES = 8000  # in all rows; with many rows, fewer per row suffice
MIN_OBSERVED_ROWS = 30  # fewer have no power
# The tilt's estimation error adds about 1 / this to the variance that imputation adds.
FIT_ROWS_PER_MISSING_CELL = 8
FIT_ROW_LIMITS = 400, 50_000
MIN_LOG_BAYES_FACTOR = 1.5  # it is maximised over the prior variance, so it is rarely negative
MIN_ROW_INFORMATION = 1e-3
MIN_SCORE_VARIANCE = 0.3**2  # shrinking a score feature would leave part of the bias
SCALE_PER_DEGREE = 0.6  # the prior's standard deviation shrinks by this factor
PRIOR_VARIANCE_GRID = np.geomspace(0.01, 0.5, 18) ** 2
TESTED_VARIANCE_GRID = np.geomspace(0.03, 0.5, 8) ** 2
MAX_FITTED_DEGREE = 2  # regressions have parameters for a variable's mean, variance and slopes


def count_candidates(n_rows: int) -> int:
    """Return the number of draws to compare with each observed value."""
    return int(np.clip(MAX_FIT_CANDIDATES // n_rows, MIN_CANDIDATES, N_CANDIDATES))


def select_fit_rows(observed_rows: Array, n_missing: int) -> Array:
    """Return enough of the observed rows, evenly spaced so that every refit uses the same ones."""
    count = min(np.clip(FIT_ROWS_PER_MISSING_CELL * n_missing, *FIT_ROW_LIMITS), len(observed_rows))
    return observed_rows[np.linspace(0, len(observed_rows) - 1, count).round().astype(int)]


class TiltPosterior(NamedTuple):
    """The Laplace approximation to the posterior of a tilt's coefficients."""

    mode: Array
    precision_factor: Array  # lower triangular

    def sample(self, n_chains: int, rng: np.random.Generator) -> Array:
        """Return (chains, features) draws."""
        noise = rng.standard_normal((len(self.mode), n_chains))
        return self.mode + solve_triangular(self.precision_factor, noise, lower=True, trans=1).T


def _compute_log_bayes_factors(
    gradient: Array, information: Array, scale: Array, variances: Array
) -> Array:
    """Compare coefficients with prior variance `variances[i] * scale**2` with zero coefficients."""
    eigenvalues, vectors = np.linalg.eigh(information * np.outer(scale, scale))
    scores = (scale * gradient) @ vectors
    ratios = variances[:, None] * np.maximum(eigenvalues, 0)
    return (variances[:, None] * scores**2 / (1 + ratios) - np.log1p(ratios)).sum(axis=1) / 2


class ConditionalLogit:
    """The likelihood that the first of each row's candidates is the observed one.

    The other candidates are draws from a proposal, and the (candidates, rows) `offset` is the log
    ratio of the untilted density to that proposal's. No normalising constant is needed.

    Coefficients have independent normal priors. Their common variance maximises the marginal
    likelihood, whose gain over the untilted model is also the test.
    """

    def __init__(self, features: TiltFeatures, offset: Array, start: Array | None = None) -> None:
        self.features, self.offset = features, offset
        self.start = np.zeros(len(features.weights)) if start is None else start
        self._initial_score = gradient, information = self._compute_likelihood_score(self.start)
        unit = (information.diagonal() / offset.shape[1] + MIN_ROW_INFORMATION) ** -0.5
        is_score = features.degrees == 0
        self._scale = np.where(is_score, unit, SCALE_PER_DEGREE ** (features.degrees - 1.0))
        gains = _compute_log_bayes_factors(
            gradient + information @ self.start, information, self._scale, PRIOR_VARIANCE_GRID
        )
        self.log_bayes_factor = float(gains.max())
        variance = np.maximum(PRIOR_VARIANCE_GRID[gains.argmax()], is_score * MIN_SCORE_VARIANCE)
        self.prior_precision = 1 / np.maximum(variance * self._scale**2, features.min_prior_sd**2)

    def compute_shape_evidence(self) -> Array:
        """Return the higher-order features' log Bayes factors, one for each prior variance.

        The untilted model was fitted to the same rows, so its lower-order features show no misfit
        and would only dilute the evidence. They are nuisance parameters here.
        """
        (gradient, information), degrees = self._initial_score, self.features.degrees
        tested = np.flatnonzero(degrees > MAX_FITTED_DEGREE)
        fitted = np.flatnonzero((degrees > 0) & (degrees <= MAX_FITTED_DEGREE))
        fitted = fitted[fitted < len(degrees) - 1]  # the last feature is the likelihood's power
        between = information[np.ix_(fitted, tested)]
        within = information[np.ix_(fitted, fitted)] + MIN_ROW_INFORMATION * np.eye(len(fitted))
        projection = np.linalg.solve(within, between)
        return _compute_log_bayes_factors(
            gradient[tested] - gradient[fitted] @ projection,
            information[np.ix_(tested, tested)] - between.T @ projection,
            self._scale[tested],
            TESTED_VARIANCE_GRID,
        )

    def compute_log_odds(self, n_tests: int = 1) -> float:
        """Return the log odds against the untilted model, allowing for multiple tests."""
        return self.log_bayes_factor - MIN_LOG_BAYES_FACTOR - float(np.log(n_tests)) / 2

    def fit(self) -> TiltPosterior:
        # A step this short is within the posterior's own spread.
        tolerance = 0.2 * len(self.start)
        maximum = maximise_objective(
            self, self.start[None], lambda _, __, decrement: decrement < tolerance, tolerance / 4
        )
        return TiltPosterior(maximum.params[0], np.linalg.cholesky(maximum.information[0]))

    def approximate_posterior(self, mode: Array, row_weights: Array) -> TiltPosterior:
        """Return the posterior about `mode` if each row has `row_weights` of its information."""
        information = self._compute_likelihood_score(mode, row_weights)[1]
        return TiltPosterior(mode, np.linalg.cholesky(information + np.diag(self.prior_precision)))

    def compute_value(self, params: Array) -> Array:
        logits = self.offset + self.features.compute_tilt(params[0])
        log_likelihood = (logits[0] - compute_logsumexp(logits)).sum()
        return log_likelihood - params**2 @ self.prior_precision / 2

    def compute_score(self, params: Array) -> tuple[Array, Array]:
        is_start = np.array_equal(params[0], self.start)
        gradient, information = (
            self._initial_score if is_start else self._compute_likelihood_score(params[0])
        )
        return (
            gradient - self.prior_precision * params,
            (information + np.diag(self.prior_precision))[None],
        )

    def _compute_likelihood_score(
        self, coef: Array, row_weights: Array | float = 1.0
    ) -> tuple[Array, Array]:
        functions, weights, owners, *_ = self.features
        logits = self.offset + self.features.compute_tilt(coef)
        probabilities = np.exp(logits - compute_logsumexp(logits))
        centred = functions - np.einsum("fkr,kr->fr", functions, probabilities)[:, None]
        probabilities *= row_weights
        information = np.empty((len(weights), len(weights)))
        starts = owners.searchsorted(np.arange(len(functions) + 1))
        for index, function in enumerate(centred):
            own, later = slice(*starts[index : index + 2]), slice(starts[index], None)
            covariance = np.einsum("fkr,kr->fr", centred[index:], function * probabilities)
            block = weights[own] @ (weights[later] * covariance[owners[later] - index]).T
            information[own, later], information[later, own] = block, block.T
        return np.vecdot(weights, centred[owners, 0]), information
