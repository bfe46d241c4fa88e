"""Negative binomial regression."""

import numpy as np
from scipy import special

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import compute_cross_products, compute_linear_predictor
from compatimpute.families.base import Parameters, Terms
from compatimpute.families.iterative import augment_score, compute_coefficient_score
from compatimpute.families.links import bounded_exp
from compatimpute.families.poisson import Poisson, get_exposure

LARGE_THETA = 1e3  # beyond it, differences of digammas lose more digits than their series does


class NegativeBinomial(Poisson):
    """Counts with variance mean + mean**2 / theta; ``nuisance`` contains log(theta)."""

    name = "negbin"
    n_nuisance = 1
    nuisance_names = ("log(theta)",)

    def compute_row_statistics(self, y: Response, nuisance: Array) -> Terms:
        theta = _compute_theta(nuisance)
        return y.values, theta, np.log(get_exposure(y) / theta)

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        """Return y log(p) + theta log(1 - p), whose terms do not cancel at large counts."""
        counts, theta, offset = terms
        log_odds = eta[0] + offset
        tail = np.log1p(np.exp(-np.abs(log_odds)))
        return counts * (np.minimum(log_odds, 0) - tail) - theta * (np.maximum(log_odds, 0) + tail)

    def compute_eta_derivatives(self, eta: Array, terms: Terms) -> tuple[Array, Array]:
        counts, theta, offset = terms
        odds = bounded_exp(eta + offset)
        complement = 1 / (1 + odds)
        probability = odds * complement
        first = counts * complement - theta * probability
        return first, -(counts + theta) * probability * complement

    def compute_log_constant(self, y: Response, nuisance: Array) -> Array:
        values, frequencies = _tabulate_counts(y)
        return np.vecdot(frequencies, _compute_log_coefficient(values, _compute_theta(nuisance)))

    def compute_log_probabilities(self, eta: Array, nuisance: Array, n_values: int) -> Array:
        counts, theta = np.arange(float(n_values))[:, None, None], _compute_theta(nuisance)
        kernel = self.compute_log_likelihood(eta, (counts, theta, -np.log(theta)))
        return kernel + _compute_log_coefficient(counts, theta)

    def compute_score(
        self, parameters: Parameters, design: Array, y: Response
    ) -> tuple[Array, Array]:
        eta = compute_linear_predictor(parameters.coef, design)[0]
        _, theta, offset = terms = self.compute_row_statistics(y, parameters.nuisance)
        first, second = map(y.apply_weights, self.compute_eta_derivatives(eta, terms))
        odds = bounded_exp(eta + offset)
        values, frequencies = _tabulate_counts(y)
        digamma, trigamma = (
            np.vecdot(frequencies, gain) for gain in _compute_polygamma_differences(values, theta)
        )
        residuals = first.sum(axis=1)
        gradient = theta[:, 0] * (digamma - y.apply_weights(np.log1p(odds)).sum(axis=1)) - residuals
        curvature = ((first + y.apply_weights(theta * odds)) / (1 + odds)).sum(axis=1)
        curvature += theta[:, 0] ** 2 * trigamma
        # The likelihood is not concave in log(theta). This gives an ascent step of at most 1.
        information = np.maximum(-gradient - curvature, np.abs(gradient))
        return augment_score(
            compute_coefficient_score(design, first, second),
            gradient[:, None],
            np.zeros((len(eta), 1, len(design))),  # zero in expectation
            information[:, None, None],
        )

    def compute_nuisance_scores(self, eta: Array, nuisance: Array, y: Response) -> Array:
        counts, theta, offset = terms = self.compute_row_statistics(y, nuisance)
        digamma = _compute_polygamma_differences(counts, theta)[0]
        first = self.compute_eta_derivatives(eta[0], terms)[0]
        return theta * (digamma - np.log1p(bounded_exp(eta[0] + offset))) - first

    def compute_reported_information(self, params: Array, design: Array, y: Response) -> Array:
        """Return the information, with that of the coefficients at its expected value."""
        information = super().compute_reported_information(params, design, y)
        coef, nuisance = self.unpack(params, len(design))
        mean = get_exposure(y) * bounded_exp(compute_linear_predictor(coef, design)[0])
        information[:, :-1, :-1] = compute_cross_products(
            design, y.apply_weights(mean / (1 + mean / _compute_theta(nuisance)))
        )
        return information

    def simulate(self, eta: Array, nuisance: Array, y: Response, rng: np.random.Generator) -> Array:
        theta = _compute_theta(nuisance)
        with np.errstate(divide="ignore"):
            log_frailty = np.log(rng.gamma(theta, 1 / theta, eta.shape))
        return super().simulate(eta + log_frailty, nuisance, y, rng)


def _compute_theta(nuisance: Array) -> Array:
    return np.exp(np.clip(nuisance[:, :1], -100, 100))


def _tabulate_counts(y: Response) -> tuple[Array, Array]:
    """Return the distinct counts and each chain's frequencies, for fewer special-function calls."""
    if y.weight is not None:
        return y.values, y.weight
    ordered = np.sort(y.values, axis=1)
    values = np.unique(ordered)
    ends = np.array([chain.searchsorted(values, side="right") for chain in ordered])
    return values, np.diff(ends, axis=1, prepend=0)


def _compute_log_coefficient(counts: Array, theta: Array) -> Array:
    """Return log(gamma(y + theta) / (gamma(theta) y!)), which is symmetric in theta and y + 1."""
    small, large = np.minimum(theta, counts + 1), np.maximum(theta, counts + 1)
    shift, total = small - 1, counts + theta
    log_ratio = np.log1p(shift / np.maximum(large, LARGE_THETA))
    stirling = (total - 0.5) * log_ratio + shift * (np.log(large) - 1 - 1 / (12 * total * large))
    direct = special.gammaln(total) - special.gammaln(large)
    return np.where(large > LARGE_THETA, stirling, direct) - special.gammaln(small)


def _compute_polygamma_differences(counts: Array, theta: Array) -> Array:
    """Return how much digamma and trigamma change from theta to theta + y."""
    before, after = 1 / theta, 1 / (theta + counts)
    drop = counts * before * after
    series = (
        np.log1p(counts * before) + drop * (1 / 2 + (before + after) / 12),
        -drop * (1 + (before + after) / 2 + (before**2 + before * after + after**2) / 6),
    )
    direct = (
        special.digamma(theta + counts) - special.digamma(theta),
        special.zeta(2, theta + counts) - special.zeta(2, theta),
    )
    return np.where(theta > LARGE_THETA, series, direct)
