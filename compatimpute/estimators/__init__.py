"""scikit-learn predictors: multiple-imputation ensembles and ordinal regression."""

from compatimpute.estimators.ensembles import (
    MultipleImputationClassifier,
    MultipleImputationRegressor,
)
from compatimpute.estimators.ordinal_regression import OrdinalRegression

__all__ = ["MultipleImputationClassifier", "MultipleImputationRegressor", "OrdinalRegression"]
