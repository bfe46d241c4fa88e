"""The state of a group of chains: completed tables, and the matrices derived from them."""

from copy import copy
from functools import cached_property

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import compute_cross_products, compute_inner_products
from compatimpute.families import Parameters
from compatimpute.mcmc.layout import Batch, Layout
from compatimpute.mcmc.likelihood import CellLikelihood, build_outcome_likelihood
from compatimpute.predictors import CompletedData
from compatimpute.selection import ImputationSpec


class State:
    """Completed columns, with the regressor matrix and the outcome design that `spec` defines.

    Kernels update the arrays in place through `write_values`, which keeps them consistent.
    """

    def __init__(self, layout: Layout, spec: ImputationSpec, values: list[Array]) -> None:
        self.layout, self.spec, self.values = layout, spec, values
        self.outcome = None if layout.y is None else spec.outcome
        shape = layout.n_chains, layout.n_rows
        self.features = {j: spec.regressors.get_dependent_features(j) for j in layout.missing_rows}
        self.matrix = spec.regressors.build_matrix(values, shape)
        self._related_columns = {
            j: {j}.union(*(feature.columns for feature in features.values()))
            for j, features in self.features.items()
        }
        self._stale_columns: set[int] = set()
        if self.outcome is not None:
            self.design = self.outcome.design.compute_matrix(
                [np.broadcast_to(x, shape) for x in values]
            )
            for j, related in self._related_columns.items():
                related.update(self.outcome.design.get_partner_indices(j))

    def replace_spec(self, spec: ImputationSpec) -> State:
        """Return the state for another specification. It takes over this state's arrays."""
        if spec.regressors is not self.spec.regressors or spec.outcome is not self.spec.outcome:
            return State(self.layout, spec, self.values)
        state = copy(self)
        state.spec = spec
        return state

    @cached_property
    def _moment_cache(self) -> tuple[Array, Array]:
        """The cross-products of the complete rows, and of all rows."""
        n_incomplete = self.layout.n_incomplete_rows
        complete = compute_cross_products(self.matrix[:, :1, n_incomplete:])
        self._stale_columns.clear()
        return complete, complete + compute_cross_products(self.matrix[..., :n_incomplete])

    @property
    def moments(self) -> Array:
        """The (chains, regressors, regressors) cross-products, updated on access."""
        complete, moments = self._moment_cache
        if self._stale_columns:
            indices = sorted(set().union(*(self.features[j] for j in self._stale_columns)))
            incomplete = self.matrix[..., : self.layout.n_incomplete_rows]
            products = compute_inner_products(incomplete[indices], incomplete)
            products += complete[:, indices]
            moments[:, indices], moments[:, :, indices] = products, products.mT
            self._stale_columns.clear()
        return moments

    @property
    def completed(self) -> CompletedData:
        layout = self.layout
        return CompletedData(
            self.values, self.matrix, self.moments, layout.n_incomplete_rows, layout.n_chains
        )

    @property
    def augmented_fraction(self) -> float:
        """The largest missing fraction of a column whose model is fitted to its own imputations."""
        columns = self.layout.missing_rows.keys() - self.spec.direct_columns
        return max(map(self.layout.get_missing_fraction, columns), default=0.0)

    def get_outcome_data(self, start: int, stop: int | None = None) -> tuple[Array, Response]:
        """Return the outcome's design and y for a slice of the sorted rows."""
        assert self.layout.y is not None  # callers have checked `outcome`
        return self.design[..., start:stop], self.layout.y.take(slice(start, stop))

    def build_likelihood(
        self, parameters: Parameters | None, j: int, batch: Batch, values: dict[int, Array]
    ) -> CellLikelihood | None:
        """Return the outcome's likelihood in column j's cells, or None if it is constant."""
        outcome = self.outcome
        if not (batch.has_y and outcome and parameters):
            return None
        if not len(outcome.design.get_dependent_term_indices(j)):
            return None
        design, y = self.get_outcome_data(0)
        rows = batch.select_rows(design)
        return build_outcome_likelihood(outcome, parameters, j, values, y.take(batch.rows), rows)

    def get_table(self) -> Array:
        """Return the first chain's completed (columns, rows) table, with sorted rows."""
        return np.array([column[0] for column in self.values])

    def get_imputed_values(self) -> Array:
        """Return the (chains, missing cells) values, by column and in the input's row order."""
        parts = [self.values[j].take(rows, axis=1) for j, rows in self.layout.output_rows.items()]
        return np.concatenate([np.empty((self.layout.n_chains, 0)), *parts], axis=1)

    def set_imputed_values(self, imputed: Array) -> None:
        """Restore values from `get_imputed_values`, and the terms that depend on them."""
        for j, x in self.layout.split_imputed_values(imputed).items():
            self.values[j][:, self.layout.output_rows[j]] = x
        for j, batches in self.layout.batches.items():
            for batch in batches:
                self.write_values(j, batch, self.read_values(j, batch))

    def read_values(self, j: int, batch: Batch) -> dict[int, Array]:
        """Return the batch's rows of column j and of the columns that share a term with it."""
        return {k: self.values[k].take(batch.rows, axis=1) for k in self._related_columns[j]}

    def write_values(self, j: int, batch: Batch, values: dict[int, Array]) -> None:
        """Store column j's new values, and recompute every term that depends on it."""
        self.values[j].reshape(-1)[batch.flat_indices] = values[j].ravel()
        self._stale_columns.add(j)
        for index, feature in self.features[j].items():
            self.matrix[index].reshape(-1)[batch.flat_indices] = feature(values).ravel()
        if self.outcome is not None:
            design = self.outcome.design
            for index, term in zip(
                design.get_dependent_term_indices(j),
                design.compute_dependent_terms(j, values),
                strict=True,
            ):
                self.design[index].reshape(-1)[batch.flat_indices] = term.ravel()

    def write_column(self, j: int, column: Array) -> None:
        """Replace all of column j, whose rows must all count as incomplete in the layout."""
        self.values[j] = column
        self._stale_columns.add(j)
        if j not in self.features:
            self.features[j] = self.spec.regressors.get_dependent_features(j)
        for index, feature in self.features[j].items():
            self.matrix[index] = feature(self.values)
        if self.outcome and (indices := self.outcome.design.get_dependent_term_indices(j)):
            self.design[indices] = self.outcome.design.compute_dependent_terms(j, self.values)

    def write_accepted(
        self,
        pair: tuple[int, ...],
        batch: Batch,
        old: dict[int, Array],
        new: dict[int, Array],
        accepted: Array,
    ) -> None:
        """Store the columns' new values in the accepted rows, and their old ones in the rest."""
        values = old | {j: np.where(accepted, new[j], old[j]) for j in pair}
        for j in pair:
            self.write_values(j, batch, values)
