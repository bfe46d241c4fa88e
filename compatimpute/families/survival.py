"""What the survival families share: censoring, hazard summaries and hazard estimates."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.families.base import Family, Nuisance, Summariser
from compatimpute.families.risk_sets import (
    RiskSets,
    compute_entry_keys,
    compute_exit_keys,
    get_events,
    select_event_knots,
)

N_CENSORING_TIMES = 128


class Hazard(NamedTuple):
    """One cause's estimated hazard over a grid's intervals: ``risk[:, None] * increments``."""

    risk: Array  # (rows,)
    log_risk_gradient: Array  # (rows, parameters)
    increments: Array  # (intervals,)
    increment_gradient: Array  # (intervals, parameters)
    increment_variances: Array  # (intervals,), given the parameters
    max_time: float = np.inf  # after which the hazard is not identified

    def take(self, rows: slice, intervals: slice) -> Hazard:
        """Select some of the rows and intervals."""
        by_row, by_interval = (a[rows] for a in self[:2]), (a[intervals] for a in self[2:5])
        return Hazard._make([*by_row, *by_interval, self.max_time])


# From a (terms, rows) design, its stratum and increasing times to each cause's hazard.
type HazardEstimator = Callable[[Array, int | None, Array], list[Hazard]]


class SurvivalFamily(Family):
    """A proportional-hazards model of right-censored times.

    Its nuisance parameters include ``censoring_times``, which are measured from entry.

    Attributes
    ----------
    causes : tuple of int
        The event codes that it models.
    """

    outcome_kind = "survival"
    causes: tuple[int, ...] = (1,)

    @abstractmethod
    def simulate_event_times(
        self, eta: Array, nuisance: Nuisance, y: Response, rng: np.random.Generator
    ) -> Array:
        """Return uncensored (causes, chains, rows) times, each after its row's entry."""

    @abstractmethod
    def create_hazard_estimator(self, params: Array, design: Array, y: Response) -> HazardEstimator:
        """Return the hazards that one table implies at the ``params`` of its `fit`."""

    def check_response(self, y: Response) -> None:
        codes = get_events(y)[~y.missing_mask]
        if (unknown := np.setdiff1d(codes, (0, *self.causes))).size:
            raise ValueError(
                f"y has the event code {unknown[0]:g}, but the model was fitted to the codes "
                f"{[0, *self.causes]}."
            )

    def estimate_censoring_times(self, y: Response) -> Array:
        """Return equally likely times from entry to censoring, by Kaplan-Meier on one table.

        They are infinite for the proportion of rows that the estimate leaves uncensored.
        """
        durations, is_censored = compute_durations(y), get_events(y) == 0
        order = np.lexsort((is_censored, durations))
        censored = 1 - np.cumprod(1 - is_censored[order] / np.arange(len(order), 0, -1))
        levels = (np.arange(N_CENSORING_TIMES) + 0.5) / N_CENSORING_TIMES
        return np.append(durations[order], np.inf)[censored.searchsorted(levels)]

    def get_censoring_times(self, nuisance: Nuisance) -> Array:
        """Return each chain's equally likely times from entry to censoring."""
        return nuisance.censoring_times

    def simulate(
        self, eta: Array, nuisance: Nuisance, y: Response, rng: np.random.Generator
    ) -> Array:
        times = self.simulate_event_times(eta, nuisance, y, rng)
        time, censoring = times.min(axis=0), self.get_censoring_times(nuisance)
        # Causes tie at shared knots; the noise picks one of them uniformly.
        codes = np.take(self.causes, ((times == time) + rng.random(times.shape)).argmax(axis=0))
        indices = rng.integers(censoring.shape[1], size=time.shape)
        limit = np.take_along_axis(censoring, indices, axis=1) + (0 if y.entry is None else y.entry)
        return np.stack([np.minimum(time, limit), codes * (time <= limit)])

    def create_summariser(self, y: Response) -> Summariser:
        """Return the map to each cause's event indicator and Nelson-Aalen cumulative hazard."""
        y, tables = y.take(~y.missing_mask), {}
        for cause in self.causes:
            cause_y = select_cause(y, cause)
            knots = select_event_knots(cause_y)
            sets = RiskSets(cause_y.add_chain_axis(), knots, 1)
            hazards = sets.event_counts / sets.sum_at_risk(np.ones((1, y.row_count)))
            tables[cause] = knots, np.append(0.0, hazards.cumsum())
        return partial(_summarise_survival, tables)


def select_cause(y: Response, cause: int) -> Response:
    """Return the response of one cause-specific hazard, in which other causes are censoring."""
    return replace(y, event=(get_events(y) == cause).astype(float))


def compute_durations(y: Response) -> Array:
    """Return each row's time from entry to exit."""
    return y.values if y.entry is None else y.values - y.entry


def _summarise_survival(tables: dict[int, tuple[Array, Array]], y: Response) -> Array:
    summaries, entry_keys = [], compute_entry_keys(y)
    for cause, (knots, cumulative) in tables.items():
        hazard = cumulative[knots.searchsorted(compute_exit_keys(y), side="right")]
        if entry_keys is not None:
            hazard -= cumulative[knots.searchsorted(entry_keys, side="right")]
        event = np.where(np.isnan(get_events(y)), np.nan, get_events(y) == cause)
        summaries += [event, np.where(y.missing_mask, np.nan, hazard)]
    return np.stack(summaries)
