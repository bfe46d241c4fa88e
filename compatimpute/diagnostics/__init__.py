"""Diagnostic checks of a set of imputations, and their report."""

from compatimpute.diagnostics.context import MAX_TABLES, DiagnosticContext
from compatimpute.diagnostics.finding import Finding
from compatimpute.diagnostics.order import find_order_conflict, format_order_message
from compatimpute.diagnostics.predictor_models import compute_quantile_residuals
from compatimpute.diagnostics.report import Report, diagnose
from compatimpute.diagnostics.tables import split_by_outcome, split_by_quantile

__all__ = [
    "MAX_TABLES",
    "Finding",
    "Report",
    "DiagnosticContext",
    "diagnose",
    "find_order_conflict",
    "format_order_message",
    "split_by_outcome",
    "split_by_quantile",
    "compute_quantile_residuals",
]
