"""Evaluation of imputers by amputation and by cross-validation."""

from compatimpute.evaluation.amputation import ampute
from compatimpute.evaluation.coefficients import compare_coefficients
from compatimpute.evaluation.cross_validation import compare_imputers

__all__ = ["ampute", "compare_coefficients", "compare_imputers"]
