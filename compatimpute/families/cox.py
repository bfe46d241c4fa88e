"""Cox's proportional-hazards model, with tied event times treated as interval-censored."""

from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import compute_linear_predictor
from compatimpute.estimation.maximum_likelihood import Fit
from compatimpute.estimation.newton import Objective
from compatimpute.estimation.posterior import ModeTracker
from compatimpute.families.base import Parameters, Posterior, RowScores, Terms
from compatimpute.families.iterative import SingleIndexFamily
from compatimpute.families.links import MAX_EXPONENT, bounded_exp
from compatimpute.families.partial_likelihood import PartialLikelihood
from compatimpute.families.risk_sets import (
    EfronRiskSets,
    LatentTimeRiskSets,
    RiskSets,
    compute_entry_keys,
    compute_exit_keys,
    get_events,
    select_event_knots,
)
from compatimpute.families.survival import (
    Hazard,
    HazardEstimator,
    SurvivalFamily,
    compute_durations,
)

MIN_HAZARD = 1e-100  # avoids 0 / 0 in ratios that tend to 1 with the hazard
MAX_WARMUP_STEPS = 30  # scaled by the largest proportion of rows with one event time


class CoxBaseline(NamedTuple):
    """The nuisance parameters of the Cox model; each field is (chains, knots or quantiles)."""

    knots: Array  # the sort keys of the event times; see risk_sets.py
    cumulative_hazard: Array
    tied_hazard: Array  # the part of each knot's increment during which its events occur
    censoring_times: Array


