"""The three imputers, and the imputations that they return."""

from compatimpute.imputers.base import BaseImputer
from compatimpute.imputers.baseline import AdditiveBaselineImputer
from compatimpute.imputers.imputations import Imputations
from compatimpute.imputers.interaction import InteractionCompatibleImputer
from compatimpute.imputers.options import check_choice, check_n_jobs
from compatimpute.imputers.ordinal import OrdinalOutcomeImputer

__all__ = [
    "AdditiveBaselineImputer",
    "BaseImputer",
    "Imputations",
    "InteractionCompatibleImputer",
    "OrdinalOutcomeImputer",
    "check_choice",
    "check_n_jobs",
]
