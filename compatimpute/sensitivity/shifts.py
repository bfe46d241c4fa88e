"""Delta adjustment: shift a column's imputed values to model missingness not at random."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from compatimpute._common import make_rng
from compatimpute._typing import Array, Seed
from compatimpute.data import Table
from compatimpute.data.variables import Variable, list_variables, read_row_mask, replace_draws
from compatimpute.design import Formula, build_analysis_design, find_discrete_column_indices
from compatimpute.imputers import Imputations, check_choice
from compatimpute.predictors import DiscreteDistribution, normalize_log_weights
from compatimpute.selection import infer_natural_bounds
from compatimpute.sensitivity.fitted_models import (
    check_imputations,
    find_imputed_variable,
    get_conditional,
    require_row_level,
)

N_DEFAULT_DELTAS = 21


def shift_imputations(
    imputations: Imputations,
    column: Hashable,
    delta: float,
    *,
    how: str = "auto",
    rows: Any = None,
    random_state: Seed = 0,
) -> Imputations:
    """Return the imputations with one column's imputed values shifted. Nothing is redrawn.

    A value is clipped to the column's bounds. Where a bound is not a valid value, as zero under a
    log, it is clipped to the most extreme observed or imputed value.

    Parameters
    ----------
    imputations : Imputations
    column : str
        A column of X with missing values, or y by its name or as ``"y"``.
    delta : float
        How far the missing values lie from what missingness at random implies.
    how : {"auto", "add", "multiply", "log_odds"}, default="auto"
        Add `delta` in the column's units; multiply a column with no negative value by it; or add
        it to the log odds of lying above each level of a binary or ordered column. ``"auto"`` is
        ``"log_odds"`` for categories and two-valued columns, else ``"add"``.
    rows : array-like of bool, default=None
        The rows of X in which to shift imputed values, such as ``y == "died"``. All by default.
    random_state : int, RandomState or Generator, default=0
        Decides which draws change their level under ``"log_odds"``, and how a count y is rounded.

    Returns
    -------
    Imputations

    Examples
    --------
    >>> from compatimpute import InteractionCompatibleImputer
    >>> from compatimpute.datasets import make_interaction
    >>> X, y = make_interaction(200, random_state=0)
    >>> imputations = InteractionCompatibleImputer("x * z", random_state=0).fit_impute(X, y)
    >>> shifted = shift_imputations(imputations, "x", 0.5)
    >>> (shifted[0] - imputations[0]).max().round(6).to_dict()
    {'x': 0.5, 'z': 0.0}
    """
    return make_shift(imputations, column, how, rows, None, random_state).apply(delta)[0]


def make_shift(
    imputations: Imputations,
    column: Hashable,
    how: str,
    rows: Any,
    formula: Formula | None,
    random_state: Seed,
) -> Shift:
    """Return a shift whose values are valid in both the imputer's formula and `formula`."""
    check_imputations(imputations)
    check_choice("how", how, ("auto", *_SHIFTS))
    completions, (j, variable) = imputations.completions, find_imputed_variable(imputations, column)
    formulas = [f for f in (formula, imputations.origin and imputations.origin.formula) if f]
    if variable.is_outcome:
        formulas = []
        if completions.outcome and completions.outcome.kind == "survival":
            raise ValueError(f"column={column!r} is a survival outcome, which cannot be shifted.")
    has_levels = variable.column.levels is not None or any(
        j in find_discrete_column_indices(f) for f in formulas
    )
    if how == "auto":
        is_binary = not variable.is_outcome and len(np.unique(variable.observed)) == 2
        how = "log_odds" if has_levels or is_binary else "add"
    elif has_levels and how != "log_odds":
        raise ValueError(f"Column {column!r} is categorical, so how={how!r} cannot shift it.")
    cell_indices = _select_missing_cells(completions.table, variable, rows)
    if (origin := imputations.origin) and origin.fitted.is_cluster_level(j):
        labels = completions.table.values[:, origin.fitted.cluster_column]
        cell_indices = _select_unobserved_clusters(variable, cell_indices, labels)
    shift = _SHIFTS[how](imputations, j, cell_indices)
    shift.precompute(formulas, make_rng(random_state))
    return shift


