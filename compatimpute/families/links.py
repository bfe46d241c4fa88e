"""Latent distributions of the binary and ordinal models, stable far into both tails."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

from compatimpute._typing import Array

MAX_EXPONENT = 500.0  # products and sums of the exponentials do not overflow


def bounded_exp(x: Array) -> Array:
    """Return exp(x), clipped to a finite value."""
    return np.exp(np.minimum(x, MAX_EXPONENT))


class IntervalSlopes(NamedTuple):
    """Derivatives of an interval's log-probability in its two ends.

    A curvature is the derivative of that end's slope as both ends move together. Unlike the
    partial second derivatives, it stays accurate for a narrow interval.
    """

    lower: Array
    upper: Array
    lower_curvature: Array
    upper_curvature: Array

    @property
    def mixed(self) -> Array:
        """The second derivative in one end and the other."""
        return -self.lower * self.upper


class Link(ABC):
    """A distribution function F. One end of an interval may be infinite."""

    ratio_name: str | None = None

    @abstractmethod
    def compute_quantile(self, probability: Array) -> Array:
        """Return the inverse of F."""

    @abstractmethod
    def compute_log_interval(self, lower: Array, upper: Array) -> Array:
        """Return log(F(upper) - F(lower))."""

    @abstractmethod
    def compute_interval_slopes(self, lower: Array, upper: Array) -> IntervalSlopes:
        """Return the derivatives of `compute_log_interval`."""

    def compute_log_binary(self, eta: Array, sign: Array) -> Array:
        """Return log F(eta) where sign is 1, and log(1 - F(eta)) where it is -1."""
        return self.compute_log_interval(*_get_half_line(eta, sign))

    def compute_binary_slopes(self, eta: Array, sign: Array) -> tuple[Array, Array]:
        """Return the first and second derivatives of `compute_log_binary`."""
        slopes = self.compute_interval_slopes(*_get_half_line(eta, sign))
        return slopes.lower + slopes.upper, slopes.lower_curvature + slopes.upper_curvature


def _get_half_line(eta: Array, sign: Array) -> tuple[Array, Array]:
    end = -np.inf * sign
    return np.minimum(eta, end), np.maximum(eta, end)


def _compute_logistic_tail(x: Array) -> Array:
    """Return the logistic 1 - F(x); several times faster than ``expit``."""
    return 1 / (1 + np.exp(np.clip(x, -MAX_EXPONENT, MAX_EXPONENT)))


class Logit(Link):
    """The logistic F, for which F(b) - F(a) = F(b) F(-a) (1 - exp(a - b))."""

    ratio_name = "odds ratio"

    def compute_quantile(self, probability: Array) -> Array:
        return special.logit(probability)

    @np.errstate(divide="ignore")
    def compute_log_interval(self, lower: Array, upper: Array) -> Array:
        width = -np.expm1(np.maximum(lower - upper, -40))
        tails = (1 + _compute_minor_odds(lower)) * (1 + _compute_minor_odds(upper))
        return np.minimum(upper, 0) - np.maximum(lower, 0) + np.log(width / tails)

    def compute_interval_slopes(self, lower: Array, upper: Array) -> IntervalSlopes:
        below, above = _compute_logistic_tail(-lower), _compute_logistic_tail(upper)
        squeeze = 1 / np.expm1(np.minimum(upper - lower, 300))
        return IntervalSlopes(
            -below - squeeze, above + squeeze, below * (below - 1), above * (above - 1)
        )

    def compute_log_binary(self, eta: Array, sign: Array) -> Array:
        return np.minimum(sign * eta, 0) - np.log1p(_compute_minor_odds(eta))

    def compute_binary_slopes(self, eta: Array, sign: Array) -> tuple[Array, Array]:
        other = _compute_logistic_tail(sign * eta)
        return sign * other, other * (other - 1)


def _compute_minor_odds(x: Array) -> Array:
    return np.exp(-np.minimum(np.abs(x), MAX_EXPONENT))


class Probit(Link):
    """The normal F."""

    def compute_quantile(self, probability: Array) -> Array:
        return special.ndtri(probability)

    @np.errstate(divide="ignore")
    def compute_log_interval(self, lower: Array, upper: Array) -> Array:
        # Mirror the interval into the lower tail, where F keeps its precision.
        near = special.log_ndtr(np.minimum(upper, -lower))
        far = special.log_ndtr(np.minimum(lower, -upper))
        return near + np.log(-np.expm1(far - near))

    def compute_interval_slopes(self, lower: Array, upper: Array) -> IntervalSlopes:
        scale = self.compute_log_interval(lower, upper) + 0.5 * np.log(2 * np.pi)
        lower, upper = np.maximum(lower, -1e100), np.minimum(upper, 1e100)
        down, up = -np.exp(-0.5 * lower**2 - scale), np.exp(-0.5 * upper**2 - scale)
        shift = down + up
        return IntervalSlopes(down, up, -down * (lower + shift), -up * (upper + shift))


class Cloglog(Link):
    """F(x) = 1 - exp(-exp(x)), under which exp(x) is a cumulative hazard."""

    def compute_quantile(self, probability: Array) -> Array:
        return np.log(-np.log1p(-probability))

    @np.errstate(divide="ignore")
    def compute_log_interval(self, lower: Array, upper: Array) -> Array:
        log_hazard = upper + np.log(-np.expm1(lower - upper))
        failing = np.log(-np.expm1(-bounded_exp(log_hazard)))
        return np.where(log_hazard < -40, log_hazard, failing) - bounded_exp(lower)

    def compute_interval_slopes(self, lower: Array, upper: Array) -> IntervalSlopes:
        width = -np.expm1(lower - upper)
        hazard = bounded_exp(upper) * width
        ratio = 1 / special.exprel(hazard)
        up = ratio / width
        down = -bounded_exp(lower) - up * (1 - width)
        return IntervalSlopes(down, up, down * (1 - ratio), up * (1 - hazard - ratio))


LINKS: dict[str, Link] = {"logit": Logit(), "probit": Probit(), "cloglog": Cloglog()}


def get_link(name: str) -> Link:
    """Return a link, or raise a ValueError that lists the valid names."""
    if not isinstance(name, str) or name not in LINKS:
        raise ValueError(f"link must be one of {', '.join(map(repr, LINKS))}; got {name!r}.")
    return LINKS[name]
