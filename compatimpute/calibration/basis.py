"""Bounded basis functions of one variable, built from its ranks."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from compatimpute._typing import Array

N_QUANTILES = 8
MAX_INDICATORS = 6


@dataclass(frozen=True)
class InterpolatedBasis:
    """Functions that are linear between `knots` and constant outside them."""

    knots: Array
    values: Array  # (functions, knots)
    degrees: Array  # each function's polynomial degree

    def __call__(self, x: Array) -> Array:
        """Return the (functions, *x.shape) values; a constant variable has no functions."""
        if len(self.knots) < 2:
            return np.empty((0, *np.shape(x)))
        left, fraction = locate_between_knots(x, self.knots)
        return self.values.take(left, axis=1) + fraction * np.diff(self.values).take(left, axis=1)


def locate_between_knots(x: Array, knots: Array) -> tuple[Array, Array]:
    """Return the index of each value's interval, and the value's relative position in it."""
    position = np.interp(x, knots, np.arange(len(knots)))
    left = np.fmin(position, len(knots) - 2).astype(np.intp)
    return left, position - left


def build_basis(observed: Array, degree: int = 4, is_factor: bool = False) -> InterpolatedBasis:
    """Return orthonormal polynomials of the normal scores, or indicators of the common levels."""
    distinct, counts = np.unique(observed, return_counts=True)
    proportions = counts / len(observed)
    if is_factor and len(distinct) > 2:
        levels = np.argsort(-counts, kind="stable")[:MAX_INDICATORS]
        indicators = 2.0 * (levels[:, None] == np.arange(len(distinct)))
        return InterpolatedBasis(distinct, indicators, np.ones(len(levels), dtype=int))
    cumulative = proportions.cumsum()
    scores = ndtri(cumulative - proportions / 2)
    powers = np.vander(scores, min(degree + 1, len(distinct)), increasing=True)
    triangle = np.linalg.qr(powers * np.sqrt(proportions)[:, None], mode="r")
    polynomials = np.linalg.solve(triangle.T, powers.T)[1:]
    knots = _select_knots(distinct, cumulative)
    return InterpolatedBasis(
        distinct[knots], polynomials[:, knots], np.arange(1, len(polynomials) + 1)
    )


def add_tail_indicators(
    basis: InterpolatedBasis, observed: Array, step: float
) -> InterpolatedBasis:
    """Return `basis` with an indicator, of degree 0, for each side beyond the observed range.

    A correct model expects about one observed value beyond the rest, so an extreme value counts as
    beyond the range unless it is tied.
    """
    ordered = np.sort(observed)
    ends, neighbours = ordered[[0, -1]], ordered[[1, -2]]
    offsets = max(step, 1e-6 * np.ptp(ends)) * np.array([-1, 1])
    outer = np.where(ends == neighbours, ends + offsets, ends)
    inner = outer - offsets
    knots = np.unique([*basis.knots, *inner, *outer])
    values = np.vstack([knots <= outer[0], knots >= outer[1], basis(knots)])
    return InterpolatedBasis(knots, values, np.append([0, 0], basis.degrees))


def _select_knots(distinct: Array, cumulative: Array) -> Array:
    """Return indices that are evenly spaced in probability, in rank and in value."""
    if len(distinct) <= 2 * N_QUANTILES:
        return np.arange(len(distinct))
    levels = np.linspace(0, 1, N_QUANTILES)
    indices = [
        cumulative.searchsorted(levels),
        ((levels + 0.5 / N_QUANTILES) * len(distinct)).astype(int),
        distinct.searchsorted(distinct[0] + levels * np.ptp(distinct)),
    ]
    return np.unique(np.minimum(indices, len(distinct) - 1))
