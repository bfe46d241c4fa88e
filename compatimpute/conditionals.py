"""Public re-exports of the normal conditional and the ordinal category probabilities."""

from compatimpute.families import category_probabilities
from compatimpute.predictors import normal_conditional

__all__ = ["category_probabilities", "normal_conditional"]
