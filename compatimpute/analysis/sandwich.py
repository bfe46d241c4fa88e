"""Covariances from the rows' influence: heteroscedasticity-consistent, or for a survey design."""

from dataclasses import replace

import numpy as np
from scipy.linalg import orth

from compatimpute._typing import Array
from compatimpute.analysis.model import BoundModel, ModelFit
from compatimpute.data import Response, SurveySample

# The power of 1 - leverage that divides a row's score.
LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
COV_TYPES = ("nonrobust", *LEVERAGE_POWERS)
MIN_LEVERAGE_COMPLEMENT = 1e-8  # below it, a row is fitted exactly and its score is rounding error


class CovarianceEstimator:
    """Fits a bound model with the weights and covariance that its `survey` and `cov_type` specify.

    Attributes
    ----------
    sample : SurveySample or None
    is_sandwich : bool
        Whether covariances come from the rows' influence, and not from the information alone.
    """

    def __init__(self, bound: BoundModel) -> None:
        self.bound, self.cov_type, survey = bound, bound.model.cov_type, bound.model.survey
        if not isinstance(self.cov_type, str) or self.cov_type not in COV_TYPES:
            raise ValueError(
                f"cov_type must be one of {', '.join(map(repr, COV_TYPES))}; got "
                f"{self.cov_type!r}. For cluster-robust errors pass "
                "survey=SurveyDesign(cluster=...)."
            )
        if survey is not None and self.cov_type != "nonrobust":
            raise ValueError(
                f"cov_type={self.cov_type!r} cannot be combined with survey, whose linearised "
                "standard errors are already sandwich errors."
            )
        self.sample = None if survey is None else SurveySample.from_table(survey, bound.table)
        self.is_sandwich = self.sample is not None or self.cov_type != "nonrobust"
        if self.is_sandwich and bound.random_design is not None:
            raise ValueError(
                f"{'survey' if survey else 'cov_type'} cannot be combined with random effects. "
                "Remove the term with |; SurveyDesign(cluster=...) gives cluster-robust errors."
            )

    def select_rows(self, y: Response, rows: Array) -> Response:
        """Return the response in `rows`, with any sampling weights scaled to a mean of 1."""
        y = y.take(rows)
        if y.cluster is not None:  # the codes must be consecutive
            y = replace(y, cluster=np.unique(y.cluster, return_inverse=True)[1])
        if self.sample is None:
            return y
        weights = self.sample.weights[rows]
        return replace(y, weight=weights / weights.mean())

    def fit_matrix(self, matrix: Array, y: Response, rows: Array) -> ModelFit:
        """Fit the design and response of the table's `rows`."""
        fit = self.bound.fit_matrix(matrix, y)
        if not self.is_sandwich or fit.df_residual < 1:
            return fit
        fit = fit._replace(
            cov=self.compute_covariance(self.compute_influence(fit, matrix, y), rows)
        )
        if self.sample is None:
            return fit
        if not (df := self.sample.count_degrees_of_freedom(rows)):
            raise ValueError(
                "The analysed rows lie in one cluster per stratum, which leaves the survey design "
                "no degrees of freedom. Select more rows."
            )
        return fit._replace(df_residual=df)

    def compute_influence(self, fit: ModelFit, matrix: Array, y: Response) -> Array:
        """Return each row's (parameters, rows) influence on a fit with a model-based covariance."""
        scores, curvatures = self.bound.compute_row_scores(fit, matrix, y)
        influence = fit.cov @ scores
        if self.cov_type == "HC1":
            influence *= np.sqrt(y.row_count / (y.row_count - np.count_nonzero(~fit.aliased)))
        if power := LEVERAGE_POWERS.get(self.cov_type):
            complement = 1 - _compute_leverages(
                self.bound.add_implicit_intercept(matrix), curvatures
            )
            influence /= np.where(complement > MIN_LEVERAGE_COMPLEMENT, complement, np.inf) ** power
        return influence

    def compute_covariance(self, influence: Array, rows: Array) -> Array:
        """Return the covariance of the totals of (quantities, rows) influence values."""
        if self.sample is None:
            return influence @ influence.T
        return self.sample.compute_covariance(influence, rows)


def _compute_leverages(matrix: Array, curvatures: Array) -> Array:
    """Return the hat values under each linear predictor's curvature, averaged over predictors."""
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    scaled = matrix / np.where(norms > 0, norms, 1.0)
    bases = (orth((scaled * np.sqrt(np.maximum(weights, 0))).T) for weights in curvatures)
    return np.mean([np.vecdot(basis, basis) for basis in bases], axis=0)
