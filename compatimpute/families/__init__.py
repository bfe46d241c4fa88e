"""Regression families: each serves as outcome model, predictor model and pooled analysis."""

from compatimpute.families.base import Family, Parameters, Posterior
from compatimpute.families.binomial import Binomial
from compatimpute.families.competing_risks import CauseSpecificHazards
from compatimpute.families.cox import Cox
from compatimpute.families.cumulative import category_probabilities
from compatimpute.families.gaussian import Gaussian
from compatimpute.families.iterative import IterativeFamily
from compatimpute.families.links import LINKS
from compatimpute.families.mixture_errors import MixtureErrors
from compatimpute.families.multinomial import Multinomial
from compatimpute.families.negbin import NegativeBinomial
from compatimpute.families.ordinal import Ordinal
from compatimpute.families.poisson import Poisson
from compatimpute.families.survival import SurvivalFamily, select_cause
from compatimpute.families.weibull import Weibull

__all__ = [
    "DEFAULT_FAMILY",
    "FAMILIES",
    "LINKS",
    "Binomial",
    "CauseSpecificHazards",
    "Cox",
    "Family",
    "Gaussian",
    "IterativeFamily",
    "MixtureErrors",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Parameters",
    "Poisson",
    "Posterior",
    "SurvivalFamily",
    "Weibull",
    "category_probabilities",
    "get_family_class",
    "select_cause",
]

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "ordinal": Ordinal,
    "multinomial": Multinomial,
    "poisson": Poisson,
    "negbin": NegativeBinomial,
    "cox": Cox,
    "weibull": Weibull,
}

DEFAULT_FAMILY = {
    "numeric": "gaussian",
    "binary": "binomial",
    "ordinal": "ordinal",
    "nominal": "multinomial",
    "count": "negbin",
    "survival": "cox",
}


def get_family_class(name: str) -> type[Family]:
    """Return the family of this name, or raise a ValueError that lists the valid names."""
    if not isinstance(name, str) or name not in FAMILIES:
        choices = ", ".join(map(repr, FAMILIES))
        raise ValueError(f"family must be 'auto' or one of {choices}; got {name!r}.")
    return FAMILIES[name]
