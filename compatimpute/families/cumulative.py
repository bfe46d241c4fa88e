"""Cumulative-link models: P(y <= k) = F(cut-point k - eta)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.families.categorical import CategoricalFamily
from compatimpute.families.links import Link, get_link


def category_probabilities(eta: ArrayLike, cutpoints: ArrayLike, link: str = "logit") -> Array:
    """Return the probability of each category of an ordinal outcome.

    Parameters
    ----------
    eta : array-like
        The linear predictor, without an intercept. Higher values favour higher categories.
    cutpoints : array-like of shape (..., K - 1)
        Increasing cut-points.
    link : {"logit", "probit", "cloglog"}
        The F in P(y <= k) = F(cutpoints[k] - eta).

    Returns
    -------
    ndarray of shape (..., K)
    """
    cutpoints = np.atleast_1d(np.asarray(cutpoints, dtype=float))
    if not cutpoints.size or not np.isfinite(cutpoints).all() or (np.diff(cutpoints) < 0).any():
        raise ValueError(f"cutpoints must be finite and increasing; got {cutpoints}.")
    curves = np.moveaxis(cutpoints - np.asarray(eta, dtype=float)[..., None], -1, 0)
    return np.moveaxis(np.exp(compute_category_log_probabilities(get_link(link), curves)), 0, -1)


def pad_with_infinity(curves: Array) -> Array:
    """Add the outer bounds of the first and last category along the first axis."""
    bounds = np.empty((len(curves) + 2, *curves.shape[1:]))
    bounds[0], bounds[1:-1], bounds[-1] = -np.inf, curves, np.inf
    return bounds


def compute_category_log_probabilities(link: Link, curves: Array) -> Array:
    """Return (K, ...) log-probabilities from (K - 1, ...) increasing cut-points less eta."""
    bounds = pad_with_infinity(curves)
    return link.compute_log_interval(bounds[:-1], bounds[1:])


class CumulativeFamily(CategoricalFamily):
    """An ordinal family; ``nuisance`` contains the cut-points."""

    name = "ordinal"
    outcome_kind = "ordinal"
    intercept_sign = -1

    def __init__(self, n_levels: int, link: str = "logit") -> None:
        self.n_levels, self.n_nuisance = n_levels, n_levels - 1
        self.link = get_link(link)
        self.ratio_name = self.link.ratio_name

    def get_widths(self, n_terms: int) -> Array:
        """Return how many coefficients each term after the constant has."""
        return np.ones(n_terms - 1, dtype=int)

    def get_layout(self, n_terms: int) -> Array:
        widths = np.append(self.get_widths(n_terms), self.n_nuisance)
        indices = widths.cumsum() - widths + np.arange(self.n_nuisance)[:, None] * (widths > 1)
        return np.roll(indices, 1, axis=1)

    def get_initial_parameters(self, y: Response, n_terms: int) -> Array:
        cutpoints = self.link.compute_quantile(self.compute_proportions(y).cumsum()[:-1])
        return np.append(np.zeros(self.get_widths(n_terms).sum()), cutpoints)

    def get_positive_contrasts(self, n_terms: int) -> Array:
        return np.diff(np.eye(self.count_parameters(n_terms))[-self.n_nuisance :], axis=0)

    def get_parameter_names(
        self, design_names: Sequence[str], levels: Sequence[Any] | None = None
    ) -> list[str]:
        labels = range(self.n_levels) if levels is None else levels
        cuts = [f"{low}|{high}" for low, high in pairwise(labels)]
        terms = self.get_parameter_term_indices(design_names)
        names = []
        for term, width in zip(*np.unique(terms[terms >= 0], return_counts=True), strict=True):
            name = design_names[term]
            names += [name] if width == 1 else [f"{name}[{cut}]" for cut in cuts]
        return names + cuts
