"""Linear equations that share columns, solved for each pattern of missing values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from compatimpute._typing import Array
from compatimpute.constraints.domain import ColumnDomain
from compatimpute.constraints.rules import Constraint, Restriction

RANK_TOLERANCE = 1e-9


class Solution(NamedTuple):
    """The solution set in rows that have the same unknowns and the same observed targets."""

    rows: Array
    unknowns: Array  # indices into the system's columns
    values: Array  # (unknowns, rows): the solution nearest to the starting values
    directions: Array  # (degrees of freedom, unknowns): a sparse basis of the null space


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """The equations ``target = intercepts + matrix @ table[columns]``."""

    constraint_indices: list[int]
    columns: Array
    matrix: Array
    intercepts: Array
    sd: Array

    def get_targets(self, restrictions: Sequence[Restriction]) -> Array:
        return np.array([restrictions[i].target for i in self.constraint_indices])

    def count_unknowns(self, table: Array, targets: Array) -> Array:
        """Return the (equations, rows) counts, which are zero where the target is missing."""
        return ((self.matrix != 0) @ np.isnan(table[self.columns]).astype(float)) * ~np.isnan(
            targets
        )

    def solve(
        self, table: Array, targets: Array, rows: Array, start: Array | None = None
    ) -> Iterator[Solution]:
        """Solve in `rows`. Distance from the table `start` is in standard deviations."""
        if not len(rows):
            return
        x, targets = table[np.ix_(self.columns, rows)], targets[:, rows]
        is_active = self.count_unknowns(table[:, rows], targets) > 0
        is_unknown = np.isnan(x) & ((self.matrix != 0).T @ is_active)
        x = np.nan_to_num(x if start is None else start[np.ix_(self.columns, rows)])
        residuals = targets - self.intercepts[:, None] - self.matrix @ x
        keys = np.packbits(np.concatenate([is_active, is_unknown]), axis=0)
        order = np.lexsort(keys)
        for group in np.split(order, 1 + np.flatnonzero(np.diff(keys[:, order]).any(axis=0))):
            equations, unknowns = (np.flatnonzero(m[:, group[0]]) for m in (is_active, is_unknown))
            sd = self.sd[unknowns]
            scaled = self.matrix[np.ix_(equations, unknowns)] * sd
            norms = np.linalg.norm(scaled, axis=1, keepdims=True)
            inverse = np.linalg.pinv(scaled / norms, rcond=RANK_TOLERANCE)
            shift = sd[:, None] * (inverse @ (residuals[np.ix_(equations, group)] / norms))
            directions = _compute_null_space(scaled / norms) * sd
            yield Solution(rows[group], unknowns, x[np.ix_(unknowns, group)] + shift, directions)


def _compute_null_space(matrix: Array) -> Array:
    """Return one direction per free unknown, which also moves only the pivot unknowns."""
    triangle, order = qr(matrix, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(np.diag(triangle)) > RANK_TOLERANCE)
    pivots = -np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank:])
    pivots[np.abs(pivots) < RANK_TOLERANCE] = 0
    return np.vstack([pivots, np.eye(len(order) - rank)])[np.argsort(order)].T


def build_linear_systems(
    constraints: Sequence[Constraint], domains: Mapping[int, ColumnDomain]
) -> list[LinearSystem]:
    """Group the linear equations into systems that have no column in common."""
    forms = {i: c.linear_form for i, c in enumerate(constraints) if c.is_equation and c.linear_form}
    groups: list[tuple[list[int], set[int]]] = []
    for i, form in forms.items():
        linked = [group for group in groups if group[1] & form.coef.keys()]
        indices = [k for group in linked for k in group[0]] + [i]
        columns = set(form.coef).union(*(group[1] for group in linked))
        groups = [group for group in groups if group not in linked] + [(indices, columns)]
    return [
        LinearSystem(
            indices,
            np.array(sorted(columns), dtype=int),
            np.array([[forms[i].coef.get(j, 0.0) for j in sorted(columns)] for i in indices]),
            np.array([forms[i].intercept for i in indices]),
            np.array([domains[j].sd for j in sorted(columns)]),
        )
        for indices, columns in groups
    ]
