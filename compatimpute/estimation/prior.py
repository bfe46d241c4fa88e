"""The weakly informative prior on regression parameters, and the log posterior under it."""

from collections.abc import Callable

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation.linear_algebra import compute_cross_products
from compatimpute.estimation.newton import Objective
from compatimpute.estimation.normal_regression import compute_ridge_penalty

PRIOR_PRECISION = 0.1  # of a standardised term's effect on eta
DIMENSION_PRECISION = 4  # per term per row: with few rows, a flatter prior exaggerates effects
PSEUDO_COUNT = 0.5  # what the prior adds to each middle category of an ordinal outcome


class WeakPrior:
    """A normal prior about the model without effects, with a barrier under positive contrasts.

    It penalises the variance of eta, not the size of the coefficients, so that nearly collinear
    terms keep their large, cancelling ones.
    """

    def __init__(
        self,
        design: Array,
        n_informative: int,
        centre: Array,
        expand_penalty: Callable[[Array], Array],
        positive: Array,
    ) -> None:
        n_terms, _, n_rows = design.shape
        moments = compute_cross_products(design[:, :1])[0] / n_rows
        self.covariance = moments - np.outer(moments[0], moments[0])
        self.covariance[0, 0] = 1.0
        # A rare dummy hardly moves eta on average, but moves it fully in its own rows.
        variance_deficit = np.diag(np.maximum(1 - self.covariance.diagonal(), 0))
        slopes = np.diag(np.arange(n_terms) > 0)
        self.metric = expand_penalty(self.covariance + variance_deficit)
        self.rarity = expand_penalty(variance_deficit).diagonal()
        dimension_penalty = min(DIMENSION_PRECISION * n_terms / max(n_informative, 1), 0.5)
        self.precision = (PRIOR_PRECISION + dimension_penalty) * self.metric
        self.precision += expand_penalty(compute_ridge_penalty(n_informative, n_terms) * slopes)
        self.centre, self.positive = centre, positive


class LogPosterior:
    """The log posterior density, on the scale where positive contrasts are logged."""

    def __init__(self, likelihood: Objective, prior: WeakPrior) -> None:
        self.likelihood, self.prior = likelihood, prior

    @np.errstate(all="ignore")  # trial parameters may be infeasible
    def compute_value(self, params: Array) -> Array:
        offset = params - self.prior.centre
        barrier = PSEUDO_COUNT * np.log(params @ self.prior.positive.T).sum(axis=1)
        penalty = 0.5 * np.vecdot(offset @ self.prior.precision, offset)
        return self.likelihood.compute_value(params) + barrier - penalty

    def compute_score(self, params: Array) -> tuple[Array, Array]:
        prior = self.prior
        gradient, information = self.likelihood.compute_score(params)
        gradient = gradient - (params - prior.centre) @ prior.precision
        information = information + prior.precision
        if len(prior.positive):
            relative = prior.positive / (params @ prior.positive.T)[..., None]
            gradient += PSEUDO_COUNT * relative.sum(axis=1)
            information += PSEUDO_COUNT * relative.mT @ relative
        return gradient, information
