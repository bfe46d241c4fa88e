"""Pooled survival and cumulative incidence curves for new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from compatimpute._typing import Array
from compatimpute.analysis.fits import ModelFits
from compatimpute.analysis.identification import emit_warnings
from compatimpute.analysis.incidence import IncidenceCalculator
from compatimpute.analysis.pooled import ModelLabels, Pooled
from compatimpute.analysis.prediction import (
    UNDETERMINED_VARIANCE,
    find_non_estimable_rows,
    read_complete_rows,
)
from compatimpute.analysis.rubin import Estimates
from compatimpute.analysis.survival_metadata import (
    list_causes,
    read_strata,
    round_times,
    subtract_stratum_references,
)
from compatimpute.families import SurvivalFamily

DEFAULT_TIME_COUNT = 101
SURVIVAL, INCIDENCE = "survival probability", "cumulative incidence"


class CurveEstimates:
    """Acts as `Estimates`, but computes covariances on demand: they are quadratic in the rows."""

    def __init__(self, calculator: IncidenceCalculator, names: Sequence[str], quantity: str):
        self.calculator, self.names = calculator, tuple(names)
        self.df_complete = min(fit.df_residual for fit in calculator.fits.fits)
        incidence, self.variances = calculator.compute_estimates()
        self.is_after_follow_up = np.isnan(incidence).any(axis=0)
        self.is_undetermined = _find_undetermined(calculator, incidence, self.variances)
        self.params = np.clip(1 - incidence if quantity == SURVIVAL else incidence, 0, 1)
        self._is_undefined = self.is_after_follow_up | self.is_undetermined
        self.params[:, self._is_undefined] = self.variances[:, self._is_undefined] = np.nan

    @cached_property
    def cov(self) -> Array:
        return self.apply_weights(np.eye(len(self.names)), self.names).cov

    def apply_weights(self, weights: Array, names: tuple[str, ...]) -> Estimates:
        """Return the estimates of ``weights @ params``; NaN where they use a NaN value."""
        params = np.nan_to_num(self.params) @ weights.T
        cov = self.calculator.compute_covariances(weights)
        combined = Estimates(names, params, cov, self.df_complete)
        return combined.mask_parameters((weights[:, self._is_undefined] != 0).any(axis=1))


class PooledCurves(Pooled):
    """Pooled survival probabilities or cumulative incidences, from ``Pooled.predict_survival``.

    It has one term for each row, cause and time, in that order, with time varying fastest.
    Intervals are computed on the scale of ``log(-log(survival))``, so they lie between 0 and 1.
    ``contrast`` gives risk differences and averages over rows.

    Attributes
    ----------
    quantity : {"survival probability", "cumulative incidence"}
    """

    def __init__(
        self,
        estimates: CurveEstimates,
        labels: ModelLabels,
        keys: pd.DataFrame,
        quantity: str,
        notes: Sequence[str],
    ) -> None:
        super().__init__(estimates, labels, notes=notes)
        self.quantity, self._keys = quantity, keys

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each probability's confidence interval.

        Parameters
        ----------
        alpha : float, default=0.05
            One minus the coverage.

        Returns
        -------
        DataFrame
            The ``lower`` and ``upper`` limits, by term.
        """
        table, combined = super().conf_int(alpha), self._combined
        survival = combined.estimate if self.quantity == SURVIVAL else 1 - combined.estimate
        half_width = stdtrit(combined.df, 1 - alpha / 2) * combined.std_error
        with np.errstate(all="ignore"):  # a probability of 0 or 1 is its own limit at any exponent
            exponent = np.exp(np.nan_to_num(half_width / (survival * -np.log(survival))))
            limits = survival**exponent, survival ** np.maximum(1 / exponent, np.finfo(float).tiny)
        if self.quantity == INCIDENCE:
            limits = 1 - limits[1], 1 - limits[0]
        return table.assign(lower=limits[0], upper=limits[1])

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the curves as a long table.

        Parameters
        ----------
        alpha : float, default=0.05
            One minus the intervals' coverage.

        Returns
        -------
        DataFrame
            Columns ``row``, ``cause`` (under competing risks), ``time``, ``estimate``,
            ``std_error``, ``lower`` and ``upper``.
        """
        values = pd.concat([self.params, self.bse, self.conf_int(alpha)], axis=1)
        return pd.concat([self._keys.set_axis(values.index), values], axis=1)

    def _pool_combinations(self, weights: Array, labels: tuple[str, ...]) -> Pooled:
        estimates = self._estimates.apply_weights(weights, labels)
        return Pooled(estimates, self._labels, notes=self.notes)


def predict_curves(
    fits: ModelFits,
    labels: ModelLabels,
    notes: Sequence[str],
    X: Any,
    times: Any,
    start: float | None,
) -> PooledCurves:
    """Implement `Pooled.predict_survival`."""
    bound = fits.bound
    if not isinstance(bound.family, SurvivalFamily):
        raise ValueError(
            f"predict_survival() needs a survival outcome, not family={bound.family.name!r}. Use "
            "predict()."
        )
    if bound.model.survey is not None:
        raise ValueError("predict_survival() is not supported with survey.")
    X = pd.DataFrame(X) if isinstance(X, Mapping) else X
    matrix, strata = _read_new_rows(fits, X)
    times, causes = _read_times(fits, times, start), list_causes(bound.outcome.values[1])
    start = None if start is None else float(round_times(np.asarray(start, dtype=float)))
    reported = causes if bound.model.cause is None else [bound.model.cause]
    if reported != causes:
        fits = ModelFits(fits.completions, replace(bound.model, cause=None), fits.row_masks)
    calculator = IncidenceCalculator(
        fits, matrix, strata, [causes.index(cause) for cause in reported], times, start
    )
    has_labels = isinstance(X, pd.DataFrame) and X.index.is_unique
    rows = X.index.to_flat_index() if has_labels else range(matrix.shape[1])
    keys = pd.MultiIndex.from_product([rows, reported, times], names=["row", "cause", "time"])
    quantity = INCIDENCE if len(causes) > 1 else SURVIVAL
    names = [
        f"{row}, cause={cause}, t={time:.10g}" if len(reported) > 1 else f"{row}, t={time:.10g}"
        for row, cause, time in keys
    ]
    estimates = CurveEstimates(calculator, names, quantity)
    reasons = {
        "are after the last follow-up time of their row's stratum": estimates.is_after_follow_up,
        "depend on terms that have no estimate": estimates.is_undetermined,
    }
    new_notes = [
        f"{mask.sum()} value(s) {reason}, and are NaN."
        for reason, mask in reasons.items()
        if mask.any()
    ]
    emit_warnings(new_notes, stacklevel=3)
    condition = "" if start is None else f", given no event by t={start:g}"
    return PooledCurves(
        estimates,
        labels._replace(categories=f"Estimates: {quantity}{condition}", ratio_name=None),
        keys.to_frame(index=False).drop(columns=["cause"] * (quantity == SURVIVAL)),
        quantity,
        [*notes, *new_notes],
    )


def _read_new_rows(fits: ModelFits, X: Any) -> tuple[Array, Array | None]:
    """Return the new rows' design and strata."""
    bound, indices = fits.bound, fits.bound.formula.strata
    values = read_complete_rows(bound, X, indices)
    strata = read_strata(replace(bound.table, values=values), indices)
    fitted = next(fits.iter_designs())[1].stratum
    if strata is not None and fitted is not None and (unseen := ~np.isin(strata, fitted)).any():
        names = [bound.table.columns[j].name for j in indices]
        raise ValueError(
            f"The row of X at index {unseen.argmax()} has values of {names} that no analysed row "
            "has, so its stratum has no baseline hazard."
        )
    return bound.build_matrix(values), strata


