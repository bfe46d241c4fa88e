"""scikit-learn imputers that are compatible with your analysis model."""

from compatimpute import conditionals, datasets, plots
from compatimpute.analysis import Pooled, PooledCurves, pool, pool_scalar
from compatimpute.data import SurveyDesign
from compatimpute.diagnostics import Finding, Report
from compatimpute.estimators import (
    MultipleImputationClassifier,
    MultipleImputationRegressor,
    OrdinalRegression,
)
from compatimpute.evaluation import ampute, compare_coefficients, compare_imputers
from compatimpute.imputers import (
    AdditiveBaselineImputer,
    Imputations,
    InteractionCompatibleImputer,
    OrdinalOutcomeImputer,
)
from compatimpute.sensitivity import (
    TippingPoint,
    compare_imputation_models,
    shift_imputations,
    tipping_point,
)

__all__ = [
    "AdditiveBaselineImputer",
    "Finding",
    "Imputations",
    "InteractionCompatibleImputer",
    "MultipleImputationClassifier",
    "MultipleImputationRegressor",
    "OrdinalOutcomeImputer",
    "OrdinalRegression",
    "Pooled",
    "PooledCurves",
    "Report",
    "SurveyDesign",
    "TippingPoint",
    "ampute",
    "compare_coefficients",
    "compare_imputation_models",
    "compare_imputers",
    "conditionals",
    "datasets",
    "plots",
    "pool",
    "pool_scalar",
    "shift_imputations",
    "tipping_point",
]
