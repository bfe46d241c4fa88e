"""The specification of one predictor's calibration."""

from dataclasses import dataclass

import numpy as np

from compatimpute._typing import Array
from compatimpute.calibration.basis import InterpolatedBasis
from compatimpute.calibration.features import TiltSpec
from compatimpute.data import Response
from compatimpute.families.base import Summariser


@dataclass(frozen=True)
class OutcomeScores:
    """The normal scores of an outcome's numeric summaries."""

    summarise: Summariser
    bases: tuple[InterpolatedBasis, ...]

    def __call__(self, y: Response) -> Array:
        return np.vstack([f(x) for f, x in zip(self.bases, self.summarise(y), strict=True)])


@dataclass(frozen=True)
class ColumnCalibration:
    """How to compute the features of one column's tilt.

    Attributes
    ----------
    tilt : TiltSpec
        Its covariates index the outcome's scores, followed by the regressors at `regressors`.
    outcome_scores : OutcomeScores
    regressors : ndarray
    dependent_terms, other_terms : ndarray
        The outcome model's terms whose estimating equations are features: indices among those
        that depend on the column, and design indices of those that do not.
    residual_scale : float
        The root mean square of the outcome model's score residuals.
    is_rejected : bool
        Whether the evidence against the untilted conditional is strong enough to report.
    """

    tilt: TiltSpec
    outcome_scores: OutcomeScores
    regressors: Array
    dependent_terms: Array
    other_terms: Array
    residual_scale: float
    is_rejected: bool = False
