"""Ordinal regression in which some terms have a coefficient for each cut-point."""

from collections.abc import Sequence
from copy import copy
from itertools import combinations

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import compute_cross_products, compute_linear_predictor
from compatimpute.estimation.maximum_likelihood import Fit
from compatimpute.estimation.newton import Objective, maximise_objective
from compatimpute.families.base import Parameters, Terms
from compatimpute.families.cumulative import (
    CumulativeFamily,
    compute_category_log_probabilities,
    pad_with_infinity,
)
from compatimpute.families.links import IntervalSlopes

KINK_WIDTH = 0.01
START_TOLERANCE = 1e-4  # in log-likelihood


class Nonproportional(CumulativeFamily):
    """The partial proportional-odds model, with a linear predictor for each cut-point.

    Cumulative curves with different slopes cross somewhere. Each row's curves are sorted, which
    changes nothing before they cross and keeps the probabilities valid beyond.
    """

    is_log_concave = False
    includes_kinks = False  # whether the information includes the kinks caused by sorting
    sorts_curves = True  # if not, the likelihood is concave, and undefined for a crossed interval

    def __init__(self, n_levels: int, link: str, term_indices: Sequence[int]) -> None:
        super().__init__(n_levels, link)
        self.n_predictors = n_levels - 1
        self.term_indices = np.unique(term_indices)

    def get_widths(self, n_terms: int) -> Array:
        widths = np.ones(n_terms, dtype=int)
        widths[self.term_indices] = self.n_predictors
        return widths[1:]

    def unpack(self, params: Array, n_terms: int) -> Parameters:
        coef = params[:, self.get_layout(n_terms)]
        coef[..., 0] = 0.0
        return Parameters(coef, params[:, -self.n_nuisance :])

    def get_monitored_parameters(self, parameters: Parameters) -> Array:
        coef, cutpoints = parameters
        separate = coef[:, 1:, self.term_indices].reshape(len(coef), -1)
        return np.hstack([coef[:, 0, 1:], separate, cutpoints])

    def compute_row_statistics(self, y: Response, nuisance: Array) -> Terms:
        return y.values, *nuisance.T[..., None]

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        curves, codes = _compute_curves(eta, terms)
        lower, upper = _take_bounds(np.sort(curves, axis=0) if self.sorts_curves else curves, codes)
        return np.where(lower > upper, -np.inf, self.link.compute_log_interval(lower, upper))

    def compute_directional_derivatives(
        self, eta: Array, slope: Array, terms: Terms
    ) -> tuple[Array, Array]:
        curves, codes = _compute_curves(eta, terms)
        ends = _take_bounds(curves.argsort(axis=0), codes)
        slopes = self._compute_slopes(curves, ends)
        slope = np.broadcast_to(slope, curves[1:-1].shape)
        down, up = -np.take_along_axis(slope, np.clip(ends - 1, 0, len(slope) - 1), axis=0)
        second = slopes.lower_curvature * down**2 + slopes.upper_curvature * up**2
        return slopes.lower * down + slopes.upper * up, second - slopes.mixed * (up - down) ** 2

    def compute_log_probabilities(self, eta: Array, nuisance: Array, n_values: int) -> Array:
        return compute_category_log_probabilities(
            self.link, np.sort(nuisance.T[..., None] - eta, axis=0)
        )

    def compute_score(
        self, parameters: Parameters, design: Array, y: Response
    ) -> tuple[Array, Array]:
        eta = compute_linear_predictor(parameters.coef, design)
        curves, codes = _compute_curves(eta, self.compute_row_statistics(y, parameters.nuisance))
        order = np.argsort(curves if self.sorts_curves else np.zeros_like(curves), 0, stable=True)
        ends = _take_bounds(order, codes)
        slopes = self._compute_slopes(curves, ends)
        mixed = y.apply_weights(slopes.mixed)
        slopes = IntervalSlopes(*map(y.apply_weights, slopes))
        is_lower, is_upper = ends[:, None] == np.arange(1, self.n_levels)[:, None, None]
        first = is_lower * slopes.lower + is_upper * slopes.upper
        curvatures = is_lower * slopes.lower_curvature + is_upper * slopes.upper_curvature

        maps = self._build_curve_maps(len(design))
        gradient = np.einsum("jpc,jpk->ck", np.vecdot(first[:, None], design), maps)
        information = _compute_pair_information(maps, design, ends, mixed)
        for curve, curvature in zip(maps, curvatures, strict=True):
            information -= curve.T @ compute_cross_products(design, curvature) @ curve
        if self.includes_kinks:
            for side, slope in [(-1, slopes.lower), (1, slopes.upper)]:
                pair = _take_bounds(order, np.clip(codes + side, 0, self.n_levels - 1))
                information += _compute_pair_information(
                    maps, design, pair, _compute_kink_curvature(curves, pair, slope)
                )
        return gradient, information

    def fit(self, design: Array, y: Response, has_intercept: bool = True) -> Fit:
        return CumulativeFamily.fit(self._copy_with(includes_kinks=True), design, y, has_intercept)

    def refine_initial_parameters(self, start: Array, design: Array, y: Response) -> Array:
        """Return the higher of the maxima reached from `start` and from the unsorted model's fit.

        A Newton step can cross two curves beyond some observed rows, and end at a local maximum.
        """
        unsorted = self._copy_with(includes_kinks=False)
        unsorted.sorts_curves = False
        starts = start[None], _find_maximum(unsorted.create_likelihood(design, y), start[None])
        likelihood = self.create_likelihood(design, y)
        maxima = [_find_maximum(likelihood, point) for point in starts]
        return max(maxima, key=lambda point: likelihood.compute_value(point)[0])[0]

    def compute_reported_information(self, params: Array, design: Array, y: Response) -> Array:
        return (
            self._copy_with(includes_kinks=False)
            .create_likelihood(design, y)
            .compute_score(params)[1]
        )

    def _copy_with(self, includes_kinks: bool) -> Nonproportional:
        variant = copy(self)
        variant.includes_kinks = includes_kinks
        return variant

    def _compute_slopes(self, curves: Array, ends: Array) -> IntervalSlopes:
        return self.link.compute_interval_slopes(*np.take_along_axis(curves, ends, axis=0))

    def _build_curve_maps(self, n_terms: int) -> Array:
        """Return (curves, terms, parameters): each curve's coefficients as a map of the vector."""
        maps = -np.eye(self.count_parameters(n_terms))[self.get_layout(n_terms)]
        maps[:, 0] *= -1
        return maps

    def _add_constant(self, design: Array) -> Array:
        raise ValueError("A formula with nonproportional terms must keep its intercept.")


