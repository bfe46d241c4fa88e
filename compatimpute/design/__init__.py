"""Formula parsing and design matrices."""

from compatimpute.design.building import build_analysis_design, build_imputation_design
from compatimpute.design.design import Design
from compatimpute.design.formula import (
    Formula,
    build_additive_formula,
    find_discrete_column_indices,
    parse_formula,
)
from compatimpute.design.partial_predictor import PartialLinearPredictor
from compatimpute.design.random_terms import split_random_term
from compatimpute.design.screening import screen_interactions
from compatimpute.design.terms import Term
from compatimpute.design.translation import parse_expression

__all__ = [
    "Design",
    "Formula",
    "PartialLinearPredictor",
    "Term",
    "build_additive_formula",
    "build_analysis_design",
    "build_imputation_design",
    "find_discrete_column_indices",
    "parse_expression",
    "parse_formula",
    "screen_interactions",
    "split_random_term",
]
