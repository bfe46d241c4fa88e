"""Binary regression."""

from collections.abc import Sequence

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import compute_cross_products, compute_linear_predictor
from compatimpute.families.base import Family, Terms
from compatimpute.families.categorical import CategoricalFamily
from compatimpute.families.iterative import SingleIndexFamily
from compatimpute.families.links import get_link


class Binomial(CategoricalFamily, SingleIndexFamily):
    """P(y = 1) = F(eta), which is also what `predict` returns."""

    name = "binomial"
    outcome_kind = "binary"
    n_levels = 2

    def __init__(self, link: str = "logit") -> None:
        self.link = get_link(link)
        self.ratio_name = self.link.ratio_name

    @classmethod
    def for_outcome(
        cls, n_levels: int, *, link: str = "logit", nonproportional: Sequence[int] = ()
    ) -> Family:
        cls._check_options(nonproportional=nonproportional)
        return cls(link)

    def compute_row_statistics(self, y: Response, nuisance: Array) -> Terms:
        return (2 * y.values - 1,)

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        return self.link.compute_log_binary(eta[0], *terms)

    def compute_eta_derivatives(self, eta: Array, terms: Terms) -> tuple[Array, Array]:
        return self.link.compute_binary_slopes(eta, *terms)

    def compute_log_probabilities(self, eta: Array, nuisance: Array, n_values: int) -> Array:
        return self.link.compute_log_binary(eta[0], _get_both_signs(eta[0]))

    def compute_mean(self, eta: Array, nuisance: Array) -> Array:
        return self.compute_probabilities(eta, nuisance)[1:]

    def get_initial_parameters(self, y: Response, n_terms: int) -> Array:
        return np.append(
            self.link.compute_quantile(self.compute_proportions(y)[1]), np.zeros(n_terms - 1)
        )

    def compute_reported_information(self, params: Array, design: Array, y: Response) -> Array:
        """Return the expected information, as is usual for a generalised linear model."""
        eta = compute_linear_predictor(params[:, None], design)[0]
        failure, success = self.link.compute_binary_slopes(eta, _get_both_signs(eta))[0]
        return compute_cross_products(design, y.apply_weights(-failure * success))


def _get_both_signs(eta: Array) -> Array:
    return np.array([-1.0, 1.0]).reshape(2, *[1] * eta.ndim)
