"""The values that a column in a constraint can take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from compatimpute._typing import Array
from compatimpute.predictors.support import Bounds, Support


def round_to_nearest(x: Array, values: Array) -> Array:
    """Return the nearest of the sorted `values`."""
    return values[np.searchsorted((values[1:] + values[:-1]) / 2, x)]


@dataclass(frozen=True)
class ColumnDomain:
    """A summary of a column's observed values, with its constant `bounds` from the user."""

    step: float  # zero if the values are not on a grid
    precision: float  # the step, or else the unit of the last decimal, or zero
    sd: float
    observed_range: Bounds
    bounds: Bounds
    values: Array | None  # the distinct values, if they are few
    is_categorical: bool  # whether no other value is valid

    @cached_property
    def signed_bounds(self) -> Bounds:
        """The user's bounds or, on a side without one, the sign of all observed values."""
        if self.is_categorical:
            return self.observed_range
        (low, high), (minimum, maximum) = self.bounds, self.observed_range
        low = 0.0 if np.isinf(low) and minimum >= 0 else low
        return low, 0.0 if np.isinf(high) and maximum <= 0 else high

    @cached_property
    def search_grid(self) -> Array:
        """Points that bracket the roots of a function, also far outside the observed range."""
        low, high = self.observed_range
        distances = (high - low or 1.0) * np.geomspace(1e-9, 1e4, 14)
        parts = np.linspace(low, high, 25), low - distances[7:], high + distances[7:]
        return np.concatenate([*parts, distances[:8], -distances[:8], [0.0]])

    def round_values(self, x: Array) -> Array:
        if self.is_categorical and self.values is not None:
            return round_to_nearest(x, self.values)
        return Support(self.step).round_values(x)

    def remove_float_error(self, x: Array) -> Array:
        """Round the values that differ from a recordable one only by floating-point error."""
        candidates = [self.round_values(x)]
        if self.values is not None:
            candidates.append(round_to_nearest(x, self.values))
        for rounded in candidates:
            x = np.where(
                np.abs(rounded - x) < 1e-5 * min(self.step or self.sd, self.sd), rounded, x
            )
        return x

    def round_interval(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Move the limits inward to the grid, in the intervals that contain a grid point."""
        if not (step := self.step):
            return low, high
        first = Support(step).round_values(np.ceil(low / step - 1e-9) * step)
        last = Support(step).round_values(np.floor(high / step + 1e-9) * step)
        return np.where(first <= last, first, low), np.where(first <= last, last, high)
