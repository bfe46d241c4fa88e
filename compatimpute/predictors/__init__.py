"""Predictor models: the distribution of each column given the others."""

from compatimpute.predictors.base import Draw, PredictorModel, map_draws
from compatimpute.predictors.column_spec import CONTINUOUS_KINDS, KINDS, ColumnSpec
from compatimpute.predictors.distributions import (
    DiscreteDistribution,
    Distribution,
    NormalMixture,
    PointMassMixture,
    normalize_log_weights,
)
from compatimpute.predictors.normal import normal_conditional
from compatimpute.predictors.regressors import CompletedData, RowSubset
from compatimpute.predictors.transforms import Transform, get_transform

__all__ = [
    "CONTINUOUS_KINDS",
    "KINDS",
    "ColumnSpec",
    "CompletedData",
    "DiscreteDistribution",
    "Distribution",
    "Draw",
    "NormalMixture",
    "PointMassMixture",
    "PredictorModel",
    "RowSubset",
    "Transform",
    "get_transform",
    "map_draws",
    "normal_conditional",
    "normalize_log_weights",
]
