"""Test each incomplete column's conditional on its observed rows; calibrate if it lacks fit."""

from dataclasses import replace

import numpy as np

from compatimpute.calibration import (
    MIN_OBSERVED_ROWS,
    ColumnCalibration,
    OutcomeScores,
    build_basis,
    select_tilt_spec,
)
from compatimpute.calibration.basis import add_tail_indicators
from compatimpute.estimation import compute_logsumexp
from compatimpute.families import Parameters
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.shrinkage import OutcomeFit
from compatimpute.mcmc.state import State
from compatimpute.mcmc.tilt import build_conditional_logit
from compatimpute.selection import ImputationSpec, OutcomeModel

MAX_SCORE_TERMS = 6  # of those that depend on the column, and twice as many of the others
MIN_MISSING_PROPORTION = 0.01  # fewer missing values cannot move an estimate
# Misfit too small to detect can still bias a slope, so even odds suffice to calibrate. Reporting
# it, and shrinking interactions, would be harmful under a correct formula, and need these odds.
STRONG_LOG_ODDS = 2.5


def select_calibrations(
    state: State, draws: ParameterDraws, rng: np.random.Generator, is_required: bool = False
) -> ImputationSpec:
    """Return the state's specification, with a calibration for each conditional that needs one.

    If `is_required`, the formula's columns get one whatever the evidence.
    """
    spec, columns = state.spec, _find_testable_columns(state)
    if not columns or state.outcome is None or draws.outcome is None:
        return spec
    selector = _FeatureSelector(state, state.outcome, draws.outcome)
    candidates = {j: selector.select_features(j) for j in columns}
    candidates = {j: c for j, c in candidates.items() if len(c.tilt.basis.values)}  # not constant
    calibrations = {
        j: replace(candidates[j], is_rejected=log_odds > STRONG_LOG_ODDS)
        for j, log_odds in _compute_log_odds(state, draws, candidates, rng).items()
        if log_odds > 0 or (is_required and j in spec.formula_columns)
    }
    if not calibrations:
        return spec
    rejected = spec.formula_columns.intersection(
        j for j, c in calibrations.items() if c.is_rejected
    )
    products = {index for j in rejected for index in selector.design.get_product_indices(j)}
    shrunk_terms, shrinkage = selector.fit.shrink_products(products)
    for j, calibration in calibrations.items():  # a term's score feature would undo its shrinkage
        terms = np.array(selector.design.get_dependent_term_indices(j))[calibration.dependent_terms]
        kept = calibration.dependent_terms[~np.isin(terms, shrunk_terms)]
        calibrations[j] = replace(calibration, dependent_terms=kept)
    return replace(spec, calibrations=frozendict(calibrations), shrinkage=shrinkage)


def _find_testable_columns(state: State) -> list[int]:
    layout, spec = state.layout, state.spec
    n_rows = layout.n_rows - layout.n_missing_y
    return [
        j
        for j, rows in layout.missing_rows.items()
        if j in spec.calibratable_columns
        and not spec.columns[j].is_constant
        and MIN_MISSING_PROPORTION * n_rows
        <= np.count_nonzero(rows >= layout.n_missing_y)
        <= n_rows - MIN_OBSERVED_ROWS
    ]


def _compute_log_odds(
    state: State,
    draws: ParameterDraws,
    candidates: dict[int, ColumnCalibration],
    rng: np.random.Generator,
) -> dict[int, float]:
    """Return the log odds that each column's conditional does not fit.

    The misfit may be in the outcome model, so the formula's columns share their evidence.
    """
    log_odds, shape_evidence = {}, []
    shared = state.spec.formula_columns.intersection(candidates)
    for j, calibration in candidates.items():
        model = build_conditional_logit(state, draws, calibration, j, rng)
        log_odds[j] = model.compute_log_odds(len(candidates))
        if j in shared:
            shape_evidence.append(model.compute_shape_evidence())
    if not shared:
        return log_odds
    by_variance = np.sum(shape_evidence, axis=0)
    combined = float(compute_logsumexp(by_variance) - np.log(len(by_variance)))
    # A normal outcome's residuals have been tested too. Passing every test is evidence of fit.
    if state.outcome and state.outcome.family.is_gaussian and not state.spec.n_extensions:
        combined -= STRONG_LOG_ODDS
    return log_odds | dict.fromkeys(shared, max(combined, *(log_odds[j] for j in shared)))


class _FeatureSelector:
    """Chooses the features of tilts from the first chain's rows with an observed y."""

    def __init__(self, state: State, outcome: OutcomeModel, parameters: Parameters) -> None:
        self.state, self.design, family = state, outcome.design, outcome.family
        self.fit = OutcomeFit(state, parameters)
        y = state.get_outcome_data(state.layout.n_missing_y)[1].select_chain(0)
        summarise = family.create_summariser(y)
        self.outcome_scores = OutcomeScores(
            summarise, tuple(build_basis(s, 1) for s in summarise(y))
        )
        self.y = self.outcome_scores(y)
        self.term_sizes = np.append(np.inf, np.abs(parameters.coef).mean(axis=(0, 1))[1:])

    def select_features(self, j: int) -> ColumnCalibration:
        state, spec, start = self.state, self.state.spec, self.state.layout.n_missing_y
        x = state.values[j][0, start:]
        is_missing = np.isin(np.arange(start, state.layout.n_rows), state.layout.missing_rows[j])
        regressors = spec.linear_indices[j][1:]
        partners = spec.regressors.dependencies[regressors][:, self.design.get_partner_indices(j)]
        priority = np.append(np.full(len(self.y), 2 / len(self.y)), partners.any(axis=1) / 2)
        covariates = np.vstack([self.y, state.matrix[regressors, 0, start:]])
        basis = build_basis(x[~is_missing], is_factor=spec.columns[j].is_factor)
        if len(basis.values) and (
            spec.columns[j].values is None or spec.columns[j].kind == "count"
        ):
            basis = add_tail_indicators(basis, x[~is_missing], spec.columns[j].support.step)
        dependent = self.design.get_dependent_term_indices(j)
        others = np.delete(np.arange(len(self.term_sizes)), dependent)
        return ColumnCalibration(
            select_tilt_spec(basis, x, is_missing, covariates, priority),
            self.outcome_scores,
            regressors,
            np.argsort(-self.term_sizes[dependent])[:MAX_SCORE_TERMS],
            others[np.argsort(-self.term_sizes[others])[: 2 * MAX_SCORE_TERMS]],
            float(np.sqrt(np.mean(self.fit.residuals**2))) or 1.0,
        )
