"""Ordinal regression with one coefficient for each term."""

from collections.abc import Sequence

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import compute_inner_products, compute_linear_predictor
from compatimpute.families.base import Family, Parameters, Terms
from compatimpute.families.cumulative import (
    CumulativeFamily,
    compute_category_log_probabilities,
    pad_with_infinity,
)
from compatimpute.families.iterative import (
    SingleIndexFamily,
    augment_score,
    compute_coefficient_score,
)
from compatimpute.families.links import IntervalSlopes
from compatimpute.families.nonproportional import Nonproportional


class Ordinal(CumulativeFamily, SingleIndexFamily):
    """The proportional cumulative-link model."""

    @classmethod
    def for_outcome(
        cls, n_levels: int, *, link: str = "logit", nonproportional: Sequence[int] = ()
    ) -> Family:
        if len(nonproportional) and n_levels > 2:
            return Nonproportional(n_levels, link, nonproportional)
        return cls(n_levels, link)

    def normalize_parameters(self, parameters: Parameters) -> Parameters:
        coef = parameters.coef.copy()
        coef[..., 0] = 0.0
        return Parameters(coef, parameters.nuisance - parameters.coef[..., 0])

    def compute_row_statistics(self, y: Response, nuisance: Array) -> Terms:
        return _take_bounds(self._compute_flat_indices(y, len(nuisance)), nuisance)

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        lower, upper = terms
        return self.link.compute_log_interval(lower - eta[0], upper - eta[0])

    def compute_eta_derivatives(self, eta: Array, terms: Terms) -> tuple[Array, Array]:
        lower, upper = terms
        return _convert_to_eta(self.link.compute_interval_slopes(lower - eta, upper - eta))

    def compute_log_probabilities(self, eta: Array, nuisance: Array, n_values: int) -> Array:
        return compute_category_log_probabilities(self.link, nuisance.T[..., None] - eta)

    def compute_score(
        self, parameters: Parameters, design: Array, y: Response
    ) -> tuple[Array, Array]:
        coef, cutpoints = parameters
        eta = compute_linear_predictor(coef, design)[0]
        flat_indices = self._compute_flat_indices(y, len(coef))
        lower, upper = _take_bounds(flat_indices, cutpoints)
        slopes = self.link.compute_interval_slopes(lower - eta, upper - eta)
        mixed = y.apply_weights(slopes.mixed)
        slopes = IntervalSlopes(*map(y.apply_weights, slopes))
        between = compute_inner_products(self._scatter_curvatures(flat_indices, slopes), design)
        down, up, mixed = (
            np.bincount(flat_indices.ravel(), values.ravel(), len(coef) * self.n_levels).reshape(
                self.n_levels, -1
            )
            for values in (slopes.lower, slopes.upper, mixed)
        )
        within = _build_tridiagonal(mixed[1:-1].T, between[..., 0])
        score = compute_coefficient_score(design[1:], *_convert_to_eta(slopes))
        return augment_score(score, (up[:-1] + down[1:]).T, between[..., 1:], within)

    def compute_nuisance_scores(self, eta: Array, nuisance: Array, y: Response) -> Array:
        lower, upper = self.compute_row_statistics(y, nuisance)
        slopes = self.link.compute_interval_slopes(lower - eta[0], upper - eta[0])
        offsets = y.values - np.arange(self.n_nuisance)[:, None]
        return (offsets == 0) * slopes.upper + (offsets == 1) * slopes.lower

    def _compute_flat_indices(self, y: Response, n_chains: int) -> Array:
        """Return each row's flat index in a (levels, chains) table."""
        return y.values.astype(np.intp) * n_chains + np.arange(n_chains)[:, None]

    def _scatter_curvatures(self, flat_indices: Array, slopes: IntervalSlopes) -> Array:
        """Return (cut-points, chains, rows), which is zero but at a row's own two."""
        n_rows = flat_indices.shape[1]
        curvatures = np.zeros((self.n_levels + 1, *flat_indices.shape))
        indices = flat_indices * n_rows + np.arange(n_rows)
        curvatures.ravel()[indices] = slopes.lower_curvature
        curvatures[1:].ravel()[indices] = slopes.upper_curvature
        return curvatures[1:-1]


def _take_bounds(flat_indices: Array, cutpoints: Array) -> Terms:
    bounds = pad_with_infinity(cutpoints.T)
    return bounds.take(flat_indices), bounds[1:].take(flat_indices)


def _convert_to_eta(slopes: IntervalSlopes) -> tuple[Array, Array]:
    return -(slopes.lower + slopes.upper), slopes.lower_curvature + slopes.upper_curvature


def _build_tridiagonal(mixed: Array, curvatures: Array) -> Array:
    """Return the cut-points' information: their curvatures, plus a term for each adjacent pair."""
    identity = np.eye(curvatures.shape[1])
    differences = identity[1:] - identity[:-1]
    return (differences.T * mixed[:, None]) @ differences - identity * curvatures[:, None]
