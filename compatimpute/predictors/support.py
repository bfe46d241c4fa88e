"""The support of a numeric column: its limits, the reason for each, and its recording step."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from compatimpute._typing import Array

type Bounds = tuple[float, float]
UNBOUNDED = (-np.inf, np.inf)


class Limit(NamedTuple):
    """An interval that contains the rounded values or, if `before_rounding`, the raw draws."""

    bounds: Bounds
    reason: str
    before_rounding: bool


@dataclass(frozen=True)
class Support:
    """The intersection of `limits` and, if `step` is not zero, the multiples of `step`."""

    step: float = 0.0
    limits: tuple[Limit, ...] = ()

    def restrict(self, bounds: Bounds, reason: str, before_rounding: bool = False) -> Self:
        """Return the support with one more limit."""
        if bounds == UNBOUNDED:
            return self
        return replace(self, limits=(*self.limits, Limit(bounds, reason, before_rounding)))

    @cached_property
    def bounds(self) -> Bounds:
        """The range of rounded values."""
        return intersect_bounds(*(x.bounds for x in self.limits if not x.before_rounding))

    @property
    def draw_bounds(self) -> Bounds:
        """The range of unrounded draws, in which each end point has a full rounding interval."""
        low, high = self.bounds
        if step := self.step:
            low = (np.ceil(low / step - 1e-9) - 0.4999) * step
            high = (np.floor(high / step + 1e-9) + 0.4999) * step
        return intersect_bounds((low, high), *(x.bounds for x in self.limits if x.before_rounding))

    def round_values(self, x: Array) -> Array:
        if not self.step:
            return x
        # Dividing gives 0.3 where multiplying by 0.1 gives 0.30000000000000004.
        steps = np.rint(x / self.step) + 0.0
        return steps * self.step if self.step >= 1 else steps / round_if_close(1 / self.step)


def round_if_close(value: float) -> float:
    return float(round(value)) if abs(value - round(value)) < 1e-6 * value else value


def intersect_bounds(*intervals: Bounds) -> Bounds:
    lows, highs = zip(UNBOUNDED, *intervals, strict=True)
    return max(lows), min(highs)
