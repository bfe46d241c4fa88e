"""Cox's partial likelihood, its derivatives and its score residuals."""

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation.linear_algebra import compute_cross_products, compute_linear_predictor
from compatimpute.families.base import RowScores
from compatimpute.families.risk_sets import EfronRiskSets, LatentTimeRiskSets


class PartialLikelihood:
    """The log partial likelihood of the coefficients, without the intercept."""

    def __init__(self, design: Array, risk_sets: LatentTimeRiskSets | EfronRiskSets) -> None:
        self.columns, self.risk_sets = design[1:], risk_sets

    @np.errstate(all="ignore")  # trial parameters may be infeasible
    def compute_value(self, params: Array) -> Array:
        sets = self.risk_sets
        eta, risk, totals = self.compute_risks(params)
        value = np.vecdot(sets.row_weights, eta) - np.vecdot(sets.set_weights, np.log(totals))
        is_accurate = (totals > sets.sets.compute_min_total(risk)) | (sets.set_weights == 0)
        return np.where(is_accurate.all(axis=1), value, -np.inf)

    def compute_score(self, params: Array) -> tuple[Array, Array]:
        sets = self.risk_sets
        _, risk, totals = self.compute_risks(params)
        expected = risk * sets.accumulate_hazard(sets.set_weights / totals)
        information = compute_cross_products(self.columns, expected) - compute_cross_products(
            self.compute_means(risk, totals), sets.set_weights
        )
        return np.vecdot(self.columns, sets.row_weights - expected).T, information

    def compute_row_scores(self, params: Array) -> RowScores:
        """Return one table's weighted score residuals, which sum to the gradient."""
        sets = self.risk_sets
        assert isinstance(sets, EfronRiskSets)  # the sampler does not use row scores
        _, risk, totals = self.compute_risks(params[None])
        increments = sets.set_weights / totals
        expected = risk * sets.accumulate_hazard(increments)
        scores = self.columns * (sets.row_weights - expected)
        for score, mean in zip(scores, self.compute_means(risk, totals), strict=True):
            score += risk * sets.accumulate_hazard(increments * mean)
            score -= sets.row_weights * sets.average_at_event(mean)
        return RowScores(scores[:, 0], expected)

    def compute_risks(self, params: Array) -> tuple[Array, Array, Array]:
        """Return eta minus its maximum, its weighted exponential, and the sums over risk sets."""
        sets, eta = self.risk_sets, compute_linear_predictor(params[:, None], self.columns)[0]
        eta -= eta.max(axis=1, keepdims=True)
        risk = np.exp(eta) if sets.case_weights is None else np.exp(eta) * sets.case_weights
        return eta, risk, np.where(sets.set_weights > 0, sets.sum_at_risk(risk), 1.0)

    def compute_means(self, risk: Array, totals: Array) -> Array:
        """Return each column's risk-weighted mean in each risk set, as (terms, chains, sets)."""
        means = np.empty((len(self.columns), *totals.shape))
        for mean, column in zip(means, self.columns, strict=True):
            mean[:] = self.risk_sets.sum_at_risk(risk * column) / totals
        return means
