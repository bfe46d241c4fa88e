"""The fitted model of clustered rows, which supplies the latent columns of any table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.stats import mode

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.mcmc.clustered.layout import find_training_clusters
from compatimpute.mcmc.fitted import FittedModel
from compatimpute.mcmc.likelihood import CellLikelihood
from compatimpute.mcmc.sampler_input import SamplerInput
from compatimpute.selection import ClusteredTable, ClusterSpec, ImputationSpec


def append_latent_columns(data: SamplerInput, spec: ImputationSpec) -> SamplerInput:
    """Return the input with any latent columns: means of observed values, and effects of zero."""
    if spec.clusters is None:
        return data
    clustered = ClusteredTable(data.table, spec.clusters.column)
    table = np.zeros((len(spec.columns), data.n_rows))
    table[: len(data.table)] = data.table
    for j, pairs in spec.clusters.mean_columns.items():
        for regressor, column in pairs:
            means = clustered.compute_feature_means(spec.regressors.features[regressor - 1], j)
            table[column] = clustered.index.expand_to_rows(means)
    return replace(data, table=table, cluster_column=spec.clusters.column)


@dataclass(frozen=True)
class ClusteredFittedModel(FittedModel):
    """Uses a training cluster's posterior means, and integrates over those of a new cluster."""

    def build_regressor_matrix(self, completed: Array) -> Array:
        return super().build_regressor_matrix(self._append_cluster_values(completed, 0.0))

    def get_outcome_likelihood(
        self, j: int, completed: Array, y: Response
    ) -> CellLikelihood | None:
        return super().get_outcome_likelihood(j, self._append_cluster_values(completed, 0.0), y)

    def compute_outcome_log_probabilities(self, completed: Array, n_levels: int) -> Array:
        completed = self._append_cluster_values(completed, 0.0)
        return super().compute_outcome_log_probabilities(completed, n_levels)

    def predict_missing(self, table: Array) -> Array:
        return super().predict_missing(self._prepare_new_rows(table))[: len(table)]

    def sample_stratified(
        self, table: Array, n_draws: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        for completed in super().sample_stratified(self._prepare_new_rows(table), n_draws, rng):
            yield completed[: len(table)]

    @property
    def _clusters(self) -> ClusterSpec:
        assert self.spec.clusters is not None
        return self.spec.clusters

    @cached_property
    def _cluster_estimates(self) -> dict[int, Array]:
        """Each cluster's mean or modal draw, which is exact where all draws are equal."""
        return {
            j: mode(draws).mode
            if j < self._clusters.table_width and self.spec.columns[j].is_discrete
            else draws[0] + (draws - draws[0]).mean(axis=0)
            for j, draws in self.draws.cluster_values.items()
        }

    def _prepare_new_rows(self, table: Array) -> Array:
        # A complete row needs no latent values, and would be imputed if they were missing.
        return self._append_cluster_values(table, np.where(np.isnan(table).any(axis=0), np.nan, 0))

    def _append_cluster_values(self, table: Array, default: Array | float) -> Array:
        """Add the latent columns, with `default` in new clusters, and fill cluster-level ones."""
        if len(table) == len(self.spec.columns):
            return table
        indices, is_known = find_training_clusters(self._clusters, table[self._clusters.column])
        result = np.empty((len(self.spec.columns), *table.shape[1:]))
        result[: len(table)], result[len(table) :] = table, default
        for j, estimates in self._cluster_estimates.items():
            is_replaced = is_known & np.isnan(table[j]) if j < len(table) else is_known
            result[j] = np.where(is_replaced, estimates[indices], result[j])
        return result
