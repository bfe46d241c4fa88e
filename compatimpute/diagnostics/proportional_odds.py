"""Brant's test, pooled: does a term have the same slope at every cut-point?

Each cut-point's binary regression is taken one scoring step from the ordinal fit, which works for
every link and cannot diverge. The slopes that a finding reports take further steps.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from compatimpute._typing import Array
from compatimpute.design import Term
from compatimpute.design.names import quote_name
from compatimpute.diagnostics.finding import Finding
from compatimpute.diagnostics.outcome_model import OutcomeFit
from compatimpute.diagnostics.scores import compute_pooled_variance

SIGNIFICANCE_LEVEL = 0.01
MIN_ROWS = 15  # on each side of a cut-point, beyond one for each term
MAX_CUTS = 6
MIN_SLOPE_RANGE = 0.25  # on the link's scale, for one standard deviation of the term
MIN_EFFECT_SIZE = 0.004
STEP = 1e-4
EXTRA_SCORING_STEPS = 3


def select_cutpoints(fit: OutcomeFit) -> Array:
    """Return up to MAX_CUTS cut-points that have enough rows on both sides."""
    below = np.bincount(fit.y.values[0].astype(int)).cumsum()
    cuts = np.flatnonzero(np.minimum(below, below[-1] - below) >= MIN_ROWS + len(fit.design))
    return cuts[np.linspace(0, len(cuts) - 1, min(len(cuts), MAX_CUTS)).round().astype(int)]


def check_proportional_odds(fit: OutcomeFit, cuts: Array) -> Iterator[Finding]:
    """Report the terms whose slopes differ between two or more cut-points."""
    shifts = np.zeros((*fit.design.shape[1::-1], len(cuts)))
    shifts, covariance = _compute_binary_shifts(fit, cuts, shifts)
    statistics = _compute_equality_statistics(shifts, covariance, fit.imputed_fraction)
    p_values = chdtrc(len(cuts) - 1, statistics)
    slopes = (fit.parameters.coef[:, 0, :, None] + shifts).mean(axis=0)
    is_unequal = (
        (p_values < SIGNIFICANCE_LEVEL / max(len(slopes) - 1, 1))
        & (np.ptp(slopes, axis=1) > MIN_SLOPE_RANGE)
        & (statistics > MIN_EFFECT_SIZE * fit.design.shape[2])
    )
    design = fit.analysis.design
    is_unequal[design.get_term_indices(fit.analysis.model.nonproportional_terms)] = False
    for _ in range(EXTRA_SCORING_STEPS if is_unequal[1:].any() else 0):
        shifts, _ = _compute_binary_shifts(fit, cuts, shifts)
    slopes = (fit.parameters.coef[:, 0, :, None] + shifts).mean(axis=0)
    for term in fit.analysis.terms:
        if indices := [a for a in design.term_columns.get(term.name, ()) if is_unequal[a]]:
            worst = min(indices, key=lambda a: p_values[a])
            yield _build_finding(fit, term, cuts, slopes[worst], p_values[worst])


def _compute_binary_shifts(fit: OutcomeFit, cuts: Array, shifts: Array) -> tuple[Array, Array]:
    """Advance (tables, terms, cuts) shifts by a scoring step; also return its covariance."""
    offsets = np.einsum("mtk,tmn->kmn", shifts, fit.design)
    above = _compute_exceedance(fit, offsets, cuts)
    slope = (_compute_exceedance(fit, offsets + STEP, cuts) - above) / STEP
    gain, errors = slope / (above * (1 - above)), (fit.y.values[0] > cuts[:, None]) - above
    steps = [
        _compute_scoring_step(*parts)
        for parts in zip(fit.design.swapaxes(0, 1), above, slope, gain, errors, strict=True)
    ]
    return shifts + [step for step, _ in steps], np.mean([cov for _, cov in steps], axis=0)


def _compute_scoring_step(
    design: Array, above: Array, slope: Array, gain: Array, errors: Array
) -> tuple[Array, Array]:
    weighted = design * gain[:, None]
    information = (weighted * slope[:, None]) @ design.T + 1e-3 * np.eye(len(design))
    influence = (np.linalg.inv(information) @ weighted).swapaxes(0, 1)  # (terms, cuts, rows)
    upper = np.triu((influence * (1 - above)) @ (influence * above).mT)
    parts = influence * errors
    # In a sparse cell one row can outweigh the model's variance, so allow the observed one.
    excess = np.maximum(np.vecdot(parts, parts) - np.diagonal(upper, axis1=1, axis2=2), 0)
    return parts.sum(axis=2), upper + np.triu(upper, 1).mT + excess[:, None] * np.eye(len(above))


def _compute_exceedance(fit: OutcomeFit, offsets: Array, cuts: Array) -> Array:
    """Return P(y > cut) as (tables, cuts, rows), with each cut's offset added to the predictor."""
    n_levels, above = len(fit.analysis.outcome.levels or ()), []
    for offset, cut in zip(offsets, cuts, strict=True):
        log_pmf = fit.family.compute_log_probabilities(
            fit.eta + offset, fit.parameters.nuisance, n_levels
        )
        above.append(np.exp(log_pmf[cut + 1 :]).sum(axis=0))
    return np.clip(np.stack(above, axis=1), 1e-9, 1 - 1e-9)


def _compute_equality_statistics(
    shifts: Array, covariance: Array, imputed_fraction: float
) -> Array:
    """Return each term's chi-square for equal shifts at all cuts."""
    contrasts = np.diff(np.eye(shifts.shape[2]), axis=0)
    precision = np.linalg.pinv(contrasts @ covariance @ contrasts.T, hermitian=True)
    steps = shifts @ contrasts.T
    mean = steps.mean(axis=0)
    between = np.einsum("mtk,tkl,mtl->t", steps - mean, precision, steps - mean)
    variance = compute_pooled_variance(
        between / len(steps) / len(contrasts), len(steps), imputed_fraction
    )
    return np.einsum("tk,tkl,tl->t", mean, precision, mean) / variance


def _build_finding(
    fit: OutcomeFit, term: Term, cuts: Array, slopes: Array, p_value: float
) -> Finding:
    levels = fit.analysis.outcome.levels or ()
    ends = [
        f"{slopes[k]:.2f} at {levels[cuts[k]]}|{levels[cuts[k] + 1]}"
        for k in sorted([slopes.argmin(), slopes.argmax()])
    ]
    model, formula = fit.analysis.model, fit.analysis.formula
    text = formula.text
    if term not in formula.terms:
        is_column = term.name in (str(column.name) for column in formula.columns)
        text += f" + {quote_name(term.name) if is_column else term.name}"
    options = f"nonproportional={[*model.nonproportional_terms, term.name]!r}"
    options += "" if model.link == "logit" else f", link={model.link!r}"
    options += "" if model.categories is None else f", categories={list(levels)!r}"
    return Finding(
        "proportional_odds",
        fit.context.get_name(min(term.variables)),
        f"The standardised slope of {term.name!r} differs between cut-points, from {ends[0]} to "
        f"{ends[1]} (p = {p_value:.1g}). Impute with OrdinalOutcomeImputer({text!r}, {options}) "
        f"or InteractionCompatibleImputer({text!r}, family='multinomial').",
    )