class Cox(SurvivalFamily, SingleIndexFamily):
    """Proportional hazards with a nonparametric baseline; `predict` returns exp(eta).

    The d events at a knot are interval-censored in the last (d - 1) / d of its hazard increment.
    For d = 1 that is the continuous-time likelihood, and for large d the grouped-time likelihood.
    The fraction gives tied events the mean exposure that they have in Efron's approximation.
    """

    name = "cox"
    row_metadata = ("entry", "stratum")
    ratio_name = "hazard ratio"
    intercept_sign = 0
    predicts_mean = False

    def get_layout(self, n_terms: int) -> Array:
        return super().get_layout(n_terms) - 1

    def get_initial_parameters(self, y: Response, n_terms: int) -> Array:
        return np.zeros(n_terms - 1)

    def compute_row_statistics(self, y: Response, nuisance: CoxBaseline) -> Terms:
        """Return the event indicator, the baseline hazard survived, and that of the interval."""
        event, exits = get_events(y), _search_by_chain(nuisance.knots, compute_exit_keys(y))
        cumulative = _take_by_chain(nuisance.cumulative_hazard, exits)
        tied = event * _take_by_chain(nuisance.tied_hazard, exits)
        if (keys := compute_entry_keys(y)) is not None:
            entries = _search_by_chain(nuisance.knots, keys)
            cumulative -= _take_by_chain(nuisance.cumulative_hazard, entries)
            tied *= exits > entries
        return event, np.maximum(cumulative - tied, 0), tied

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        event, survived_hazard, tied_hazard = terms
        log_risk = np.minimum(eta[0], MAX_EXPONENT)
        risk = np.exp(log_risk)
        if tied_hazard.any():
            hazard = np.maximum(tied_hazard * risk, MIN_HAZARD)
            log_risk = log_risk + np.log(-np.expm1(-hazard) / hazard)
        return event * log_risk - survived_hazard * risk

    def compute_eta_derivatives(self, eta: Array, terms: Terms) -> tuple[Array, Array]:
        event, survived_hazard, tied_hazard = terms
        risk = bounded_exp(eta)
        hazard = np.clip(tied_hazard * risk, MIN_HAZARD, MAX_EXPONENT)
        ratio, expected = event * hazard / np.expm1(hazard), survived_hazard * risk
        return ratio - expected, ratio * np.minimum(1 - hazard - ratio, 0) - expected

    def compute_mean(self, eta: Array, nuisance: Array) -> Array:
        return np.exp(eta)

    def get_monitored_parameters(self, parameters: Parameters) -> Array:
        return parameters.coef[:, 0, 1:]

    def create_likelihood(self, design: Array, y: Response) -> Objective:
        if not y.apply_weights(get_events(y)).any():
            raise ValueError("y has no events, so a Cox model cannot be fitted.")
        return PartialLikelihood(design, EfronRiskSets(y))

    def fit(self, design: Array, y: Response, has_intercept: bool = True) -> Fit:
        # The information grows with the event count, so it sets the degrees of freedom, as in mice.
        fit = super().fit(design, y, has_intercept)
        event_df = max(float(get_events(y).sum()) - len(fit.params), 1.0)
        return fit._replace(df_residual=min(fit.df_residual, event_df))

    def compute_row_scores(self, params: Array, design: Array, y: Response) -> RowScores:
        return self._create_table_likelihood(params, design, y).compute_row_scores(params)

    def create_posterior(
        self, design: Array, y: Response, *, n_changing: int, n_informative: int
    ) -> Posterior:
        tracker = self.create_tracker(design, y, n_informative)
        censoring_times = self.estimate_censoring_times(y.select_chain(0))
        return CoxPosterior(tracker, y, censoring_times, design.shape[1])

    def summarise_draws(self, draws: Parameters) -> Parameters:
        # Averaging equal knots can round them past the event times.
        coef, baseline = super().summarise_draws(draws)
        return Parameters(coef, baseline._replace(knots=draws.nuisance.knots[:1]))

    def estimate_censoring_times(self, y: Response) -> Array:
        # The baseline is not identified after the longest follow-up.
        return np.minimum(super().estimate_censoring_times(y), compute_durations(y).max())

    def simulate_event_times(
        self, eta: Array, nuisance: CoxBaseline, y: Response, rng: np.random.Generator
    ) -> Array:
        knots, cumulative_hazard, *_ = nuisance
        threshold = rng.exponential(size=eta.shape[1:]) * bounded_exp(-eta[0])
        if (keys := compute_entry_keys(y)) is not None:
            threshold += _take_by_chain(cumulative_hazard, _search_by_chain(knots, keys))
        padded = np.hstack([knots, np.full((len(knots), 1), np.inf)])
        keys = np.take_along_axis(padded, _search_by_chain(cumulative_hazard, threshold), 1)[None]
        return keys if y.stratum is None else np.where(keys.real == y.stratum, keys.imag, np.inf)

    def create_hazard_estimator(self, params: Array, design: Array, y: Response) -> HazardEstimator:
        """Return Efron's estimator, with each risk set's increment at its event time."""
        likelihood = self._create_table_likelihood(params, design, y)
        sets, columns = likelihood.risk_sets, likelihood.columns[:, 0]
        assert isinstance(sets, EfronRiskSets)
        _, risk, totals = likelihood.compute_risks(params[None])
        increments, max_eta = sets.set_weights / totals, (params @ columns).max()
        gradient = -increments * likelihood.compute_means(risk, totals)[:, 0]
        by_event = np.vstack([increments, increments / totals, gradient]).T

        def estimate_hazards(new_design: Array, stratum: int | None, times: Array) -> list[Hazard]:
            new_columns = new_design[len(new_design) - len(params) :]
            limits = np.append(-1.0, times)
            keys = limits if stratum is None else stratum + 1j * limits
            ends = sets.keys.searchsorted(keys, side="right")
            cumulative = np.insert(by_event[ends[0] : ends[-1]].cumsum(axis=0), 0, 0.0, axis=0)
            sums = np.diff(cumulative[ends - ends[0]], axis=0)
            new_risk = bounded_exp(params @ new_columns - max_eta)
            max_time = y.values.max(where=stratum is None or y.stratum == stratum, initial=-1.0)
            return [Hazard(new_risk, new_columns.T, sums[:, 0], sums[:, 2:], sums[:, 1], max_time)]

        return estimate_hazards

    def _create_table_likelihood(
        self, params: Array, design: Array, y: Response
    ) -> PartialLikelihood:
        design = self._match_design(params, design)[:, None]
        return PartialLikelihood(design, EfronRiskSets(y.add_chain_axis()))


