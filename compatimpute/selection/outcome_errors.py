"""Test whether the outcome needs wider errors: a normal mixture, or overdispersed counts."""

from dataclasses import replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.families import Family, MixtureErrors, NegativeBinomial
from compatimpute.families.poisson import get_exposure
from compatimpute.selection.limits import infer_recording_step
from compatimpute.selection.residuals import compute_non_normality, estimate_robust_sd
from compatimpute.selection.spec import OutcomeModel

MIN_ROWS_PER_TERM = 5
MIN_ROWS = 100
OVERDISPERSION_Z = 3.0
# A departure must exceed both a critical value, divided by the row count, and an effect size.
NON_NORMALITY_CRITICAL_VALUE = 9.0
HETEROSCEDASTICITY_CRITICAL_VALUE = 14.0
MIN_EFFECT_SIZE = 0.015
# With this proportion of y at one value, such as a floor, a mixture is no better than one normal.
MAX_TIED_PROPORTION = 0.25


def select_outcome_errors(outcome: OutcomeModel, eta: Array, y: Response) -> OutcomeModel:
    """Return `outcome`, with a wider error distribution if the residuals reject its own."""
    family, n_terms = None, len(outcome.design.names)
    if outcome.is_robust and outcome.family.is_gaussian:
        family = _select_mixture_errors(eta, y.values, n_terms)
    elif outcome.is_robust and outcome.family.outcome_kind == "count":
        family = NegativeBinomial() if _is_overdispersed(outcome.family, eta, y) else None
    return replace(outcome, family=family, has_extended_errors=True) if family else outcome


def _is_overdispersed(family: Family, eta: Array, y: Response) -> bool:
    """Run Dean and Lawless's score test, unless the family has a dispersion parameter."""
    if isinstance(family, NegativeBinomial):
        return False
    mean = get_exposure(y) * np.exp(np.minimum(eta, 100))
    excess = (np.square(y.values - mean) - y.values) / (1 + mean)
    return bool(excess.sum() > OVERDISPERSION_Z * np.sqrt(2) * np.linalg.norm(mean / (1 + mean)))


def _select_mixture_errors(eta: Array, y: Array, n_terms: int) -> Family | None:
    n_rows, residual = len(y), y - eta
    if n_rows < max(MIN_ROWS, MIN_ROWS_PER_TERM * n_terms):
        return None
    residual = (residual - residual.mean()) / y.std()
    values, counts = np.unique(y, return_counts=True)
    step = infer_recording_step(values) / y.std()
    has_point_mass = counts.max() > MAX_TIED_PROPORTION * n_rows
    if residual.std() < max(1e-3, step) or not np.ptp(eta) or has_point_mass:
        return None
    trend = np.corrcoef(np.sqrt(np.abs(residual)), eta)[0, 1] ** 2
    has_trend = bool(trend > max(HETEROSCEDASTICITY_CRITICAL_VALUE / n_rows, MIN_EFFECT_SIZE))
    ordered = np.sort(residual)
    threshold = max(NON_NORMALITY_CRITICAL_VALUE / n_rows, MIN_EFFECT_SIZE)
    if has_trend or compute_non_normality(ordered, step) > threshold:
        sd = estimate_robust_sd(ordered)
        return MixtureErrors(y, sd, max(step / 2, 0.2 * sd), has_trend)
    return None
