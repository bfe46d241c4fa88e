"""Sensitivity of pooled estimates to the imputation model and to missingness not at random."""

from compatimpute.sensitivity.imputation_models import compare_imputation_models
from compatimpute.sensitivity.shifts import shift_imputations
from compatimpute.sensitivity.tipping import TippingPoint, tipping_point

__all__ = ["TippingPoint", "compare_imputation_models", "shift_imputations", "tipping_point"]