def _find_maximum(likelihood: Objective, start: Array) -> Array:
    return maximise_objective(
        likelihood,
        start,
        lambda params, step, decrement: decrement < START_TOLERANCE,
        START_TOLERANCE,
    ).params


def _compute_curves(eta: Array, terms: Terms) -> tuple[Array, Array]:
    """Return each cut-point less its eta, between infinite ends, and the rows' codes."""
    y, *cutpoints = terms
    codes, *curves = np.broadcast_arrays(y, *map(np.subtract, cutpoints, eta, strict=False))
    return pad_with_infinity(np.stack(curves)), codes.astype(np.intp)


def _take_bounds(ordered: Array, codes: Array) -> Array:
    """Return the entries just below and just above each row's category."""
    return np.take_along_axis(ordered, np.stack([codes, codes + 1]), axis=0)


def _compute_pair_information(maps: Array, design: Array, pairs: Array, curvature: Array) -> Array:
    """Return the information from a curvature in the difference of each row's pair of curves."""
    information = np.zeros((design.shape[1], maps.shape[2], maps.shape[2]))
    lows, highs = pairs.min(axis=0) - 1, pairs.max(axis=0) - 1
    for low, high in combinations(range(len(maps)), 2):
        if (weights := ((lows == low) & (highs == high)) * curvature).any():
            difference = maps[high] - maps[low]
            information += difference.T @ compute_cross_products(design, weights) @ difference
    return information


def _compute_kink_curvature(curves: Array, pair: Array, slope: Array) -> Array:
    """Return the curvature of the parabola that bounds the kink where two curves nearly meet.

    The maximum can lie on such a kink. Plain Newton steps would oscillate across it and stall.
    """
    lower, upper = np.take_along_axis(curves, pair, axis=0)
    difference = upper - lower
    return (difference < KINK_WIDTH) * np.abs(slope) / (2 * np.maximum(difference, 1e-9))
