"""Sums over the rows at risk at each event time, in time linear in the rows.

All strata share one axis of knots, sorted by stratum and then by time. A row is at risk in a
contiguous range of that axis, so strata and delayed entry are one mechanism.
"""

from copy import copy
from typing import Self

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response

MAX_KNOTS = 512
# Under delayed entry or strata a row spans only part of the axis, so the axis needs more knots.
MAX_TRUNCATED_KNOTS = 4096
MAX_KNOTS_PER_STRATUM = 64
RELATIVE_ROUNDING_ERROR = 1e-14  # of a risk set's sum, from which later entries are subtracted


def get_events(y: Response) -> Array:
    """Return the event codes of a survival response."""
    assert y.event is not None  # read_outcome gives every survival outcome its events
    return y.event


def compute_exit_keys(y: Response) -> Array:
    """Return the sort keys of the exit times: ``stratum + 1j * time`` if there are strata.

    NumPy sorts complex numbers lexicographically.
    """
    return y.values if y.stratum is None else y.stratum + 1j * y.values


def compute_entry_keys(y: Response) -> Array | None:
    """Return the sort keys of the entry times; None if every row is at risk from the first knot."""
    if y.stratum is None:
        return y.entry
    return y.stratum + 1j * (-1.0 if y.entry is None else y.entry)


def select_event_knots(y: Response) -> Array:
    """Return the keys of one table's event times, thinned evenly if there are too many."""
    keys, event = compute_exit_keys(y), get_events(y)
    events = np.sort(keys[event == 1]) if event.any() else keys.max(keepdims=True)
    distinct = np.unique(events)
    if y.stratum is None and y.entry is None:
        size = min(len(keys), MAX_KNOTS)  # the same for any outcome, so that draws can be stacked
        return _thin_evenly(distinct if len(distinct) <= size else events, size)
    first = distinct[:1]
    if y.stratum is not None:
        first = distinct[np.unique(distinct.real, return_index=True)[1]]
    size = min(len(distinct), max(MAX_TRUNCATED_KNOTS, MAX_KNOTS_PER_STRATUM * len(first)))
    return np.union1d(first, _thin_evenly(distinct if len(distinct) == size else events, size))


def _thin_evenly(values: Array, size: int) -> Array:
    return values[np.linspace(0, len(values) - 1, size).round().astype(int)]


class RiskSets:
    """Risk sets at the knots: a row is in those after its entry and at or before its exit."""

    def __init__(self, y: Response, knots: Array, n_chains: int) -> None:
        self.event = get_events(y)
        self.shape = n_chains, len(knots) + 1
        offsets = self.shape[1] * np.arange(n_chains)[:, None]
        # Every event is assigned to a knot at which its row is at risk, even after thinning.
        has_event = self.event.astype(np.intp)
        exits = np.maximum(knots.searchsorted(compute_exit_keys(y), side="right"), has_event)
        self.exit_indices, self.entry_indices = exits + offsets, None
        if (keys := compute_entry_keys(y)) is not None:
            entries = np.minimum(knots.searchsorted(keys, side="right"), exits - has_event)
            self.entry_indices = entries + offsets
        self.event_counts = self.sum_by_exit(np.broadcast_to(self.event, self.exit_indices.shape))

    def sum_by_exit(self, values: Array) -> Array:
        """Sum (chains, rows) values over the rows that exit at each knot."""
        return self._sum_by_index(self.exit_indices, values)

    def sum_at_risk(self, values: Array) -> Array:
        """Sum (chains, rows) values over each risk set."""
        sums = self.sum_by_exit(values)
        if self.entry_indices is not None:
            sums -= self._sum_by_index(self.entry_indices, values)
        return sums[:, ::-1].cumsum(axis=1)[:, ::-1]

    def compute_min_total(self, values: Array) -> Array | float:
        """Return the smallest result of `sum_at_risk` that is not underflow or rounding error."""
        if self.entry_indices is None:
            return 1e-290
        return RELATIVE_ROUNDING_ERROR * values.sum(axis=1, keepdims=True)

    def take_at_exit(self, values: Array) -> Array:
        """Return the (chains, knots) values at each row's exit, and 0 before the first knot."""
        return _prepend_zero(values).take(self.exit_indices)

    def accumulate_hazard(self, increments: Array) -> Array:
        """Sum (chains, knots) increments over the knots at which each row is at risk."""
        cumulative = _prepend_zero(increments.cumsum(axis=1))
        at_exit = cumulative.take(self.exit_indices)
        if self.entry_indices is None:
            return at_exit
        return at_exit - cumulative.take(self.entry_indices)

    def _sum_by_index(self, flat_indices: Array, values: Array) -> Array:
        sums = np.bincount(flat_indices.ravel(), values.ravel(), self.shape[0] * self.shape[1])
        return sums.reshape(self.shape)[:, 1:]


