"""The calibration of one column's conditional: its likelihood factor and its fit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from compatimpute._typing import Array
from compatimpute.calibration import (
    ColumnCalibration,
    ConditionalLogit,
    TiltFeatures,
    count_candidates,
    select_fit_rows,
)
from compatimpute.calibration.basis import locate_between_knots
from compatimpute.calibration.features import CLIPPING_LIMIT
from compatimpute.families import Family
from compatimpute.families.base import Terms
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.layout import Batch, Layout
from compatimpute.mcmc.likelihood import CellLikelihood, LikelihoodFactor, evaluate_grid
from compatimpute.mcmc.state import State
from compatimpute.predictors.distributions import sample_repeatedly

MAX_SCORE_PREDICTORS = 3
MIN_LOG_RATIO = -1e4
POWER_LIMITS = 0.02, 2.0
IMPUTED_ROW_WEIGHT = 0.1  # not 0, since such a row still informs the other features


@dataclass(frozen=True)
class TiltedLikelihood:
    """A likelihood raised to a power, times a tilt that is interpolated between `knots`."""

    likelihood: LikelihoodFactor | None
    power: Array  # (cells,)
    knots: Array
    table: Array  # (knots, all cells)
    cells: Array

    def __call__(self, x: Array) -> Array:
        tilt = self._interpolate(np.nan_to_num(x))
        return tilt if self.likelihood is None else tilt + self.power * self.likelihood(x)

    def evaluate_grid(self, grid: Array) -> Array:
        """Return the (values, cells) log-likelihood at each value of `grid`."""
        tilt = self._interpolate(grid[:, None])
        if self.likelihood is None:
            return tilt
        return tilt + self.power * evaluate_grid(self.likelihood, grid, len(self.cells))

    def _interpolate(self, x: Array) -> Array:
        left, fraction = locate_between_knots(x, self.knots)
        indices = left * self.table.shape[1] + self.cells
        low, high = self.table.take(indices), self.table.take(indices + self.table.shape[1])
        return low + fraction * (high - low)

    def take(self, cells: Array) -> Self:
        likelihood = self.likelihood and self.likelihood.take(cells)
        return replace(
            self, likelihood=likelihood, power=self.power[cells], cells=self.cells[cells]
        )


def build_tilted_likelihood(
    state: State, coef: Array, j: int, batch: Batch, likelihood: CellLikelihood | None
) -> TiltedLikelihood:
    """Return the calibrated replacement for `likelihood` in the batch's cells."""
    calibration = state.spec.calibrations[j]
    knots, cells = calibration.tilt.basis.knots, np.arange(len(coef) * len(batch.rows))
    tiled = likelihood and likelihood.take(np.tile(cells, len(knots)))
    features = _build_features(state, calibration, j, batch.rows, cells, knots[:, None], tiled)
    power = np.repeat(np.clip(1 + coef[:, -1], *POWER_LIMITS), len(batch.rows))
    return TiltedLikelihood(likelihood, power, knots, features.compute_tilt(coef[:, :-1]), cells)


def build_conditional_logit(
    state: State,
    draws: ParameterDraws,
    calibration: ColumnCalibration,
    j: int,
    rng: np.random.Generator,
    start: Array | None = None,
) -> ConditionalLogit:
    """Compare column j's observed values with draws from its predictor model.

    Each row uses one random chain, so the cost does not grow with the number of chains. The last
    coefficient is the likelihood's power, less one.
    """
    layout, rows = state.layout, _get_fit_rows(state.layout, j)
    batch = Batch(rows, rows, True)
    cells = rng.integers(layout.n_chains, size=len(rows)) * len(rows) + np.arange(len(rows))
    prior = state.spec.models[j].get_distribution(draws.columns[j], batch.select_rows(state.matrix))
    proposals = state.spec.columns[j].round_values(
        sample_repeatedly(prior, cells, count_candidates(len(rows)), rng)
    )
    x = np.vstack([state.values[j][0, rows], proposals])
    likelihood = state.build_likelihood(draws.outcome, j, batch, state.read_values(j, batch))
    offset = np.zeros_like(x)
    if likelihood is not None:
        likelihood = likelihood.take(np.tile(cells, len(x)))
        with np.errstate(all="ignore"):  # a term can be undefined at a proposal
            offset = likelihood(x.ravel()).reshape(x.shape)
            offset = np.fmax(offset - offset.max(axis=0), MIN_LOG_RATIO)
    x = x.clip(*calibration.tilt.basis.knots[[0, -1]])
    features = _build_features(state, calibration, j, rows, cells, x, likelihood)
    return ConditionalLogit(features.append_feature(offset), offset, start)