class Shift:
    """Base class of the delta adjustments of variable j's selected missing values."""

    name: str
    neutral = 0.0

    def __init__(self, imputations: Imputations, j: int, cell_indices: Array) -> None:
        self.imputations, self.j, self.cell_indices = imputations, j, cell_indices
        self.table = imputations.completions.table
        self.variable = list_variables(imputations.completions)[j]
        self.column, self.draws = self.variable.column, self.variable.draws[:, cell_indices]

    def precompute(self, formulas: list[Formula], rng: np.random.Generator) -> None:
        """Validate the column, and precompute the quantities that do not depend on delta."""
        raise NotImplementedError

    def shift_values(self, delta: float) -> tuple[Array, float]:
        """Return the (imputations, selected cells) shifted values, and the proportion clipped."""
        raise NotImplementedError

    def get_default_deltas(self) -> Array:
        raise NotImplementedError

    def describe_delta(self) -> str:
        """Return a description of delta, for an axis label."""
        raise NotImplementedError

    def apply(self, delta: float) -> tuple[Imputations, float]:
        """Return the shifted imputations, and the proportion of shifted values clipped."""
        self.check_delta(delta)
        base: Any = self.imputations
        shifted = self.variable.draws.copy()
        shifted[:, self.cell_indices], clip_rate = self.shift_values(delta)
        completions = replace_draws(base.completions, self.j, shifted)
        return Imputations(completions, base.model, base.origin, base.indicators), clip_rate

    def check_delta(self, delta: Any) -> None:
        if not (pd.api.types.is_number(delta) and np.isfinite(delta)):
            raise ValueError(f"A delta must be a finite number; got {delta!r}.")


class _AdditiveShift(Shift):
    name = "add"

    def precompute(self, formulas: list[Formula], rng: np.random.Generator) -> None:
        table, origin = self.table, self.imputations.origin
        observed, outcome = self.variable.observed, self.imputations.completions.outcome
        values = np.append(observed, self.variable.draws)
        is_count = self.variable.is_outcome and outcome is not None and outcome.kind == "count"
        # Randomised rounding keeps counts integer, and their mean shift equal to delta.
        self.rounding_offsets = rng.random(self.draws.shape) if is_count else None
        if origin is None:
            low, high = infer_natural_bounds(*np.unique(values, return_counts=True))
        elif self.variable.is_outcome and origin.fitted.outcome:
            low, high = origin.fitted.outcome.support.bounds
        else:
            low, high = origin.fitted.get_column_spec(self.j).support.bounds
        low = max(low, 0.0) if is_count else low
        domains = [
            build_analysis_design(f, table.columns, table.values).get_domain(self.j)
            for f in formulas
        ]
        has_lower_bound, has_upper_bound = np.isfinite(np.reshape(domains, (-1, 2))).any(axis=0)
        stays_positive = 0 <= low < 0.01 * values.min() and not self.variable.is_outcome
        self.low = values.min() if has_lower_bound or stays_positive else min(low, values.min())
        self.high = values.max() if has_upper_bound else max(high, values.max())
        self.std = (observed if len(observed) > 1 else values).std() or 1.0

    def shift_values(self, delta: float) -> tuple[Array, float]:
        unclipped = self.shift_unclipped(delta)
        if self.rounding_offsets is not None:
            unclipped = np.floor(unclipped + self.rounding_offsets)
        clipped = unclipped.clip(self.low, self.high)
        return clipped, float((clipped != unclipped).mean())

    def shift_unclipped(self, delta: float) -> Array:
        return self.draws + delta

    def get_default_deltas(self) -> Array:
        half = N_DEFAULT_DELTAS // 2
        return float(f"{2 * self.std / half:.2g}") * np.arange(-half, half + 1)

    def describe_delta(self) -> str:
        return f"amount added to imputed {self.column.name}"


class _MultiplicativeShift(_AdditiveShift):
    name, neutral = "multiply", 1.0

    def precompute(self, formulas: list[Formula], rng: np.random.Generator) -> None:
        if (minimum := np.append(self.variable.observed, self.draws).min()) < 0:
            raise ValueError(
                f"how='multiply' is for columns with no negative value, but {self.column.name!r} "
                f"contains {minimum:g}. Use how='add'."
            )
        super().precompute(formulas, rng)

    def check_delta(self, delta: Any) -> None:
        super().check_delta(delta)
        if delta <= 0:
            raise ValueError(f"A factor must be positive, and 1 changes nothing; got {delta:g}.")

    def shift_unclipped(self, delta: float) -> Array:
        return self.draws * delta

    def get_default_deltas(self) -> Array:
        return 2.0 ** np.linspace(-2, 2, N_DEFAULT_DELTAS)

    def describe_delta(self) -> str:
        return f"factor on imputed {self.column.name}"


