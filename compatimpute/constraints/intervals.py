"""The interval of one column in which a row can still satisfy its constraints."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints.domain import ColumnDomain
from compatimpute.constraints.expressions import find_constants
from compatimpute.constraints.rules import Restriction
from compatimpute.predictors.support import Bounds

N_BISECTIONS = 56
UNDEFINED = 2  # beside -1, 0 and 1, for values below, inside and above an interval


@np.errstate(invalid="ignore")  # inf - inf is NaN, which fmax and fmin ignore
def propagate_linear_bounds(
    restrictions: Sequence[Restriction], table: Array, bounds: Mapping[int, Bounds]
) -> dict[int, Array]:
    """Tighten each missing cell's `bounds` by the linear constraints; return (2, rows) limits."""
    limits = {
        j: np.where(np.isnan(table[j]), np.array(pair)[:, None], table[j])
        for j, pair in bounds.items()
    }
    linear = [(r, form) for r in restrictions if (form := r.constraint.linear_form) and form.coef]
    for _ in linear:  # a chain of k inequalities needs k passes
        previous = dict(limits)
        for restriction, (coef, intercept) in linear:
            terms = np.array([(c * limits[j])[:: 1 if c > 0 else -1] for j, c in coef.items()])
            # Sums of the preceding and of the following terms, since infinities do not cancel.
            padded = np.pad(terms, [(1, 1), (0, 0), (0, 0)])
            others = padded.cumsum(axis=0)[:-2] + padded[::-1].cumsum(axis=0)[::-1][2:]
            interval = np.array([restriction.low, restriction.high])
            interval[1, np.isnan(restriction.low)] = np.nan
            for (j, c), rest in zip(coef.items(), others, strict=True):
                low, high = ((interval - intercept - rest[::-1]) / c)[:: 1 if c > 0 else -1]
                tightened = np.fmax(limits[j][0], low), np.fmin(limits[j][1], high)
                limits[j] = np.where(np.isnan(table[j]), tightened, limits[j])
        if all(np.array_equal(limits[j], previous[j]) for j in limits):
            break
    return limits


class FeasibleInterval(NamedTuple):
    """One connected part of the feasible set in each row; NaN where there is none."""

    low: Array
    high: Array
    n_parts: Array


def search_feasible_interval(
    restriction: Restriction, table: Array, j: int, domain: ColumnDomain, reference: Array
) -> FeasibleInterval:
    """Find the feasible interval of column j nearest to `reference`, the other columns known."""
    values = {k: table[k] for k in restriction.constraint.variables}

    def compute_side(x: Array) -> Array:
        result = restriction.evaluate(values | {j: x})
        side = (result > restriction.high).astype(np.int8) - (result < restriction.low)
        return np.where(np.isfinite(result), side, UNDEFINED)

    constants = np.array(find_constants(restriction.constraint.expression))
    grid = np.concatenate([domain.search_grid, constants, np.nextafter(constants, np.inf)])
    grid = np.unique(np.clip(grid[np.isfinite(grid)], *domain.signed_bounds))
    side = compute_side(grid[:, None])
    # Nodes alternate between the grid's points and the segments that join them.
    is_feasible = np.repeat(side == 0, 2, axis=0)[:-1]
    is_feasible[1::2] = (side[:-1] == 0) & (side[1:] == 0) | (side[:-1] * side[1:] == -1)
    n_infeasible = np.cumsum(~is_feasible, axis=0, dtype=np.int16)
    nodes = np.interp(np.arange(len(is_feasible)) / 2, np.arange(len(grid)), grid)
    nearest = np.where(is_feasible, np.abs(nodes[:, None] - reference), np.inf).argmin(axis=0)
    rows = np.arange(table.shape[1])
    part = is_feasible & (n_infeasible == n_infeasible[nearest, rows])
    before = (part.argmax(axis=0) - 1) // 2
    after = (len(part) - 1 - part[::-1].argmax(axis=0)) // 2 + 1
    outer = np.clip([before, after], 0, len(grid) - 1)
    inner = np.clip([before + 1, after - 1], 0, len(grid) - 1)
    low, high = _bisect_edges(compute_side, grid[outer], grid[inner])
    is_found = part.any(axis=0) & (compute_side((low + high) / 2) == 0)
    n_parts = (np.diff(is_feasible.astype(np.int8), axis=0, prepend=0) == 1).sum(axis=0)
    return FeasibleInterval(
        np.where(is_found, low, np.nan), np.where(is_found, high, np.nan), n_parts
    )


def _bisect_edges(compute_side: Callable[[Array], Array], outer: Array, inner: Array) -> Array:
    """Return the point nearest to `outer` at which the side differs from the side at `outer`."""
    outer_side = compute_side(outer)
    for _ in range(N_BISECTIONS):
        middle = (outer + inner) / 2
        is_outside = compute_side(middle) == outer_side
        outer, inner = np.where(is_outside, middle, outer), np.where(is_outside, inner, middle)
    return inner