def _search_by_chain(steps: Array, values: Array) -> Array:
    """Return, for each value, how many of its chain's sorted steps are at or below it."""
    if (steps == steps[0]).all():
        return steps[0].searchsorted(values, side="right")
    values = np.broadcast_to(values, (len(steps), values.shape[1]))
    return np.array([s.searchsorted(v, side="right") for s, v in zip(steps, values, strict=True)])


def _take_by_chain(hazards: Array, counts: Array) -> Array:
    """Return each chain's value at the last of `counts` knots, and 0 if the count is 0."""
    return np.take_along_axis(hazards, counts - 1, axis=1) * (counts > 0)


class CoxPosterior(Posterior):
    """A Gibbs sampler for the latent times of tied events, the coefficients and the baseline.

    Given the latent times, integrating out the hazard increments leaves a partial likelihood.
    Given the coefficients too, each increment has a gamma distribution.
    """

    def __init__(
        self, tracker: ModeTracker, y: Response, censoring_times: Array, n_chains: int
    ) -> None:
        self.tracker = tracker
        self.knots = np.tile(select_event_knots(y.select_chain(0)), (n_chains, 1))
        self.censoring_times = np.tile(censoring_times, (n_chains, 1))
        self._set_outcome(y)
        self.coef = np.zeros((n_chains, 1, tracker.mode.shape[1] + 1))
        self.tied_hazard = np.zeros(self.knots.shape)
        max_tied_proportion = self.risk_sets.event_counts.max() / y.row_count
        self.n_steps = 1 + int(MAX_WARMUP_STEPS * max_tied_proportion)

    def draw(self, design: Array, y: Response, rng: np.random.Generator) -> Parameters:
        if not (
            np.array_equal(y.values, self.y.values)
            and np.array_equal(get_events(y), get_events(self.y))
        ):
            self._set_outcome(y)
        for _ in range(self.n_steps):
            increments = self._run_gibbs_step(design, rng)
        self.n_steps, cumulative = 1, increments.cumsum(axis=1)
        baseline = CoxBaseline(self.knots, cumulative, self.tied_hazard, self.censoring_times)
        return Parameters(self.coef, baseline)

    def draw_independent(self, last: Parameters, rng: np.random.Generator) -> Parameters:
        slopes = self.tracker.draw_independent(rng)
        return last if slopes is None else last._replace(coef=np.insert(slopes, 0, 0, 1)[:, None])

    def _run_gibbs_step(self, design: Array, rng: np.random.Generator) -> Array:
        """Update the coefficients and `tied_hazard`, and return the hazard increments."""
        sets = LatentTimeRiskSets(self.risk_sets, self._sample_unexposed_fractions(design, rng))
        slopes = self.tracker.draw(PartialLikelihood(design, sets), rng)
        self.coef = np.insert(slopes, 0, 0, axis=1)[:, None]
        risk = bounded_exp(compute_linear_predictor(self.coef, design)[0])
        min_total = np.maximum(self.risk_sets.compute_min_total(risk), 1e-50)
        totals = np.maximum(sets.sum_at_risk(risk), min_total)
        increments = rng.standard_gamma(sets.set_weights) / totals
        self.tied_hazard = self.tied_fraction * increments
        return increments

    def _sample_unexposed_fractions(self, design: Array, rng: np.random.Generator) -> Array | None:
        """Return the part of each row's last increment that follows its event; None if untied."""
        if not self.tied_fraction.any():
            return None
        risk = bounded_exp(compute_linear_predictor(self.coef, design)[0])
        hazard = np.maximum(self.risk_sets.take_at_exit(self.tied_hazard) * risk, MIN_HAZARD)
        # As a fraction of its interval, an event's time is exponential, truncated at 1.
        time = -np.log1p(rng.random(hazard.shape) * np.expm1(-hazard)) / hazard
        return self.row_tied_fraction * (1 - time)

    def _set_outcome(self, y: Response) -> None:
        self.y = y.map_arrays(np.copy)
        self.risk_sets = sets = RiskSets(self.y, self.knots[0], len(self.knots))
        self.tied_fraction = 1 - 1 / np.maximum(sets.event_counts, 1)
        self.row_tied_fraction = sets.event * sets.take_at_exit(self.tied_fraction)