class _LogOddsShift(Shift):
    """Each draw is a quantile of its cell's conditional, and the quantile level is shifted.

    Adding delta to the level's logit adds it to the log odds of every split of the categories.
    """

    name = "log_odds"

    def precompute(self, formulas: list[Formula], rng: np.random.Generator) -> None:
        require_row_level(self.imputations, self.j, "A log-odds shift")
        conditionals = [self._compute_conditional(i) for i in range(len(self.draws))]
        self.values = conditionals[0].values
        cumulative = np.array(
            [normalize_log_weights(c.log_weight).cumsum(axis=0)[:-1] for c in conditionals]
        )
        splits = logit(cumulative.clip(1e-12, 1 - 1e-12))
        cdf = np.array([c.cdf(x) for c, x in zip(conditionals, self.draws, strict=True)])
        levels = cdf[:, 0] + rng.random(self.draws.shape) * (cdf[:, 1] - cdf[:, 0])
        distance = splits - logit(levels.clip(1e-12, 1 - 1e-12))[:, None]
        # Rounding must not put a draw on the wrong side of a split, so that zero changes nothing.
        is_above = self.draws[:, None] > self.values[:-1, None]
        self.thresholds = np.where(is_above, -1, 1) * np.maximum(np.abs(distance), 1e-300)

    def _compute_conditional(self, i: int) -> DiscreteDistribution:
        rows = self.variable.missing_rows[self.cell_indices]
        prior = get_conditional(self.imputations, self.j, rows, i, "A log-odds shift")
        if not isinstance(prior, DiscreteDistribution):
            raise ValueError(
                f"how='log_odds' is for binary and ordered columns, but {self.column.name!r} is "
                "continuous. Use how='add' or how='multiply'."
            )
        if prior.is_factor and len(prior.values) > 2 and not self._is_ordered():
            raise ValueError(
                f"The categories of {self.column.name!r} have no order, so there is no direction "
                "to shift them in. Make it an ordered categorical, or merge it into two levels."
            )
        return prior

    def _is_ordered(self) -> bool:
        return self.column.ordered or self.column.levels is None

    def shift_values(self, delta: float) -> tuple[Array, float]:
        return self.values[(self.thresholds < delta).sum(axis=1)], 0.0

    def get_default_deltas(self) -> Array:
        return np.linspace(-3, 3, N_DEFAULT_DELTAS).round(9)

    def describe_delta(self) -> str:
        name, levels = self.column.name, self.column.levels
        if len(self.values) > 2:
            return f"shift in the log odds of a higher imputed {name}"
        top_level = f"{self.values[-1]:g}" if levels is None else levels[int(self.values[-1])]
        return f"shift in the log odds of imputed {name} = {top_level}"


_SHIFTS = {shift.name: shift for shift in (_AdditiveShift, _MultiplicativeShift, _LogOddsShift)}


def _select_unobserved_clusters(variable: Variable, cell_indices: Array, labels: Array) -> Array:
    """Return the cells of a cluster-level variable that were drawn, and not copied."""
    cell_labels = labels[variable.missing_rows[cell_indices]]
    is_drawn = ~np.isin(cell_labels, np.delete(labels, variable.missing_rows))
    if not is_drawn.any() or np.isin(labels, cell_labels[is_drawn]).sum() != is_drawn.sum():
        raise ValueError(
            f"Column {variable.column.name!r} is constant within clusters, so a shift needs "
            "clusters in which it is never observed, and `rows` must select all their rows."
        )
    return cell_indices[is_drawn]


def _select_missing_cells(table: Table, variable: Variable, rows: Any) -> Array:
    """Return the indices, among the variable's missing values, of those in `rows`."""
    if rows is None:
        return np.arange(len(variable.missing_rows))
    cell_indices = np.flatnonzero(read_row_mask(rows, table)[variable.missing_rows])
    if not len(cell_indices):
        raise ValueError(f"Column {variable.column.name!r} has no missing value in `rows`.")
    return cell_indices
