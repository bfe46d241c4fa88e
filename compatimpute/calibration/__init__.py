"""Calibration: an exponential tilt of a conditional, fitted on the rows where it is observed.

If values are missing at random, a column has the same conditional distribution in its observed
rows as in its missing ones. The observed rows can therefore test that conditional, and correct it.
"""

from compatimpute.calibration.basis import InterpolatedBasis, build_basis
from compatimpute.calibration.column import ColumnCalibration, OutcomeScores
from compatimpute.calibration.conditional_logit import (
    MIN_OBSERVED_ROWS,
    N_CANDIDATES,
    ConditionalLogit,
    TiltPosterior,
    count_candidates,
    select_fit_rows,
)
from compatimpute.calibration.features import TiltFeatures, TiltSpec, select_tilt_spec

__all__ = [
    "MIN_OBSERVED_ROWS",
    "N_CANDIDATES",
    "ColumnCalibration",
    "ConditionalLogit",
    "InterpolatedBasis",
    "OutcomeScores",
    "TiltFeatures",
    "TiltPosterior",
    "TiltSpec",
    "build_basis",
    "count_candidates",
    "select_fit_rows",
    "select_tilt_spec",
]
