"""Cell kernels for the columns in a `ConstraintSet`. Every state satisfies the rules.

Their values are stored rounded, so that the later rounding of the output cannot violate a rule.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints import Restriction
from compatimpute.constraints.expressions import is_continuous
from compatimpute.design.expression import find_variables
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.kernels.column import ColumnKernel
from compatimpute.mcmc.layout import Batch
from compatimpute.mcmc.likelihood import LikelihoodFactor
from compatimpute.mcmc.samplers import sample_cells
from compatimpute.mcmc.state import State
from compatimpute.predictors import Distribution


class BoundConstraints:
    """The rules of `state.spec`, bound to the state's sorted rows."""

    def __init__(self, state: State) -> None:
        layout = state.layout
        n_rows = layout.n_incomplete_rows if state.spec.constraints.constraints else 0
        self.table = layout.data.table.take(layout.order[:n_rows], axis=1)
        self.restrictions = state.spec.constraints.bind(self.table)

    def get_restrictions(self, columns: Iterable[int], batch: Batch) -> list[Restriction]:
        """Return the restrictions on any of `columns` that apply in some row of the batch."""
        columns = set(columns)
        taken = (
            r.take(batch.rows) for r in self.restrictions if columns & set(r.constraint.variables)
        )
        return [restriction for restriction in taken if not np.isnan(restriction.low).all()]

    def find_free_rows(self, j: int) -> Array:
        """Return the rows in which column j is missing, and can change without another column."""
        is_free = np.isnan(self.table[j])
        for restriction in self.restrictions:
            if j in restriction.constraint.variables:
                is_free &= ~restriction.find_underdetermined_rows(self.table)
        return np.flatnonzero(is_free)


def read_columns(state: State, columns: Iterable[int], batch: Batch) -> dict[int, Array]:
    """Return the batch's rows of `columns`, and of all that share a term or a rule with them."""
    columns = set(columns)
    values: dict[int, Array] = {}
    for j in columns & state.layout.missing_rows.keys():
        values |= state.read_values(j, batch)
    related = (
        c.variables for c in state.spec.constraints.constraints if columns & set(c.variables)
    )
    for k in columns.union(*related) - values.keys():
        values[k] = state.values[k].take(batch.rows, axis=1)
    return values


def get_prior(state: State, draws: ParameterDraws, j: int, batch: Batch) -> Distribution:
    return state.spec.models[j].get_distribution(draws.columns[j], batch.select_rows(state.matrix))


def satisfies_restrictions(restrictions: Iterable[Restriction], values: dict[int, Array]) -> Array:
    is_valid = np.array(True)
    for restriction in restrictions:
        is_valid = is_valid & restriction.is_satisfied(values)
    return is_valid


@dataclass(frozen=True)
class RestrictedLikelihood:
    """The product of `factors` at the rounded value, and zero where it violates a restriction."""

    j: int
    round_values: Callable[[Array], Array]
    factors: Sequence[LikelihoodFactor]
    restrictions: Sequence[Restriction]
    values: dict[int, Array]

    def __call__(self, x: Array) -> Array:
        x = self.round_values(x)
        is_valid = satisfies_restrictions(self.restrictions, self.values | {self.j: x})
        return np.where(is_valid, sum((f(x) for f in self.factors), np.zeros(len(x))), -np.inf)

    def take(self, cells: Array) -> Self:
        return replace(
            self,
            factors=[factor.take(cells) for factor in self.factors],
            restrictions=[restriction.take(cells) for restriction in self.restrictions],
            values={k: x[cells] for k, x in self.values.items()},
        )


@dataclass(frozen=True)
class RestrictedColumnKernel(ColumnKernel):
    """Sample column j from its full conditional, truncated to the values that the rules allow."""

    batches: list[tuple[Batch, list[Restriction]]]
    has_steps: bool  # whether a dependent column is discontinuous in column j

    @classmethod
    def create(cls, state: State, bound: BoundConstraints, j: int) -> Self:
        batches = state.layout.split_rows(bound.find_free_rows(j))
        expressions = (d.expression for d in state.spec.constraints.definitions.values())
        has_steps = any(j in find_variables(e) and not is_continuous(e) for e in expressions)
        return cls(j, [(batch, bound.get_restrictions([j], batch)) for batch in batches], has_steps)

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        j, round_values = self.j, state.spec.columns[self.j].round_values
        for batch, restrictions in self.batches:
            values = read_columns(state, [j], batch)
            current, factors = values[j], self._build_factors(state, draws, batch, values)
            if restrictions or self.has_steps and factors:
                cells = np.tile(np.arange(len(batch.rows)), len(current))
                variables = {k for r in restrictions for k in r.constraint.variables}
                flat = {k: np.broadcast_to(values[k], current.shape).ravel() for k in variables}
                tiled = [restriction.take(cells) for restriction in restrictions]
                factors = [RestrictedLikelihood(j, round_values, factors, tiled, flat)]
            drawn = sample_cells(get_prior(state, draws, j, batch), factors, current.ravel(), rng)
            values[j] = round_values(drawn).reshape(current.shape)
            is_valid = satisfies_restrictions(restrictions, values)
            if state.outcome is not None:
                terms = state.outcome.design.compute_dependent_terms(j, values)
                is_valid = is_valid & np.isfinite(terms).all(axis=0)
            values[j] = np.where(is_valid, values[j], current)
            state.write_values(j, batch, values)


def update_dependent_columns(state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
    """Recompute the missing cells of the dependent columns. No likelihood reads them."""
    constraints = state.spec.constraints
    for j in constraints.definitions.keys() & state.layout.batches.keys():
        sources = find_variables(constraints.definitions[j].expression)
        for batch in state.layout.batches[j]:
            values = state.read_values(j, batch)
            values |= {k: state.values[k].take(batch.rows, axis=1) for k in sources}
            computed = constraints.compute_dependent(j, values)
            values[j] = np.where(np.isnan(computed), values[j], computed)
            state.write_values(j, batch, values)
