"""Cumulative incidence from cause-specific hazards, with its delta-method covariance.

In each interval of a grid, a row that is still at risk has an event with probability
``1 - exp(-total hazard)``, which the causes divide in proportion to their hazards. With one cause
the cumulative incidence is one minus the survival probability.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import exprel, hyp1f1

from compatimpute._typing import Array
from compatimpute.analysis.fits import ModelFits
from compatimpute.analysis.model import ModelFit
from compatimpute.data import Response
from compatimpute.families import SurvivalFamily
from compatimpute.families.survival import Hazard

MAX_GRID_EVENTS = 8192  # with more event times, adjacent ones share an interval
UNIFORM_GRID_SIZE = 129  # covers extrapolation by a parametric hazard
MAX_CHUNK_ENTRIES = 500_000


@dataclass(frozen=True)
class IncidenceChunk:
    """The (rows, causes, times) incidence of some rows of one stratum, in one imputation.

    Each value's error is its `parameter_factor` times independent standard normal variables that
    all rows share, plus its `baseline_factor` times others that the stratum's rows share.
    """

    rows: Array
    stratum: int | None
    values: Array
    parameter_factor: Array
    baseline_factor: Array

    @property
    def variances(self) -> Array:
        parameters, baseline = self.parameter_factor, self.baseline_factor
        return np.vecdot(parameters, parameters) + np.vecdot(baseline, baseline)


@dataclass(frozen=True)
class IncidenceCalculator:
    """The cumulative incidence of new rows under each imputation's fit.

    Attributes
    ----------
    fits : ModelFits
        Of every cause.
    matrix : ndarray of shape (terms, rows)
    strata : ndarray of shape (rows,), or None
    cause_indices : list of int
        The reported causes, as indices into the family's.
    times : ndarray
    start : float or None
        The time at which the rows are known to be event-free.
    """

    fits: ModelFits
    matrix: Array
    strata: Array | None
    cause_indices: list[int]
    times: Array
    start: float | None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.matrix.shape[1], len(self.cause_indices), len(self.times)

    def compute_estimates(self) -> tuple[Array, Array]:
        """Return (imputations, outputs) values and variances; NaN after the end of follow-up."""
        values, variances = np.empty((2, len(self.fits.fits), *self.shape))
        for i, chunks in enumerate(self._iter_imputations()):
            for chunk in chunks:
                values[i, chunk.rows], variances[i, chunk.rows] = chunk.values, chunk.variances
        return values.reshape(len(values), -1), variances.reshape(len(values), -1)

    def compute_covariances(self, weights: Array) -> Array:
        """Return each imputation's covariance of the (combinations, outputs) weighted sums."""
        weights, covariances = weights.reshape(len(weights), *self.shape), []
        for chunks in self._iter_imputations():
            factors: dict[object, Array] = {}
            for chunk in chunks:
                parts = {"parameters": chunk.parameter_factor, chunk.stratum: chunk.baseline_factor}
                for key, part in parts.items():
                    combined = np.tensordot(weights[:, chunk.rows], part, axes=3)
                    factors[key] = factors.get(key, 0.0) + combined
            covariances.append(sum(factor @ factor.T for factor in factors.values()))
        return np.array(covariances)

    @cached_property
    def _stratum_rows(self) -> dict[int | None, Array]:
        if self.strata is None:
            return {None: np.arange(self.shape[0])}
        order = np.argsort(self.strata, kind="stable")
        codes, offsets = np.unique(self.strata[order], return_index=True)
        return dict(zip(codes.tolist(), np.split(order, offsets[1:]), strict=True))

    def _iter_imputations(self) -> Iterator[Iterator[IncidenceChunk]]:
        for fit, (design, y) in zip(self.fits.fits, self.fits.iter_designs(), strict=True):
            yield self._iter_chunks(fit, design, y)

    def _iter_chunks(self, fit: ModelFit, design: Array, y: Response) -> Iterator[IncidenceChunk]:
        family = self.fits.bound.family
        assert isinstance(family, SurvivalFamily)  # checked by predict_curves
        estimate_hazards = family.create_hazard_estimator(fit.params, design, y)
        grid, root = self._build_grid(y, len(family.causes)), fit.compute_cov_root()
        skipped = int(self.start is not None)  # the interval that ends at `start`
        ends = grid.searchsorted(self.times, side="right") - skipped
        row_size = len(family.causes) * len(grid) * (self.shape[1] * self.shape[2] + len(root))
        for stratum, rows in self._stratum_rows.items():
            hazards = estimate_hazards(self.matrix[:, rows], stratum, grid)
            chunk_size = max(MAX_CHUNK_ENTRIES // row_size, 1)
            for offset in range(0, len(rows), chunk_size):
                part = slice(offset, offset + chunk_size)
                selected = [hazard.take(part, slice(skipped, None)) for hazard in hazards]
                values, gradient, baseline = compute_incidence(selected, self.cause_indices, ends)
                values[..., self.times > hazards[0].max_time] = np.nan
                yield IncidenceChunk(rows[part], stratum, values, gradient @ root, baseline)

    def _build_grid(self, y: Response, cause_count: int) -> Array:
        """Return the intervals' upper limits; the result for one cause does not depend on them."""
        start, end = self.start or 0.0, self.times.max()
        parts = [self.times, [start]]
        if cause_count > 1:
            events = np.unique(y.values[(y.event != 0) & (y.values > start) & (y.values < end)])
            parts += [events[:: 1 + len(events) // MAX_GRID_EVENTS]]
            parts += [np.linspace(start, end, UNIFORM_GRID_SIZE)]
        return np.unique(np.concatenate(parts))


def compute_incidence(
    hazards: Sequence[Hazard], cause_indices: Sequence[int], ends: Array
) -> tuple[Array, Array, Array]:
    """Return the (rows, causes, times) incidence after the first `ends` intervals.

    Also return its gradient in the parameters, and its derivative in each baseline increment times
    that increment's standard error, both on a further axis.
    """
    increments = np.stack([np.outer(h.risk, h.increments) for h in hazards], axis=1)
    total, own = increments.sum(axis=1, keepdims=True), increments[:, cause_indices]
    at_risk = np.exp(-_accumulate(total)[..., :-1])
    # (1 - exp(-total)) / total and its derivative, both accurate near zero.
    scale, slope = at_risk * exprel(-total), -at_risk * hyp1f1(2, 3, -total) / 2
    cumulative = _accumulate(own * scale)
    values, is_included = cumulative[..., ends], np.arange(total.shape[-1]) < ends[:, None]
    gradients, baselines = [], []
    for index, hazard in enumerate(hazards):
        is_own = (np.array(cause_indices) == index)[:, None]
        # An increment changes its own interval's events, and reduces all later ones.
        direct = is_own * scale + own * slope + cumulative[..., 1:]
        jacobian = direct[:, :, None] - values[..., None]
        jacobian *= is_included
        jacobian *= hazard.risk[:, None, None, None]
        by_risk = (jacobian @ hazard.increments)[..., None] * hazard.log_risk_gradient[
            :, None, None
        ]
        gradients.append(by_risk + jacobian @ hazard.increment_gradient)
        is_random = hazard.increment_variances > 0
        baselines.append(jacobian[..., is_random] * np.sqrt(hazard.increment_variances[is_random]))
    return values, np.concatenate(gradients, axis=-1), np.concatenate(baselines, axis=-1)


def _accumulate(values: Array) -> Array:
    return np.cumulative_sum(values, axis=-1, include_initial=True)
