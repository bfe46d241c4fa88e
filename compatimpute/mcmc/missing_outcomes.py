"""Impute y in the rows that lack it: within its support, and calibrated on the observed rows.

Those rows have no information on the outcome model, so the sweep omits them and mixes faster.
"""

import numpy as np

from compatimpute._typing import Array
from compatimpute.calibration import (
    MIN_OBSERVED_ROWS,
    N_CANDIDATES,
    ConditionalLogit,
    TiltFeatures,
    build_basis,
    select_fit_rows,
    select_tilt_spec,
)
from compatimpute.data import Response
from compatimpute.estimation import compute_linear_predictor, sample_categorical
from compatimpute.families import Parameters
from compatimpute.families.base import Nuisance
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.state import State
from compatimpute.selection import OutcomeModel

MAX_REDRAWS = 500  # a cell that needs more has almost all its truncated mass next to the bound
MAX_SCORE_TERMS = 20


def sample_missing_outcomes(state: State, draws: ParameterDraws, rng: np.random.Generator) -> Array:
    """Return (chains, fields, rows) outcomes for the rows in which y is missing."""
    layout, outcome, parameters = state.layout, state.outcome, draws.outcome
    if outcome is None or parameters is None or not layout.n_missing_y:
        return np.empty((layout.n_chains, 1, 0))
    if outcome.is_calibratable and layout.n_rows - layout.n_missing_y >= MIN_OBSERVED_ROWS:
        calibrated = _OutcomeTilt(state, outcome, parameters).sample_if_rejected(rng)
        if calibrated is not None:
            return calibrated[:, None]
    design, y = state.get_outcome_data(0, layout.n_missing_y)
    eta = compute_linear_predictor(parameters.coef, design)
    return _simulate_within_support(outcome, eta, parameters.nuisance, y, rng).swapaxes(0, 1)


class _OutcomeTilt:
    """The tilt of a numeric outcome's distribution. Cells are (chains, rows) index arrays."""

    def __init__(self, state: State, outcome: OutcomeModel, parameters: Parameters) -> None:
        self.outcome, self.parameters, self.n_missing = (
            outcome,
            parameters,
            state.layout.n_missing_y,
        )
        self.design, self.y = state.get_outcome_data(0)
        self.eta = compute_linear_predictor(parameters.coef, self.design)
        self.terms = np.argsort(-np.abs(parameters.coef[0, 0, 1:]))[:MAX_SCORE_TERMS] + 1
        values, is_missing = self.y.values[0], self.y.missing_mask[0]
        self.scale = values[~is_missing].std() or 1.0
        covariates = np.vstack([self.eta[:, 0], self.design[self.terms, 0]])
        self.spec = select_tilt_spec(
            build_basis(values[~is_missing]),
            np.where(is_missing, values[~is_missing].mean(), values),
            is_missing,
            covariates,
            np.eye(1, len(covariates))[0],
        )

    def sample_if_rejected(self, rng: np.random.Generator) -> Array | None:
        """Return (chains, missing rows) draws, or None if the observed rows fit the model."""
        if not len(self.spec.basis.values):
            return None
        n_chains = len(self.parameters.coef)
        rows = select_fit_rows(np.arange(self.n_missing, self.y.row_count), self.n_missing)
        chains = rng.integers(n_chains, size=len(rows))
        proposals = self._simulate(rows, N_CANDIDATES, rng)[:, chains, np.arange(len(rows))]
        candidates = np.vstack([self.y.values[0, rows], proposals])
        features = self._build_features(candidates, chains, rows)
        model = ConditionalLogit(features, np.zeros_like(candidates))
        if model.compute_log_odds() <= 0:
            return None
        rows, values = np.arange(self.n_missing), []
        proposals = self._simulate(rows, 3 * N_CANDIDATES, rng)
        for chain, coef in enumerate(model.fit().sample(n_chains, rng)):  # importance resampling
            features = self._build_features(proposals[:, chain], np.full_like(rows, chain), rows)
            chosen = sample_categorical(features.compute_tilt(coef), rng.random(len(rows)))
            values.append(proposals[chosen, chain, rows])
        return np.array(values)

    def _simulate(self, rows: Array, count: int, rng: np.random.Generator) -> Array:
        """Return (count, chains, rows) rounded draws from the untilted model."""
        tiled = np.tile(rows, count)
        eta, nuisance, y = self.eta[..., tiled], self.parameters.nuisance, self.y.take(tiled)
        values = _simulate_within_support(self.outcome, eta, nuisance, y, rng)[0]
        return (
            self.outcome.support.round_values(values).reshape(-1, count, len(rows)).swapaxes(0, 1)
        )

    def _build_features(self, y: Array, chains: Array, rows: Array) -> TiltFeatures:
        design = self.design[np.append(0, self.terms)[:, None], chains, rows]
        covariates = np.vstack([self.eta[:, chains, rows], design[1:]])[self.spec.covariates]
        # y times the design is the score of the coefficients, up to a constant in each row.
        centred = y.clip(*self.spec.basis.knots[[0, -1]]) - self.spec.basis.knots[0]
        return self.spec.build_features(y, covariates, [(centred / self.scale, design)])


def _simulate_within_support(
    outcome: OutcomeModel, eta: Array, nuisance: Nuisance, y: Response, rng: np.random.Generator
) -> Array:
    """Return (fields, chains, rows) outcomes, by rejection sampling."""
    values = outcome.family.simulate(eta, nuisance, y, rng)
    if not outcome.support.limits:
        return values
    values = values.clip(*outcome.censoring_bounds)
    low, high = outcome.support.draw_bounds
    rows = np.arange(y.row_count)
    for _ in range(MAX_REDRAWS):
        is_outside = (values[0][:, rows] < low) | (values[0][:, rows] > high)
        if not (is_pending := is_outside.any(axis=0)).any():
            break
        rows = rows[is_pending]
        proposal = outcome.family.simulate(eta[..., rows], nuisance, y.take(rows), rng)
        values[..., rows] = np.where(
            is_outside[:, is_pending], proposal.clip(*outcome.censoring_bounds), values[..., rows]
        )
    return values.clip(low, high)