def compute_row_weights(state: State, j: int) -> Array:
    """Return the proportion of each fitted row's information that is observed, and not imputed.

    A row in which column j's interaction partner is imputed says little about that interaction.
    """
    assert state.outcome is not None  # only compatible conditionals are calibrated
    layout, partners = state.layout, state.outcome.design.get_partner_indices(j)
    is_imputed = layout.data.missing_mask[partners].any(axis=0)[layout.order]
    return np.where(is_imputed[_get_fit_rows(layout, j)], IMPUTED_ROW_WEIGHT, 1.0)


def _get_fit_rows(layout: Layout, j: int) -> Array:
    return select_fit_rows(layout.find_observed_rows(j), len(layout.missing_rows[j]))


def _build_features(
    state: State,
    calibration: ColumnCalibration,
    j: int,
    rows: Array,
    cells: Array,
    x: Array,
    likelihood: CellLikelihood | None,
) -> TiltFeatures:
    """Return the features of `x` in `cells`, which index the flattened (chains, `rows`)."""
    chains, row_indices = np.divmod(cells, len(rows))
    y = calibration.outcome_scores(state.get_outcome_data(0)[1].take(rows).select_chain(0))
    rows = rows[row_indices]
    covariates = [
        y[index, row_indices]
        if index < len(y)
        else state.matrix[calibration.regressors[index - len(y)], chains, rows]
        for index in calibration.tilt.covariates
    ]
    scores = []
    if likelihood is not None and state.outcome is not None:
        design, candidates = state.outcome.design, np.broadcast_to(x, (len(x), len(cells)))
        values = {
            k: state.values[k][chains % len(state.values[k]), rows]
            for k in design.get_partner_indices(j)
        }
        dependent = design.compute_dependent_terms(j, values | {j: candidates})
        dependent = _clip(dependent[calibration.dependent_terms])
        others = state.design[calibration.other_terms[:, None], chains, rows]
        with np.errstate(all="ignore"):
            eta = likelihood.compute_eta(candidates.ravel())
            residuals = compute_score_residuals(likelihood.family, eta, likelihood.terms)
        for residual in _clip(residuals / calibration.residual_scale):
            residual = residual.reshape(candidates.shape)
            scores += [(residual, others), *((residual * t, np.ones((1, 1))) for t in dependent)]
    return calibration.tilt.build_features(x, np.reshape(covariates, (-1, len(cells))), scores)


def compute_score_residuals(family: Family, eta: Array, terms: Terms, order: int = 1) -> Array:
    """Return the log-likelihood's derivatives of `order` in the first few linear predictors."""
    directions = np.eye(len(eta))[:MAX_SCORE_PREDICTORS].reshape(
        -1, len(eta), *[1] * (eta.ndim - 1)
    )
    return np.array(
        [
            family.compute_directional_derivatives(eta, np.broadcast_to(d, eta.shape), terms)[
                order - 1
            ]
            for d in directions
        ]
    )


def _clip(standardised: Array) -> Array:
    """Clip values. NaN, where a term is undefined and the likelihood zero, becomes the limit."""
    clipped = np.fmin(standardised, CLIPPING_LIMIT)
    return np.maximum(clipped, -CLIPPING_LIMIT, out=clipped)
