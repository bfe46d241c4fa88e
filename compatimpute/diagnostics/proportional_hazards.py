"""Grambsch and Therneau's test, pooled: does a term's log hazard ratio change with time?

It is a score test for the product of the term and the rank of the event time, in the partial
likelihood. A parametric proportional-hazards model is a special case, so it applies there too.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.design import Term
from compatimpute.design.names import quote_name
from compatimpute.diagnostics.finding import Finding, NotApplicable
from compatimpute.diagnostics.outcome_model import OutcomeFit
from compatimpute.diagnostics.scores import compute_pooled_variance
from compatimpute.families import Cox, SurvivalFamily, select_cause
from compatimpute.families.partial_likelihood import PartialLikelihood
from compatimpute.families.risk_sets import EfronRiskSets, get_events

SIGNIFICANCE_LEVEL = 0.01
MIN_EVENTS = 20  # beyond two for each term
MIN_CHANGE = 0.25  # from the first event to the last, for one standard deviation of the term


def check_proportional_hazards(fit: OutcomeFit) -> Iterator[Finding]:
    """Report the terms whose log hazard ratio has a trend in time, for any cause."""
    assert isinstance(fit.family, SurvivalFamily)
    min_events = MIN_EVENTS + 2 * len(fit.design)
    causes = [c for c in fit.family.causes if np.sum(get_events(fit.y) == c) >= min_events]
    if not causes:
        raise NotApplicable(f"fewer than {min_events} events are too few to test a trend in time")
    design, threshold = fit.analysis.design, SIGNIFICANCE_LEVEL / len(causes) / len(fit.design)
    for cause in causes:
        z, changes = _estimate_pooled_trends(fit, select_cause(fit.y, cause))
        p_values = 2 * ndtr(-np.abs(z))
        is_flagged = (p_values < threshold) & (np.abs(changes) > MIN_CHANGE)
        for term in fit.analysis.formula.terms:
            if indices := [k for k in design.term_columns.get(term.name, ()) if is_flagged[k]]:
                worst = min(indices, key=lambda k: p_values[k])
                suffix = f" for cause {cause}" if len(fit.family.causes) > 1 else ""
                yield _build_finding(fit, term, suffix, changes[worst], p_values[worst])


def compute_trend_scores(coef: Array, design: Array, y: Response) -> tuple[Array, Array]:
    """Return each term's efficient score and information for a trend in the event times' rank.

    `design` is (terms, rows) with the constant first; `coef` and the results omit the constant.
    """
    sets = EfronRiskSets(y)
    times = sets.keys if y.stratum is None else sets.keys.imag
    ranks = np.sort(times).searchsorted(times, side="right") / len(times)
    likelihoods = (
        PartialLikelihood(design[:, None], sets.scale_events(ranks**k)) for k in range(3)
    )
    plain, weighted, squared = (
        [part[0] for part in likelihood.compute_score(coef[None])] for likelihood in likelihoods
    )
    projection = weighted[1] @ np.linalg.pinv(plain[1], rtol=1e-9, hermitian=True)
    information = (squared[1] - projection @ weighted[1]).diagonal()
    # A term that the strata absorb has no information but rounding error.
    is_testable = information > 1e-9 * len(times)
    return is_testable * (weighted[0] - projection @ plain[0]), np.where(
        is_testable, information, 1
    )


def _estimate_pooled_trends(fit: OutcomeFit, y: Response) -> tuple[Array, Array]:
    """Return each design column's z statistic and change in log hazard ratio."""
    posterior = Cox().create_posterior(
        fit.design, y, n_changing=y.row_count, n_informative=y.row_count
    )
    coef = posterior.draw(fit.design, y, fit.context.rng).coef[:, 0, 1:]
    tables = zip(coef, fit.design.swapaxes(0, 1), strict=True)
    scores, information = np.swapaxes([compute_trend_scores(*table, y) for table in tables], 0, 1)
    z = scores / np.sqrt(information)
    variance = compute_pooled_variance(z.var(axis=0), len(z), fit.imputed_fraction)
    changes = (scores / information).mean(axis=0)
    return np.insert(z.mean(axis=0) / np.sqrt(variance), 0, 0), np.insert(changes, 0, 0)


def _build_finding(
    fit: OutcomeFit, term: Term, suffix: str, change: float, p_value: float
) -> Finding:
    j, table = min(term.variables), fit.context.table
    name = fit.context.get_name(j)
    remedy = "Report its hazard ratio as an average over follow-up, or analyse periods separately."
    if len(term.variables) == 1 and not len(table.missing_row_indices[j]):
        grouping = "" if table.columns[j].levels else ", grouped if it is continuous,"
        remedy = (
            f"If it is only an adjustment, replace it{grouping} by "
            f"strata({quote_name(str(name))}) with family='cox', and impute again. Otherwise "
            "report its hazard ratio as an average over follow-up."
        )
    return Finding(
        "proportional_hazards",
        name,
        f"The standardised log hazard ratio of {term.name!r}{suffix} changes by {change:+.2f} from "
        f"the first event to the last (p = {p_value:.1g}). {remedy}",
    )