def _prepend_zero(values: Array) -> Array:
    return np.hstack([np.zeros((len(values), 1)), values])


class LatentTimeRiskSets:
    """Risk sets in which each row is unexposed to a fraction of its last hazard increment."""

    case_weights = None

    def __init__(self, sets: RiskSets, unexposed: Array | None) -> None:
        self.sets, self.unexposed = sets, unexposed
        self.row_weights, self.set_weights = sets.event, sets.event_counts

    def sum_at_risk(self, values: Array) -> Array:
        """Sum (chains, rows) values over each risk set, weighted by exposure."""
        total = self.sets.sum_at_risk(values)
        if self.unexposed is None:
            return total
        return total - self.sets.sum_by_exit(values * self.unexposed)

    def accumulate_hazard(self, increments: Array) -> Array:
        """Return the cumulative hazard to which each row is exposed."""
        total = self.sets.accumulate_hazard(increments)
        if self.unexposed is None:
            return total
        return total - self.unexposed * self.sets.take_at_exit(increments)


class EfronRiskSets:
    """One data set's risk sets, one per event: tied events exit in equal fractions.

    Attributes
    ----------
    keys : ndarray of shape (events,)
        The sort key of each risk set's event time.
    row_weights : ndarray of shape (1, rows)
        The weight of each row's event in the partial likelihood; 0 in a censored row.
    set_weights : ndarray of shape (1, events)
        The weight of each risk set: the mean weight of the events at its time.
    """

    def __init__(self, y: Response) -> None:
        self.case_weights, self.row_weights = y.weight, y.apply_weights(get_events(y))
        self.event = self.row_weights > 0
        knots, counts = np.unique(compute_exit_keys(y)[self.event], return_counts=True)
        self.sets = RiskSets(y, knots, 1)
        self.knot_indices = indices = np.repeat(np.arange(len(knots)), counts)
        rank = np.arange(len(indices)) - (counts.cumsum() - counts)[indices]
        self.keys, self.unexposed = knots[indices], rank / counts[indices]
        self._event_counts = counts
        self.set_weights = (self.sets.sum_by_exit(self.row_weights) / counts)[:, indices]

    def scale_events(self, factors: Array) -> Self:
        """Multiply each risk set's term by a positive factor, which is equal for tied events."""
        scaled = copy(self)
        scaled.set_weights = self.set_weights * factors
        scaled.row_weights = self.row_weights * self.average_at_event(factors[None])
        return scaled

    def average_at_event(self, values: Array) -> Array:
        """Return the mean of (1, events) values over the risk sets at each row's exit."""
        means = np.bincount(self.knot_indices, values[0]) / self._event_counts
        return self.sets.take_at_exit(means[None])

    def sum_at_risk(self, values: Array) -> Array:
        """Sum (1, rows) values over each risk set, weighted by exposure."""
        tied = self.sets.sum_by_exit(values * self.event)[:, self.knot_indices]
        return self.sets.sum_at_risk(values)[:, self.knot_indices] - self.unexposed * tied

    def accumulate_hazard(self, increments: Array) -> Array:
        """Return the cumulative hazard to which each row is exposed."""
        total, unexposed = (
            np.bincount(self.knot_indices, increments[0] * weight)[None]
            for weight in (1, self.unexposed)
        )
        return self.sets.accumulate_hazard(total) - self.event * self.sets.take_at_exit(unexposed)
