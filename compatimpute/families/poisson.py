"""Poisson regression, with an optional exposure."""

import numpy as np
from scipy import special

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.families.base import Summariser, Terms
from compatimpute.families.iterative import SingleIndexFamily
from compatimpute.families.links import MAX_EXPONENT, bounded_exp

MAX_POISSON_MEAN = 1e18  # NumPy's limit for a Poisson draw


def get_exposure(y: Response) -> Array:
    """Return each row's exposure, which is 1 if the outcome has none."""
    return np.ones((1,) * y.values.ndim) if y.exposure is None else y.exposure


class Poisson(SingleIndexFamily):
    """The log-linear model for counts; `predict` returns the mean per unit of exposure."""

    name = "poisson"
    outcome_kind = "count"
    ratio_name = "rate ratio"

    def compute_row_statistics(self, y: Response, nuisance: Array) -> Terms:
        reference = np.maximum(y.values, 1)
        return y.values, reference, np.log(get_exposure(y) / reference)

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        """Return it relative to a mean of max(y, 1), to avoid cancellation at large counts."""
        counts, reference, offset = terms
        log_ratio = eta[0] + offset
        return counts * log_ratio - reference * np.expm1(np.minimum(log_ratio, MAX_EXPONENT))

    def compute_eta_derivatives(self, eta: Array, terms: Terms) -> tuple[Array, Array]:
        counts, reference, offset = terms
        expected = reference * bounded_exp(eta + offset)
        return counts - expected, -expected

    def compute_log_constant(self, y: Response, nuisance: Array) -> Array:
        reference = np.maximum(y.values, 1)
        constants = y.values * np.log(reference) - reference - special.gammaln(y.values + 1)
        return y.apply_weights(constants).sum(axis=1)

    def compute_mean(self, eta: Array, nuisance: Array) -> Array:
        return np.exp(eta)

    def get_initial_parameters(self, y: Response, n_terms: int) -> Array:
        params = np.zeros(self.count_parameters(n_terms))
        params[0] = np.log((y.values.mean() + 0.5 / y.row_count) / get_exposure(y).mean())
        return params

    def simulate(self, eta: Array, nuisance: Array, y: Response, rng: np.random.Generator) -> Array:
        counts = rng.poisson(np.minimum(bounded_exp(eta[0]) * get_exposure(y), MAX_POISSON_MEAN))
        return counts.astype(float)[None]

    def create_summariser(self, y: Response) -> Summariser:
        return _compute_log_rate


def _compute_log_rate(y: Response) -> Array:
    return np.log((y.values[None] + 0.5) / get_exposure(y))
