"""Multinomial logistic regression."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import (
    compute_cross_products,
    compute_inner_products,
    compute_linear_predictor,
)
from compatimpute.families.base import Family, Parameters, Posterior, Summariser, Terms
from compatimpute.families.categorical import CategoricalFamily
from compatimpute.families.multinomial_gibbs import CategoryWisePosterior

MAX_JOINT_PARAMETERS = 300  # the joint information costs the square of this in every row


class Multinomial(CategoricalFamily):
    """One linear predictor for each level's log odds against the first."""

    name = "multinomial"
    outcome_kind = "nominal"
    ratio_name = "odds ratio"

    def __init__(self, n_levels: int) -> None:
        self.n_levels, self.n_predictors = n_levels, n_levels - 1

    @classmethod
    def for_outcome(
        cls, n_levels: int, *, link: str = "logit", nonproportional: Sequence[int] = ()
    ) -> Family:
        cls._check_options(link, nonproportional)
        return cls(n_levels)

    def compute_row_statistics(self, y: Response, nuisance: Array) -> Terms:
        return (y.values,)

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        return _select_observed(eta, *terms) - _compute_log_normaliser(eta)

    def compute_directional_derivatives(
        self, eta: Array, slope: Array, terms: Terms
    ) -> tuple[Array, Array]:
        weighted = _compute_probabilities(eta) * slope
        mean = weighted.sum(axis=0)
        first = _select_observed(slope, *terms) - mean
        second = np.minimum(mean**2 - (weighted * slope).sum(axis=0), 0)
        return first, np.broadcast_to(second, first.shape)

    def compute_log_probabilities(self, eta: Array, nuisance: Array, n_values: int) -> Array:
        return np.concatenate([np.zeros_like(eta[:1]), eta]) - _compute_log_normaliser(eta)

    def get_initial_parameters(self, y: Response, n_terms: int) -> Array:
        proportions = self.compute_proportions(y)
        coef = np.zeros((self.n_predictors, n_terms))
        coef[:, 0] = np.log(proportions[1:] / proportions[0])
        return coef.ravel()

    def compute_score(
        self, parameters: Parameters, design: Array, y: Response
    ) -> tuple[Array, Array]:
        n_terms, n_chains, n_rows = design.shape
        proportions = _compute_probabilities(compute_linear_predictor(parameters.coef, design))
        residuals = (y.values == np.arange(1, self.n_levels)[:, None, None]) - proportions
        weighted = (proportions[:, None] * design).reshape(-1, n_chains, n_rows)
        information = -compute_cross_products(weighted, y.weight)
        design = y.apply_weights(design)
        own = compute_inner_products(weighted, design)
        for start in range(0, len(weighted), n_terms):
            block = slice(start, start + n_terms)
            information[:, block, block] += own[:, block]
        return compute_inner_products(residuals, design).reshape(n_chains, -1), information

    def expand_penalty(self, matrix: Array) -> Array:
        """Treat all levels alike, so that the prior does not depend on which comes first."""
        return np.kron(2 * (np.eye(self.n_predictors) - 1 / self.n_levels), matrix)

    def create_posterior(
        self, design: Array, y: Response, *, n_changing: int, n_informative: int
    ) -> Posterior:
        if self.n_levels > 3 and self.count_parameters(len(design)) > MAX_JOINT_PARAMETERS:
            return CategoryWisePosterior(
                design, self.compute_proportions(y.select_chain(0)), n_informative
            )
        return super().create_posterior(
            design, y, n_changing=n_changing, n_informative=n_informative
        )

    def create_summariser(self, y: Response) -> Summariser:
        return partial(_encode_indicators, self.n_levels)

    def get_parameter_names(
        self, design_names: Sequence[str], levels: Sequence[Any] | None = None
    ) -> list[str]:
        labels = list(range(self.n_levels) if levels is None else levels)
        return [f"{name}[{label}]" for label in labels[1:] for name in design_names]


def _compute_scaled_odds(eta: Array) -> tuple[Array, Array, Array]:
    """Return exp(eta - peak), its total with the first level's, and the peak."""
    peak = np.maximum(eta.max(axis=0), 0)
    odds = np.exp(eta - peak)
    return odds, odds.sum(axis=0) + np.exp(-peak), peak


def _compute_probabilities(eta: Array) -> Array:
    odds, total, _ = _compute_scaled_odds(eta)
    return odds / total


def _compute_log_normaliser(eta: Array) -> Array:
    _, total, peak = _compute_scaled_odds(eta)
    return peak + np.log(total)


def _select_observed(values: Array, codes: Array) -> Array:
    """Return the value for each row's own level, which is 0 for the first."""
    return np.add.reduce([(codes == level) * value for level, value in enumerate(values, start=1)])


def _encode_indicators(n_levels: int, y: Response) -> Array:
    return np.where(y.missing_mask, np.nan, y.values == np.arange(1, n_levels)[:, None])
