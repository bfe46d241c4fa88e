"""Likelihood factors: functions of one column's missing cells that multiply their prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.design import PartialLinearPredictor
from compatimpute.families import Family, Parameters
from compatimpute.predictors import RowSubset, Transform
from compatimpute.selection import OutcomeModel

# The overhead of one round of NumPy calls equals about this many proposals, so when few cells
# remain each gets several proposals at once.
PROPOSALS_PER_ROUND = 2000


class LikelihoodFactor(Protocol):
    """One factor of the cells' full conditional."""

    def __call__(self, x: Array) -> Array:
        """Return each cell's log-likelihood at `x`."""

    def take(self, cells: Array) -> Self:
        """Return the factor for the cells at these indices, which may repeat."""


@dataclass(frozen=True)
class LikelihoodProduct:
    """The product of several factors."""

    factors: Sequence[LikelihoodFactor]

    def __call__(self, x: Array) -> Array:
        return np.sum([factor(x) for factor in self.factors], axis=0)

    def take(self, cells: Array) -> Self:
        return replace(self, factors=[factor.take(cells) for factor in self.factors])


@dataclass(frozen=True)
class CellLikelihood:
    """The outcome's likelihood in each cell's row, where eta is `fixed_eta + partial_eta(x)`."""

    family: Family
    terms: tuple[Array, ...]
    fixed_eta: Array
    partial_eta: PartialLinearPredictor
    transform_name: str | None  # the transform of x in which eta is affine, if any
    cells: Array | None = None

    @property
    def n_cells(self) -> int:
        return self.fixed_eta.shape[1]

    def compute_eta(self, x: Array) -> Array:
        cells = slice(None) if self.cells is None else self.cells
        return self.fixed_eta + self.partial_eta(x, cells)

    def __call__(self, x: Array) -> Array:
        """Return the log-likelihood, which is minus infinity where the formula is undefined."""
        return self._compute_log_likelihood(self.compute_eta(x), self.terms)

    def evaluate_grid(self, grid: Array) -> Array:
        """Return the (values, cells) log-likelihood at each value of `grid`."""
        cells = slice(None) if self.cells is None else self.cells
        eta = self.fixed_eta[:, None] + self.partial_eta.evaluate_grid(grid, cells)
        terms = tuple(np.tile(term, len(grid)) for term in self.terms)
        return self._compute_log_likelihood(eta.reshape(len(eta), -1), terms).reshape(eta.shape[1:])

    def _compute_log_likelihood(self, eta: Array, terms: tuple[Array, ...]) -> Array:
        value = self.family.compute_log_likelihood(eta, terms)
        value[np.isnan(value) | ~np.isfinite(eta).all(axis=0)] = -np.inf
        return value

    def take(self, cells: Array) -> Self:
        return replace(
            self,
            terms=tuple(term[cells] for term in self.terms),
            fixed_eta=self.fixed_eta.take(cells, axis=1),
            cells=cells if self.cells is None else self.cells[cells],
        )

    def compute_affine_coefficients(self, transform: Transform) -> tuple[Array, Array]:
        """Return eta's intercept and slope on the latent scale of `transform`."""
        at_zero, at_one = (np.full(self.n_cells, x) for x in transform.from_latent(np.arange(2.0)))
        intercept = self.compute_eta(at_zero)
        return intercept, self.compute_eta(at_one) - intercept


def evaluate_grid(factor: LikelihoodFactor, grid: Array, n_cells: int) -> Array:
    """Return the (values, cells) log-likelihood of any factor at each value of `grid`."""
    if isinstance(factor, LikelihoodProduct):
        return np.sum([evaluate_grid(part, grid, n_cells) for part in factor.factors], axis=0)
    if hasattr(factor, "evaluate_grid"):  # which shares work between the cells
        return factor.evaluate_grid(grid)
    return np.array([factor(np.full(n_cells, value)) for value in grid])


def build_outcome_likelihood(
    outcome: OutcomeModel,
    parameters: Parameters,
    j: int,
    values: Mapping[int, Array],
    y: Response,
    design_rows: RowSubset,
) -> CellLikelihood:
    """Return the outcome's likelihood as a function of column j in `design_rows`."""
    fixed_eta = design_rows.compute_linear_predictor(mask_coefficients(outcome, parameters, j))
    terms = outcome.family.compute_row_statistics(y, parameters.nuisance)
    return CellLikelihood(
        outcome.family,
        tuple(_broadcast_flat(term, fixed_eta.shape[1:]) for term in terms),
        fixed_eta.reshape(len(fixed_eta), -1),
        outcome.design.build_partial_predictor(j, values, parameters.coef),
        outcome.design.get_affine_scale(j),
    )


def mask_coefficients(outcome: OutcomeModel, parameters: Parameters, j: int) -> Array:
    """Return the coefficients with zeros for the terms that depend on column j."""
    coef = parameters.coef.copy()
    coef[..., outcome.design.get_dependent_term_indices(j)] = 0
    return coef


def _broadcast_flat(term: Array, shape: tuple[int, ...]) -> Array:
    result = np.empty(shape, dtype=term.dtype)
    result[...] = term
    return result.reshape(-1)
