"""Metropolis-Hastings steps that change a column in all rows of a cluster at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from compatimpute._typing import Array
from compatimpute.mcmc.clustered.layout import ClusterLayout
from compatimpute.mcmc.clustered.outcome_effects import build_effect_conditional
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.likelihood import LikelihoodFactor, build_outcome_likelihood
from compatimpute.mcmc.state import State
from compatimpute.mixed import ClusterIndex
from compatimpute.mixed.effect_sampling import EffectConditional, sample_acceptance
from compatimpute.predictors import RowSubset


@dataclass(frozen=True)
class ClusterLikelihood:
    """The product of the likelihoods of `sizes[i]` consecutive rows, for each cell i."""

    rows: LikelihoodFactor
    sizes: Array

    def __call__(self, x: Array) -> Array:
        cells = np.arange(len(x)).repeat(self.sizes)
        return np.bincount(cells, self.rows(x[cells]), minlength=len(x)).astype(float)

    def take(self, cells: Array) -> Self:
        sizes = self.sizes[cells]
        shifts = self.sizes.cumsum()[cells] - sizes.cumsum()
        return type(self)(self.rows.take(shifts.repeat(sizes) + np.arange(sizes.sum())), sizes)


class ClusterBlock:
    """All rows of the clusters in which column j has no known value."""

    def __init__(self, state: State, clusters: ClusterLayout, j: int) -> None:
        self.clusters, self.j = clusters, j
        is_selected = (clusters.find_observed_rows(state, j) < 0) & ~clusters.is_fixed
        self.cluster_indices = np.flatnonzero(is_selected)
        self.rows = np.flatnonzero(clusters.index.expand_to_rows(is_selected))
        self.index = ClusterIndex.from_labels(clusters.index.codes[self.rows])
        self.with_y = slice(np.searchsorted(self.rows, state.layout.n_missing_y), None)
        self.outcome_index = self.index.take(self.with_y)

    def build_likelihood_factors(
        self, state: State, draws: ParameterDraws
    ) -> list[ClusterLikelihood]:
        """Return the outcome's likelihood in one value per chain and cluster, given the effects."""
        rows = self.rows[self.with_y][self.outcome_index.order]
        if not (state.outcome and draws.outcome and len(rows)):
            return []
        design, y = state.get_outcome_data(0)
        values = {k: x.take(rows, axis=1) for k, x in enumerate(state.values)}
        likelihood = build_outcome_likelihood(
            state.outcome, draws.outcome, self.j, values, y.take(rows), RowSubset(design, rows)
        )
        sizes = np.tile(self.outcome_index.sizes, state.layout.n_chains)
        return [ClusterLikelihood(likelihood, sizes)]

    def run_joint_step(
        self, state: State, draws: ParameterDraws, proposal: Array, rng: np.random.Generator
    ) -> Array:
        """Accept or reject a (chains, rows) proposal with new outcome effects; return which.

        The proposal must be reversible under the column's own model. Given the outcome's effects,
        a large cluster would determine the column almost exactly, so they are proposed too.
        """
        accepted = self.find_defined_clusters(state, proposal)
        columns, selected = self.clusters.spec.outcome_columns, self.cluster_indices
        current_x = state.values[self.j][:, self.rows]
        if state.outcome and not columns:  # a survey's outcome model may have no random effects
            log_ratio = self._compute_log_likelihood(state, draws, proposal)
            log_ratio -= self._compute_log_likelihood(state, draws, current_x)
            accepted &= sample_acceptance(log_ratio, rng)
        elif state.outcome:
            effects = self.clusters.read_columns(state, columns)
            current = effects[..., selected]
            old, new = (
                self._condition_effects(state, draws, x, current) for x in (current_x, proposal)
            )
            proposed = new.propose_effects(rng)
            log_ratio = new.compute_log_weight(proposed) - old.compute_log_weight(current)
            accepted &= sample_acceptance(log_ratio, rng)
            effects[..., selected] = np.where(accepted, proposed, current)
            self.clusters.write_columns(state, columns, effects)
        self.write_accepted(state, proposal, accepted)
        return accepted

    def find_defined_clusters(self, state: State, proposal: Array) -> Array:
        """Return the (chains, clusters) in whose rows the proposal and every term are finite."""
        is_defined = np.isfinite(proposal)
        if state.outcome:
            values = self._read_values(state, proposal, slice(None))
            terms = state.outcome.design.compute_dependent_terms(self.j, values)
            is_defined &= np.isfinite(terms).all(axis=0)
        return self.index.sum_by_cluster(~is_defined) == 0

    def write_accepted(self, state: State, proposal: Array, accepted: Array) -> None:
        """Store a (chains, rows) proposal in the accepted (chains, clusters)."""
        column = state.values[self.j].copy()
        is_accepted = self.index.expand_to_rows(accepted)
        column[:, self.rows] = np.where(is_accepted, proposal, column[:, self.rows])
        state.write_column(self.j, column)

    def _read_values(self, state: State, x: Array, subset: slice) -> list[Array]:
        values = [column.take(self.rows[subset], axis=1) for column in state.values]
        values[self.j] = x[:, subset]
        return values

    def _compute_log_likelihood(self, state: State, draws: ParameterDraws, x: Array) -> Array:
        """Return the outcome's (chains, clusters) log-likelihood at (chains, rows) values."""
        by_row = np.zeros(x.shape)
        order = self.with_y.start + self.outcome_index.order
        for factor in self.build_likelihood_factors(state, draws):
            by_row[:, order] = factor.rows(x[:, order].ravel()).reshape(len(x), -1)
        return self.index.sum_by_cluster(by_row)

    def _condition_effects(
        self, state: State, draws: ParameterDraws, x: Array, start: Array
    ) -> EffectConditional:
        assert state.outcome is not None
        values = self._read_values(state, x, self.with_y)
        y = state.get_outcome_data(0)[1].take(self.rows[self.with_y])
        data = values, state.outcome.design.compute_matrix(values), y
        return build_effect_conditional(
            self.clusters.spec, state.outcome.family, draws, data, self.outcome_index, start
        )
