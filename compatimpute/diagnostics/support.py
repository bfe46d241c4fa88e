"""Check for imputed values that are implausible given the observed range.

Under MAR, missing values can lie outside the observed range. So distances are measured in units of
the observed tail's scale, which is larger for a heavy tail than for a sharp bound.
"""

from collections.abc import Hashable, Iterator

import numpy as np

from compatimpute._typing import Array
from compatimpute.diagnostics.context import DiagnosticContext
from compatimpute.diagnostics.finding import Finding

UNBOUNDED = (-np.inf, np.inf)
TAIL_VALUES = 20
MIN_DRAWS = 3
# The tolerated fractions of draws past a natural limit, far from the tail, and extremely far.
MAX_PAST_LIMIT, MAX_FAR, MAX_EXTREME = 0.015, 0.04, 0.005


def check_support(context: DiagnosticContext) -> Iterator[Finding]:
    for j in context.incomplete:
        if context.table.columns[j].levels is None:
            yield from _check_column(context, j)
    if context.origin and not context.origin.traces:  # the training range of y is not stored
        return
    for column, observed, draws in context.outcome_draws[:1]:
        if column.levels is None:
            yield from _check_range(column.name, observed, len(observed), draws.ravel(), None)


def _check_column(context: DiagnosticContext, j: int) -> Iterator[Finding]:
    name, draws = context.get_name(j), context.completions.get_imputed_column(j).ravel()
    observed = context.get_observed(j)
    observed_count = len(observed)
    if context.origin and not context.origin.traces:  # new rows: the training range counts too
        profile = context.origin.fitted.get_column_spec(j)
        point_mass = () if profile.point_mass is None else profile.point_mass
        observed, observed_count = (
            np.hstack([observed, profile.observed_range, point_mass]),
            observed_count + profile.n_observed,
        )
    domain = context.analysis.design.get_domain(j) if context.has_analysis else UNBOUNDED
    yield from _check_range(name, observed, observed_count, draws, domain)


def _check_range(
    name: Hashable,
    observed: Array,
    observed_count: int,
    draws: Array,
    domain: tuple[float, float] | None,
) -> Iterator[Finding]:
    """Check both tails of the draws. `domain` is None for y, which takes no `bounds`."""
    if not observed_count:
        return
    observed = np.sort(observed)
    limits = 0.0, 1.0 if observed[0] >= 0 and 0.5 < observed[-1] <= 1 else 0.0
    # The upper side is the lower side of the negated column.
    for sign, limit, allowed in zip((1, -1), limits, domain or UNBOUNDED, strict=True):
        bound: float | None = sign * allowed
        if (sign * draws).min() >= sign * allowed:
            bound = _find_violated_bound(
                sign * observed[::sign], observed_count, sign * draws, sign * limit
            )
        if bound is not None:
            bound = sign * bound + 0.0
            bounds = ", ".join((f"{bound:.12g}", "None")[::sign])
            remedy = f"pass bounds={{{name!r}: ({bounds})}}, or set its kind in predictors="
            remedy = remedy if domain else "transform y or choose another family"
            yield Finding(
                "support",
                name,
                _describe_violation(name, observed, draws, sign, bound) + f"{remedy}.",
            )


def _find_violated_bound(
    observed: Array, observed_count: int, draws: Array, limit: float
) -> float | None:
    """Return a lower bound that too many draws violate, given sorted observed values."""
    tail = observed[: np.clip(len(observed) // 5, 5, TAIL_VALUES)]
    tail_scale, minimum = tail[-1] - tail.mean(), observed[0]

    def is_exceeded(bound: float, fraction: float) -> bool:
        by_chance = 2 / observed_count  # twice a new value's chance to be the smallest yet
        return bool(np.sum(draws < bound) >= max((fraction + by_chance) * len(draws), MIN_DRAWS))

    if minimum >= limit and is_exceeded(min(limit, minimum - tail_scale), MAX_PAST_LIMIT):
        return limit
    is_far = is_exceeded(minimum - max(4 * tail_scale, observed.std() / 4), MAX_FAR)
    if not (is_far or is_exceeded(minimum - 3 * np.ptp(observed), MAX_EXTREME)):
        return None
    unit = 10 ** np.floor(np.log10(np.ptp(observed) or 1) - 1)
    return np.floor(minimum / unit + 1e-9) * unit


def _describe_violation(
    name: Hashable, observed: Array, draws: Array, sign: int, bound: float
) -> str:
    side, furthest = ("below", draws.min()) if sign > 0 else ("above", draws.max())
    return (
        f"{np.mean(sign * draws < sign * bound):.1%} of the draws of {name!r} lie {side} "
        f"{bound:.12g}, as far as {furthest:.4g}, while its observed values run from "
        f"{observed[0]:.4g} to {observed[-1]:.4g}. If such values cannot occur, "
    )
