"""Detect cluster-level columns, and add random effects and cluster means to a specification."""

from dataclasses import replace
from functools import cached_property
from itertools import count, islice

import numpy as np
from scipy.special import bdtr

from compatimpute._typing import Array
from compatimpute.data import Column
from compatimpute.design import Design
from compatimpute.mixed import ClusterIndex, check_mixed_family
from compatimpute.predictors import ColumnSpec, Transform
from compatimpute.predictors.regressors import Feature, NumericEncoder
from compatimpute.selection.cluster_spec import ClusterSpec
from compatimpute.selection.columns import ColumnOptions, infer_column_spec
from compatimpute.selection.spec import ImputationSpec, ModelExtensions

SIGNIFICANCE_LEVEL = 1e-3  # of constancy within clusters, if the rows were independent
MIN_CLUSTERS_PER_TERM = 5  # with fewer, cluster means would leave the variance unidentified
MAX_COMPLETE_COLUMN_EFFECTS = 4  # the cost is quadratic in a nominal column's levels


class ClusteredTable:
    """A (columns, rows) table whose column at index `column` labels the clusters."""

    def __init__(self, table: Array, column: int) -> None:
        self.table, self.column = table, column
        self.index = ClusterIndex.from_labels(table[column])

    @cached_property
    def cluster_level_rows(self) -> dict[int, Array]:
        """For each cluster-level column, one observed row of each cluster that has any."""
        found = {j: self._find_cluster_level_rows(x) for j, x in enumerate(self.table)}
        return {j: rows for j, rows in found.items() if rows is not None and j != self.column}

    def infer_column_spec(
        self, column: Column, j: int, table: Array, options: ColumnOptions
    ) -> ColumnSpec:
        """Return column j's specification; a cluster-level column counts each cluster once."""
        if j == self.column:
            return _create_constant_spec()
        if j not in self.cluster_level_rows:
            return infer_column_spec(column, j, table, options)
        spec = infer_column_spec(column, j, table[:, self.cluster_level_rows[j]], options)
        return replace(spec, is_adaptive=False)  # model selection assumes independent rows

    def compute_feature_means(self, feature: Feature, j: int) -> Array:
        """Return each cluster's mean of a feature where column j is observed; 0 without any."""
        is_observed = ~np.isnan(self.table[j])
        sums = self.index.sum_by_cluster(np.where(is_observed, feature(self.table), 0.0))
        return sums / np.maximum(self.index.sum_by_cluster(is_observed), 1)

    def add_cluster_effects(
        self, spec: ImputationSpec, random_design: Design | None
    ) -> ImputationSpec:
        """Return `spec` with latent columns, and with the models that use them."""
        width = len(self.table)
        row_level = [
            j
            for j, column in enumerate(spec.columns)
            if not column.is_constant and j not in self.cluster_level_rows
        ]
        latent = count(width)
        means = {
            j: tuple((index, next(latent)) for index in self._select_mean_regressors(spec, j))
            for j in row_level
        }
        effects = {j: tuple(islice(latent, self._count_effects(spec, j))) for j in row_level}
        features = {
            k: Feature((NumericEncoder(k, Transform()),)) for k in range(width, next(latent))
        }
        outcome, outcome_columns = spec.outcome, range(0)
        if outcome and random_design:
            check_mixed_family(outcome.family)
            first = width + len(features)
            outcome_columns = range(first, first + len(random_design.names))
            design = outcome.design.append_random_terms(random_design, outcome_columns)
            outcome = replace(outcome, design=design)
        added = len(features) + len(outcome_columns)
        regressors = replace(spec.regressors, n_columns=width + added)
        regressors = regressors.add_features(features.values())
        indices = dict(zip(features, regressors.get_indices(features.values()), strict=True))
        mean_indices = {j: [indices[k] for _, k in pairs] for j, pairs in means.items()}
        clusters = ClusterSpec(
            self.column,
            self.table[self.column][self.index.first_rows],
            width,
            frozenset(self.cluster_level_rows),
            frozendict(means),
            frozendict({j: columns for j, columns in effects.items() if columns}),
            frozendict({j: np.array([indices[k] for k in effects[j]], int) for j in effects}),
            tuple(outcome_columns),
            random_design,
        )
        linear_indices = [self._select_regressors(spec, j, mean_indices) for j in range(width)]
        return replace(
            spec,
            columns=spec.columns + (_create_constant_spec(),) * added,
            own_indices=spec.own_indices + (np.empty(0, int),) * added,
            linear_indices=(*linear_indices, *(np.zeros(1, int),) * added),
            extensions=spec.extensions + (ModelExtensions(),) * added,
            regressors=regressors,
            outcome=outcome,
            clusters=clusters,
        )

    def _find_cluster_level_rows(self, x: Array) -> Array | None:
        rows = self.index.order[~np.isnan(x[self.index.order])]
        is_repeat = np.diff(self.index.codes[rows], prepend=-1) == 0
        if np.diff(x[rows])[is_repeat[1:]].any():
            return None
        if not is_repeat.any():  # recorded at most once in each cluster, as at a first visit
            chances = bdtr(1, self.index.sizes, len(rows) / len(x))
            return rows if chances.prod() < SIGNIFICANCE_LEVEL else None
        # A rare value can be constant in a few small clusters by chance.
        counts = np.unique(x[rows[~is_repeat]], return_counts=True)[1]
        log_chance = is_repeat.sum() * np.log(np.square(counts / counts.sum()).sum())
        return rows[~is_repeat] if log_chance < np.log(SIGNIFICANCE_LEVEL) else None

    def _select_mean_regressors(self, spec: ImputationSpec, j: int) -> list[int]:
        """Return the indices of column j's regressors whose means vary between clusters."""
        indices = [] if j in spec.passive_columns else spec.own_indices[j].tolist()
        features = spec.regressors.features
        return [i for i in indices if np.ptp(self.compute_feature_means(features[i - 1], j)) > 1e-8]

    def _count_effects(self, spec: ImputationSpec, j: int) -> int:
        column = spec.columns[j]
        if column.kind != "nominal":
            return 1 if column.point_mass is None else 2
        effect_count = int(column.n_values) - 1
        is_affordable = effect_count <= MAX_COMPLETE_COLUMN_EFFECTS or np.isnan(self.table[j]).any()
        return effect_count if is_affordable else 0

    def _select_regressors(
        self, spec: ImputationSpec, j: int, mean_indices: dict[int, list[int]]
    ) -> Array:
        """Return column j's linear regressors, with the other columns' cluster means."""
        indices = spec.linear_indices[j]
        uses_column = spec.regressors.dependencies[indices]
        means = [i for k, own in mean_indices.items() if uses_column[:, k].any() for i in own]
        cluster_level = indices[~uses_column[:, list(mean_indices)].any(axis=1)]
        if j in self.cluster_level_rows:
            return np.array([*cluster_level, *means], int)
        observed_cluster_count = np.count_nonzero(
            self.index.sum_by_cluster(~np.isnan(self.table[j]))
        )
        if observed_cluster_count < MIN_CLUSTERS_PER_TERM * (len(cluster_level) + len(means)):
            return indices
        return np.array([*indices, *means], int)


def _create_constant_spec() -> ColumnSpec:
    """Return the specification of a column that has no model, and no regressors of its own."""
    return infer_column_spec(Column(None), 0, np.zeros((1, 1)), ColumnOptions())
