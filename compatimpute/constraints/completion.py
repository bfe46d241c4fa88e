"""Sequential imputation of the constrained columns, for new rows and for initial values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints.constraint_set import ConstraintSet, check_declared_rules
from compatimpute.constraints.deduction import (
    CHUNK_ROWS,
    fill_dependent_columns,
    fill_determined_cells,
)
from compatimpute.constraints.domain import round_to_nearest
from compatimpute.constraints.intervals import propagate_linear_bounds, search_feasible_interval
from compatimpute.constraints.rules import Restriction
from compatimpute.constraints.truncation import truncate_distribution
from compatimpute.predictors import ColumnSpec, DiscreteDistribution, Distribution
from compatimpute.predictors.distributions import normalize_log_weights
from compatimpute.predictors.support import intersect_bounds

MAX_ATTEMPTS = 60
MAX_GRID_ATTEMPTS = 20  # later attempts accept a solution that is off its column's grid

# Maps a column index and a (columns, rows) table to the column's distribution in those rows.
type DistributionSource = Callable[[int, Array], Distribution]
# Maps a column index and a cell count to (3, cells or 1) uniform numbers.
type UniformSource = Callable[[int, int], Array]


def complete_rows(
    constraints: ConstraintSet,
    columns: Sequence[ColumnSpec],
    table: Array,
    get_distribution: DistributionSource,
    get_uniforms: UniformSource | None = None,
    row_indices: Array | None = None,
) -> Array:
    """Fill the constrained columns of a (columns, rows) table with values that satisfy the rules.

    The values are rounded draws or, without `get_uniforms`, means and modes. A row whose observed
    values contradict a detected rule violates it; for a declared rule that is an error, which
    names the row by `row_indices`.
    """
    if not constraints.constraints:
        return table
    completed = table.copy()
    incomplete = np.flatnonzero(np.isnan(table[list(constraints.domains)]).any(axis=0))
    for start in range(0, len(incomplete), CHUNK_ROWS):
        rows = incomplete[start : start + CHUNK_ROWS]
        min_cost = np.full(len(rows), np.inf)
        for index in range(MAX_ATTEMPTS):
            attempt = _Attempt(
                constraints, columns, table[:, rows], get_distribution, get_uniforms, index
            )
            cost = attempt.fill_table()
            completed[:, rows[cost < min_cost]] = attempt.table[:, cost < min_cost]
            min_cost = np.minimum(cost, min_cost)
            is_pending = min_cost > (0 if index < MAX_GRID_ATTEMPTS else _Attempt.OFF_GRID_COST)
            rows, min_cost = rows[is_pending], min_cost[is_pending]
            if not len(rows):
                break
    row_indices = np.arange(table.shape[1]) if row_indices is None else row_indices
    check_declared_rules(constraints.bind(table), completed, row_indices)
    fill_dependent_columns(constraints, completed)
    return completed


@dataclass
class _Attempt:
    """One pass over the columns. An early value can leave no feasible value for a later column."""

    OFF_GRID_COST = 0.5
    DECLARED_COST = 1000

    constraints: ConstraintSet
    columns: Sequence[ColumnSpec]
    table: Array
    get_distribution: DistributionSource
    get_uniforms: UniformSource | None
    index: int

    def fill_table(self) -> Array:
        """Fill `table` in place, and return each row's cost: zero if it satisfies every rule."""
        constraints, table = self.constraints, self.table
        restrictions, missing_mask = constraints.bind(table), np.isnan(table)
        is_avoidable = [r.count_unknowns(table) > 0 for r in restrictions]
        is_off_grid = np.zeros(table.shape[1], dtype=bool)
        projected = self._project_onto_equations(restrictions)
        for j in constraints.independent_columns:
            if len(rows := np.flatnonzero(np.isnan(table[j]))):
                subset = [restriction.take(rows) for restriction in restrictions]
                table[j, rows] = self._select_values(j, table[:, rows], subset, projected[j, rows])
                fill_determined_cells(constraints, restrictions, table)
            if self.get_uniforms is not None and self.columns[j].values is None:
                rounded = constraints.domains[j].round_values(table[j])
                is_off_grid |= missing_mask[j] & (rounded != table[j])
        cost = self.OFF_GRID_COST * is_off_grid
        for restriction, mask in zip(restrictions, is_avoidable, strict=True):
            weight = self.DECLARED_COST if restriction.constraint.is_declared else 1
            cost += weight * (mask & restriction.find_violations(table))
        return cost

    def _draw_uniforms(self, j: int, n_cells: int) -> Array:
        """Return numbers that differ between attempts, but do not depend on the other rows."""
        uniforms = (
            np.full((3, 1), 0.5) if self.get_uniforms is None else self.get_uniforms(j, n_cells)
        )
        if not self.index:
            return uniforms
        return (uniforms + np.random.default_rng([self.index, j]).random((3, 1))) % 1

    def _summarize(self, j: int, distribution: Distribution, n_cells: int) -> Array:
        if self.get_uniforms is None and not self.index:
            return distribution.predict_values()
        return distribution.compute_quantiles(self._draw_uniforms(j, n_cells))

    def _project_onto_equations(self, restrictions: Sequence[Restriction]) -> Array:
        """Return the unknowns of linear equations, conditioned as independent normal variables."""
        table, projected = self.table, np.full(self.table.shape, np.nan)
        for system in self.constraints.linear_systems:
            targets, start = system.get_targets(restrictions), table.copy()
            rows = np.flatnonzero(system.count_unknowns(table, targets).any(axis=0))
            for j in system.columns.tolist():
                if not len(cells := rows[np.isnan(table[j, rows])]):
                    continue
                distribution = self.get_distribution(j, table[:, cells])
                if isinstance(distribution, DiscreteDistribution) and distribution.is_factor:
                    # Indicators are rounded at random after the projection of their means.
                    start[j, cells] = distribution.values @ normalize_log_weights(
                        distribution.log_weight
                    )
                else:
                    start[j, cells] = self._summarize(j, distribution, len(cells))
            for solution in system.solve(table, targets, rows, start):
                projected[np.ix_(system.columns[solution.unknowns], solution.rows)] = (
                    solution.values
                )
        return projected

    def _select_values(
        self, j: int, table: Array, restrictions: list[Restriction], projected: Array
    ) -> Array:
        """Return column j's values from its distribution, truncated to the feasible set."""
        column, domain, n_cells = self.columns[j], self.constraints.domains[j], table.shape[1]
        distribution, is_draw = self.get_distribution(j, table), self.get_uniforms is not None
        if self.index >= MAX_GRID_ATTEMPTS and isinstance(distribution, DiscreteDistribution):
            # The only feasible value may be an improbable one.
            distribution = replace(distribution, log_weight=np.zeros_like(distribution.log_weight))
        low, high = linear_limits = self._compute_linear_limits(j, table, restrictions)
        # The restrictions in which column j is the last unknown.
        decided = [
            r._replace(low=np.where(r.count_unknowns(table) == 1, r.low, np.nan))
            for r in restrictions
            if j in r.constraint.variables
        ]

        def test_candidates(x: Array) -> Array:
            is_allowed = (x >= linear_limits[0] - 1e-9) & (x <= linear_limits[1] + 1e-9)
            for restriction in decided:
                is_allowed &= restriction.test_candidates(table, j, x)
            return is_allowed

        for restriction in [] if column.is_factor else decided:
            constraint, rows = restriction.constraint, np.flatnonzero(~np.isnan(restriction.low))
            if len(rows) and not constraint.linear_form and constraint.skip_column != j:
                reference = self._summarize(j, distribution, n_cells)[rows]
                found = search_feasible_interval(
                    restriction.take(rows), table[:, rows], j, domain, reference
                )
                low, high = low.copy(), high.copy()
                low[rows], high[rows] = (
                    np.fmax(low[rows], found.low),
                    np.fmin(high[rows], found.high),
                )
        half_step = 0.4999 * domain.step * is_draw
        low, high = domain.round_interval(low, high) if is_draw else (low, high)
        truncated = truncate_distribution(
            distribution, low - half_step, high + half_step, test_candidates
        )
        x = self._summarize(j, truncated, n_cells)
        if column.is_factor and column.values is not None:
            dither = np.ptp(column.values) * (self._draw_uniforms(j, n_cells)[0] - 0.5)
            nearest = round_to_nearest(projected + dither, column.values)
            return np.where(~np.isnan(projected) & test_candidates(nearest), nearest, x)
        x = np.where(np.isnan(projected), x, projected)
        if is_draw:
            x = column.round_values(domain.round_values(x) if column.is_discrete else x)
        else:
            rounded = self.constraints.round_beside_thresholds(j, x)
            x = np.where(test_candidates(rounded), rounded, x)
        clipped = np.where(low <= high, np.minimum(np.maximum(x, low), high), x)
        is_discrete = column.is_discrete or x == column.point_mass
        return np.where(is_discrete & test_candidates(x), x, clipped)

    def _compute_linear_limits(
        self, j: int, table: Array, restrictions: list[Restriction]
    ) -> Array:
        """Return (2, rows) limits from the narrowest bounds on all columns that are feasible."""
        domains, limits = self.constraints.domains, np.full((2, table.shape[1]), np.nan)
        signed = {k: domain.signed_bounds for k, domain in domains.items()}
        supported = {
            k: intersect_bounds(column.support.bounds, (column.values[0], column.values[-1]))
            if (column := self.columns[k]).values is not None
            else column.support.bounds
            for k in domains
        }
        rows = np.arange(table.shape[1])
        for bounds in (supported, signed, {k: domain.bounds for k, domain in domains.items()}):
            subset = [restriction.take(rows) for restriction in restrictions]
            limits[:, rows] = propagate_linear_bounds(subset, table[:, rows], bounds)[j]
            if not len(rows := rows[limits[0, rows] > limits[1, rows]]):
                break
        return limits
