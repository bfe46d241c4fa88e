"""Weibull regression as an accelerated failure-time model."""

from typing import NamedTuple

import numpy as np
from scipy import special

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import compute_linear_predictor
from compatimpute.families.base import Parameters, Posterior, Terms
from compatimpute.families.iterative import (
    SingleIndexFamily,
    augment_score,
    compute_coefficient_score,
)
from compatimpute.families.links import MAX_EXPONENT, bounded_exp
from compatimpute.families.risk_sets import get_events
from compatimpute.families.survival import Hazard, HazardEstimator, SurvivalFamily


class WeibullNuisance(NamedTuple):
    """The nuisance parameters of the Weibull model."""

    log_scale: Array  # (chains, 1)
    censoring_times: Array  # (chains, quantiles)


class Weibull(SurvivalFamily, SingleIndexFamily):
    """log(time) = eta + scale * error; `predict` returns the mean time."""

    name = "weibull"
    row_metadata = ("entry",)
    ratio_name = "time ratio"
    n_nuisance = 1
    nuisance_names = ("log(scale)",)

    def unpack(self, params: Array, n_terms: int) -> Parameters:
        coef, log_scale = super().unpack(params, n_terms)
        return Parameters(coef, WeibullNuisance(log_scale, np.full_like(log_scale, np.inf)))

    def get_monitored_parameters(self, parameters: Parameters) -> Array:
        return np.hstack([parameters.coef[:, 0], parameters.nuisance.log_scale])

    def compute_row_statistics(self, y: Response, nuisance: WeibullNuisance) -> Terms:
        """Return log(time), the event, the shape, and the proportion of the hazard after entry."""
        shape = np.exp(-nuisance.log_scale)
        exposed = np.ones((1, 1))
        if y.entry is not None:
            exposed = -np.expm1(-_compute_entry_distance(y, shape))
        return _compute_log_times(y), get_events(y), shape, exposed

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        log_time, event, shape, exposed = terms
        error = (log_time - eta[0]) * shape
        return event * error - exposed * bounded_exp(error)

    def compute_eta_derivatives(self, eta: Array, terms: Terms) -> tuple[Array, Array]:
        log_time, event, shape, exposed = terms
        hazard = exposed * bounded_exp((log_time - eta) * shape)
        return shape * (hazard - event), -(shape**2) * hazard

    def compute_log_constant(self, y: Response, nuisance: WeibullNuisance) -> Array:
        return -np.vecdot(y.apply_weights(get_events(y)), np.log(y.values) + nuisance.log_scale)

    def get_initial_parameters(self, y: Response, n_terms: int) -> Array:
        log_time = _compute_log_times(y)
        scale = log_time.std() if np.ptp(log_time) else 1.0
        location = scale * (special.logsumexp(log_time / scale) - np.log(get_events(y).sum() + 0.5))
        return np.concatenate([[location], np.zeros(n_terms - 1), [np.log(scale)]])

    def compute_score(
        self, parameters: Parameters, design: Array, y: Response
    ) -> tuple[Array, Array]:
        eta = compute_linear_predictor(parameters.coef, design)[0]
        log_time, event, shape, _ = terms = self.compute_row_statistics(y, parameters.nuisance)
        first, second = map(y.apply_weights, self.compute_eta_derivatives(eta, terms))
        residual, n_events = log_time - eta, y.apply_weights(event).sum(axis=1)
        # Without its terms that vanish at the maximum, the information is never indefinite.
        leverage = -second * residual
        gradient = np.vecdot(first, residual) - n_events
        information = np.vecdot(leverage, residual) + n_events
        if y.entry is not None:
            distance = _compute_entry_distance(y, shape)
            entry_score = y.apply_weights(_compute_entry_score(shape * residual, distance))
            gradient += entry_score.sum(axis=1)
            leverage += shape * entry_score
            information += np.vecdot(entry_score, 2 * shape * residual - distance)
            information += np.maximum(first.sum(axis=1) / shape[:, 0], 0)
        return augment_score(
            compute_coefficient_score(design, first, second),
            gradient[:, None],
            np.vecdot(design, leverage).T[:, None],
            information[:, None, None],
        )

    def compute_nuisance_scores(self, eta: Array, nuisance: WeibullNuisance, y: Response) -> Array:
        log_time, event, shape, _ = terms = self.compute_row_statistics(y, nuisance)
        residual = log_time - eta[0]
        scores = self.compute_eta_derivatives(eta[0], terms)[0] * residual - event
        if y.entry is None:
            return scores
        return scores + _compute_entry_score(shape * residual, _compute_entry_distance(y, shape))

    def create_posterior(
        self, design: Array, y: Response, *, n_changing: int, n_informative: int
    ) -> Posterior:
        posterior = super().create_posterior(
            design, y, n_changing=n_changing, n_informative=n_informative
        )
        return _CensoredPosterior(
            posterior,
            np.tile(self.estimate_censoring_times(y.select_chain(0)), (design.shape[1], 1)),
        )

    def simulate_event_times(
        self, eta: Array, nuisance: WeibullNuisance, y: Response, rng: np.random.Generator
    ) -> Array:
        scale, log_hazard = np.exp(nuisance.log_scale), -rng.gumbel(size=eta.shape)
        if y.entry is not None:
            with np.errstate(divide="ignore"):  # an entry time of 0 adds no hazard
                log_hazard = np.logaddexp(log_hazard, (np.log(y.entry) - eta) / scale)
        return bounded_exp(np.maximum(eta + scale * log_hazard, -MAX_EXPONENT))

    def compute_mean(self, eta: Array, nuisance: WeibullNuisance) -> Array:
        return np.exp(eta + special.gammaln(1 + np.exp(nuisance.log_scale)))

    def create_hazard_estimator(self, params: Array, design: Array, y: Response) -> HazardEstimator:
        coef, shape = params[:-1], np.exp(-params[-1])
        centre = (coef @ design).mean()  # keeps both factors of the hazard near 1

        def estimate_hazards(new_design: Array, stratum: int | None, times: Array) -> list[Hazard]:
            log_risk = shape * (centre - coef @ new_design)
            cumulative = np.append(0.0, times / np.exp(centre)) ** shape
            gradient = np.zeros((len(times), len(params)))
            gradient[:, -1] = -np.diff(special.xlogy(cumulative, cumulative))
            risk_gradient = -np.vstack([shape * new_design, log_risk]).T
            risk, variances = bounded_exp(log_risk), np.zeros(len(times))
            return [Hazard(risk, risk_gradient, np.diff(cumulative), gradient, variances)]

        return estimate_hazards