def _read_times(fits: ModelFits, times: Any, start: float | None) -> Array:
    if start is not None and not (isinstance(start, Real) and 0 <= start < np.inf):
        raise ValueError(f"start must be a non-negative number or None; got {start!r}.")
    first = start or 0.0
    if times is None:
        y = next(fits.iter_designs())[1]
        # The shortest follow-up among the strata, so that every row has an estimate.
        last = (
            y.values.max()
            if y.stratum is None
            else pd.Series(y.values).groupby(y.stratum).max().min()
        )
        first = first if y.entry is None else max(first, y.entry.min())
        times = np.linspace(first, max(first, last), DEFAULT_TIME_COUNT if last > first else 1)
        return round_times(times)
    array = np.atleast_1d(np.asarray(times))
    is_vector = array.dtype.kind in "iuf" and array.ndim == 1 and array.size
    if not (is_vector and np.isfinite(array).all() and array.min() >= first):
        raise ValueError(
            f"times must be one or more finite numbers of at least {first:g}, in the unit of y's "
            f"time; got {times!r}."
        )
    return round_times(array)


def _find_undetermined(calculator: IncidenceCalculator, values: Array, variances: Array) -> Array:
    """Return the outputs that depend on an aliased or infinite parameter."""
    fits, new = calculator.fits, calculator.matrix
    flags = np.zeros(calculator.shape, dtype=bool)
    if any(fit.diverged.any() for fit in fits.fits):
        limit = UNDETERMINED_VARIANCE * np.minimum(values, 1 - values) ** 2
        flags |= (variances > limit).any(axis=0).reshape(flags.shape)
    if any(fit.aliased.any() for fit in fits.fits):
        for fitted, y in fits.iter_designs():
            strata = calculator.strata
            if strata is not None and y.stratum is not None:
                strata = np.append(y.stratum, strata)
            both = subtract_stratum_references(np.hstack([fitted, new]), strata)
            aliased = fits.bound.find_aliased(fitted, y.stratum)
            fitted_rows, new_rows = np.hsplit(both, [y.row_count])
            flags[find_non_estimable_rows(fitted_rows, new_rows, aliased)] = True
    return flags.ravel()
