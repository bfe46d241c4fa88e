"""Tipping-point analysis: the smallest shift of imputed values that changes a conclusion."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from compatimpute._common import make_progress_bar
from compatimpute._typing import Array, Seed
from compatimpute.analysis import Pooled, display
from compatimpute.analysis.column_outcome import split_outcome_column
from compatimpute.design import Formula
from compatimpute.imputers import Imputations
from compatimpute.sensitivity.fitted_models import check_imputations
from compatimpute.sensitivity.shifts import Shift, make_shift

_COLUMNS = ["estimate", "std_error", "lower", "upper", "p_value"]


@dataclass(frozen=True, eq=False, repr=False)
class TippingPoint:
    """A pooled estimate under shifts of one column's draws.

    Attributes
    ----------
    table : DataFrame
        Indexed by delta: ``estimate``, ``std_error``, ``lower``, ``upper``, ``p_value`` (against
        zero) and ``held``, the proportion of shifted values that were clipped to a bound.
    below, above : float or None
        On each side of no shift, the nearest delta at which the conclusion changes; None if it
        holds at every delta tried on that side.
    conclusion : {"above", "below", "includes"}
        Where the interval lies against `null` without a shift.
    term, how, null, alpha
        The arguments of `tipping_point`, with `how` resolved.
    neutral : float
        The delta that changes nothing: 1 for a factor, else 0.
    meaning : str
        A description of delta.
    categories : str or None
        For a categorical outcome, the category whose probability the term describes.
    notes : tuple of str
        Caveats for interpreting the table.
    """

    table: pd.DataFrame
    below: float | None
    above: float | None
    conclusion: str
    term: str
    how: str
    null: float
    alpha: float
    neutral: float
    meaning: str
    notes: tuple[str, ...]
    categories: str | None = None

    def __repr__(self) -> str:
        return display.format_text(*self._build_display())

    def _repr_html_(self) -> str:
        return display.format_html(*self._build_display())

    def _build_display(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        verb = "includes" if self.conclusion == "includes" else f"lies {self.conclusion}"
        deltas = self.table.index
        heading = [
            f"Tipping point for {self.term}",
            *filter(None, [self.categories]),
            f"delta: {self.meaning}",
            f"With no shift, the {100 * (1 - self.alpha):g}% interval {verb} {self.null:g}.",
            *self._describe_direction("Downwards", self.below, deltas[0]),
            *self._describe_direction("Upwards", self.above, deltas[-1]),
        ]
        table = self.table.set_axis([f"delta = {delta:.4g}" for delta in deltas])
        if not table["held"].any():
            return heading, table.drop(columns="held"), list(self.notes)
        table["held"] = (100 * table["held"]).round(2)
        note = "held %: the shifted values that were clipped to the column's bounds."
        return heading, table.rename(columns={"held": "held %"}), [note, *self.notes]

    def _describe_direction(self, direction: str, point: float | None, end: float) -> list[str]:
        if point is not None:
            return [f"{direction}, that changes at delta = {point:.4g}."]
        return (
            [] if end == self.neutral else [f"{direction}, that holds as far as delta = {end:.4g}."]
        )


def tipping_point(
    imputations: Imputations,
    column: Hashable,
    term: str | Mapping[str, float],
    deltas: Iterable[float] | None = None,
    *,
    how: str = "auto",
    rows: Any = None,
    formula: str | Callable[[Any, Any], Any] | None = None,
    null: float = 0.0,
    alpha: float = 0.05,
    verbose: Any = "auto",
    random_state: Seed = 0,
    **model: Any,
) -> TippingPoint:
    """Shift a column's draws, pool again, and find where the conclusion about a term changes.

    The conclusion is whether the interval lies above `null`, lies below it or includes it. The
    first delta with another conclusion brackets the tipping point, and root-finding locates it.

    Parameters
    ----------
    imputations : Imputations
    column : str
        The column of X, or y, whose values may be missing not at random.
    term : str or dict
        One parameter of the analysis, or a contrast as ``{parameter: weight}``.
    deltas : iterable of float, default=None
        The shifts to try; no shift is always among them. By default 21, which span two standard
        deviations of the observed values each way, factors from 1/4 to 4, or log odds from -3 to 3.
    how, rows, random_state
        As for `shift_imputations`.
    formula : str or callable, default=None
        The analysis, as for ``Imputations.pool``; the imputer's own by default.
    null : float, default=0.0
        The value that the interval is compared with, on the coefficient's scale.
    alpha : float, default=0.05
        One minus the intervals' coverage.
    verbose : "auto" or bool, default="auto"
        ``"auto"`` shows a progress bar once a run is long, in a terminal or a notebook.
    **model
        ``family`` and the other options of ``Imputations.pool``.

    Returns
    -------
    TippingPoint

    Raises
    ------
    ValueError
        If no delta changes the interval, as for a column that the analysis does not use.

    Examples
    --------
    >>> from compatimpute import InteractionCompatibleImputer
    >>> from compatimpute.datasets import make_interaction
    >>> X, y = make_interaction(300, random_state=0)
    >>> imputations = InteractionCompatibleImputer("x * z", random_state=0).fit_impute(X, y)
    >>> result = tipping_point(imputations, "x", "x", deltas=[-1, -2, -4])
    >>> -4 < result.below < -1, result.above
    (True, None)
    """
    check_imputations(imputations)
    if not (pd.api.types.is_number(null) and np.isfinite(null)):
        raise ValueError(f"null must be a finite number; got {null!r}.")
    weights = dict(term) if isinstance(term, Mapping) else {term: 1.0}
    unshifted = imputations.pool(formula, **model).contrast(weights)
    conclusion = _classify_interval(unshifted, null, alpha)
    parsed = None
    if not (
        callable(formula) or split_outcome_column(formula, imputations.completions.table.columns)
    ):
        parsed = imputations.analysis_model(formula, **model).parse_formula(
            imputations.completions.table
        )
    shift = make_shift(imputations, column, how, rows, parsed, random_state)
    grid = _make_delta_grid(shift, deltas)

    with make_progress_bar(verbose, "Pooling", "shifts") as bar:

        @cache
        def pool_shifted(delta: float) -> pd.Series:
            shifted, clip_rate = shift.apply(delta)
            with warnings.catch_warnings():  # the unshifted fit has already emitted them
                warnings.simplefilter("ignore", UserWarning)
                pooled = shifted.pool(formula, **model).contrast(weights)
            bar.update()
            return pooled.summary(alpha=alpha)[_COLUMNS].assign(held=clip_rate).iloc[0]

        def evaluate_margin(delta: float) -> float:
            return _compute_margin(pool_shifted(delta), conclusion, null)

        table = pd.DataFrame(map(pool_shifted, grid)).set_axis(pd.Index(grid, name="delta"))
        _check_effect(table, shift, parsed, unshifted.params.index[0])
        below = _find_tipping_point(evaluate_margin, grid[grid <= shift.neutral][::-1])
        above = _find_tipping_point(evaluate_margin, grid[grid >= shift.neutral])
    return TippingPoint(
        table,
        below,
        above,
        conclusion,
        term=unshifted.params.index[0],
        how=shift.name,
        null=null,
        alpha=alpha,
        neutral=shift.neutral,
        meaning=shift.describe_delta(),
        notes=(*_build_notes(shift, table), *unshifted.notes),
        categories=unshifted.outcome_description,
    )


def _make_delta_grid(shift: Shift, deltas: Any) -> Array:
    if deltas is None:
        return shift.get_default_deltas()
    deltas = list(deltas) if pd.api.types.is_list_like(deltas) else [deltas]
    for delta in deltas:
        shift.check_delta(delta)
    grid = np.array(deltas, dtype=float)
    # linspace can leave 1e-16 where zero was meant
    grid = grid[np.abs(grid - shift.neutral) > 1e-12 * np.abs(grid).max(initial=0)]
    if not len(grid):
        raise ValueError(f"deltas needs a value other than {shift.neutral:g}, which is no shift.")
    return np.union1d(grid, [shift.neutral])


def _check_effect(table: pd.DataFrame, shift: Shift, formula: Formula | None, term: str) -> None:
    """Raise if no delta changes the interval, which would be misread as a robust conclusion."""
    limits = table[["lower", "upper"]]
    tolerance = 1e-9 * table.at[shift.neutral, "std_error"]
    if not np.allclose(limits, limits.loc[shift.neutral], rtol=0, atol=tolerance):
        return
    if formula and not (shift.variable.is_outcome or shift.j in formula.variables):
        cause = f"formula={formula.text!r} does not use it. Pass a column of the formula."
    elif all(np.array_equal(shift.shift_values(delta)[0], shift.draws) for delta in table.index):
        cause = "no delta changes an imputed value. Pass larger deltas, or the other direction."
    else:
        cause = "that estimate does not depend on the column's imputed values in the selected rows."
    raise ValueError(
        f"Shifting column={shift.column.name!r} cannot change the estimate of {term}: {cause}"
    )


def _classify_interval(pooled: Pooled, null: float, alpha: float) -> str:
    if len(pooled.params) != 1:
        raise ValueError("term must be one parameter, or one contrast as {parameter: weight}.")
    lower, upper = pooled.conf_int(alpha).iloc[0]
    if np.isnan(lower):
        raise ValueError(f"{pooled.params.index[0]} has no estimate. {' '.join(pooled.notes)}")
    return "above" if lower > null else "below" if upper < null else "includes"


def _compute_margin(summary: pd.Series, conclusion: str, null: float) -> float:
    """Return the interval's distance to a different conclusion; negative if it differs."""
    over, under = summary["lower"] - null, null - summary["upper"]
    margin = {"above": over, "below": under, "includes": -max(over, under)}[conclusion]
    return float(np.nan_to_num(margin, nan=-1.0))


def _find_tipping_point(evaluate_margin: Callable[[float], float], deltas: Array) -> float | None:
    for inner, outer in zip(deltas[:-1], deltas[1:], strict=True):
        if evaluate_margin(outer) < 0:
            return float(brentq(evaluate_margin, inner, outer, xtol=1e-5 * abs(outer - inner)))
    return None


def _build_notes(shift: Shift, table: pd.DataFrame) -> list[str]:
    n_shifted, n_missing = len(shift.cell_indices), len(shift.variable.missing_rows)
    notes = [f"Shifted {n_shifted:,} of {n_missing:,} missing values in {shift.column.name}."]
    if table["estimate"].isna().any():
        notes.append("Some shifts leave no estimate, which counts as a change of conclusion.")
    return notes
