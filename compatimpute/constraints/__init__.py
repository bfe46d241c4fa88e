"""Deterministic relations between the columns of a row, and the values that satisfy them."""

from compatimpute.constraints.completion import UniformSource, complete_rows
from compatimpute.constraints.constraint_set import ConstraintSet
from compatimpute.constraints.deduction import deduce_values
from compatimpute.constraints.domain import ColumnDomain
from compatimpute.constraints.rules import Constraint, Definition, Restriction, SkipPattern

__all__ = [
    "ColumnDomain",
    "Constraint",
    "ConstraintSet",
    "Definition",
    "Restriction",
    "SkipPattern",
    "UniformSource",
    "complete_rows",
    "deduce_values",
]