def _compute_entry_distance(y: Response, shape: Array) -> Array:
    """Return the log of the ratio of the cumulative hazards at exit and at entry."""
    assert y.entry is not None
    with np.errstate(divide="ignore"):  # an entry time may be 0
        return np.minimum(shape * np.log(y.values / y.entry), MAX_EXPONENT)


def _compute_entry_score(error: Array, distance: Array) -> Array:
    """Return what delayed entry adds to a row's derivative in log(scale)."""
    return distance * bounded_exp(error - distance)


def _compute_log_times(y: Response) -> Array:
    if (y.values <= 0).any():
        raise ValueError(
            "The weibull family needs times above zero, but y has a time of 0. Use family='cox', "
            "which allows it, or give those rows a small positive time."
        )
    return np.log(y.values)


class _CensoredPosterior(Posterior):
    """Adds the censoring times to every draw."""

    def __init__(self, posterior: Posterior, censoring: Array) -> None:
        self.posterior, self.censoring = posterior, censoring

    def draw(self, design: Array, y: Response, rng: np.random.Generator) -> Parameters:
        coef, nuisance = self.posterior.draw(design, y, rng)
        return Parameters(coef, nuisance._replace(censoring_times=self.censoring))

    def draw_independent(self, last: Parameters, rng: np.random.Generator) -> Parameters:
        return self.posterior.draw_independent(last, rng)
