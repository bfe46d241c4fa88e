"""The sweep for clustered rows, and the models of their complete columns."""

from functools import partial

import numpy as np

from compatimpute.mcmc.clustered.block import ClusterBlock
from compatimpute.mcmc.clustered.columns import (
    ClusterColumnKernel,
    ClusterMeanKernel,
    ClusterParameterKernel,
    UnobservedClusterKernel,
)
from compatimpute.mcmc.clustered.layout import ClusterLayout
from compatimpute.mcmc.clustered.outcome_effects import MixedOutcomeKernel
from compatimpute.mcmc.clustered.predictor_effects import PredictorEffectKernel
from compatimpute.mcmc.draws import ParameterDraws, concatenate_draws
from compatimpute.mcmc.kernels.constraint_kernels import ConstraintKernels
from compatimpute.mcmc.kernels.parameters import OutcomeParameterKernel, PredictorParameterKernel
from compatimpute.mcmc.state import State
from compatimpute.selection import ClusterSpec
lazy from compatimpute.mcmc.sweep import Kernel

COMPLETE_COLUMN_SWEEPS = 8  # half of them are discarded


def build_clustered_sweep(
    state: State, spec: ClusterSpec, start: ParameterDraws, update_parameters: bool
) -> list[Kernel]:
    """Make `state` consistent within clusters, and return its kernels.

    The kernels for collinear pairs and level sets are omitted: they only speed up mixing, and
    their proposals ignore the clusters.
    """
    clusters = ClusterLayout(state, spec, is_training=update_parameters)
    _initialize_cluster_values(state, clusters, start)
    active, passive = state.spec.split_active_passive(state.layout.missing_rows)
    constrained = ConstraintKernels(state)
    kernels: list[Kernel] = []
    if state.outcome is not None and spec.random_design is not None:
        kernels.append(MixedOutcomeKernel(state, clusters, state.outcome.family))
    elif state.outcome is not None and update_parameters:
        kernels.append(OutcomeParameterKernel(state, state.outcome.family))
    for j in [*active, *passive]:
        kernels += _build_parameter_kernels(state, clusters, start, j)
        kernels += _build_cell_kernels(state, clusters, constrained, j)
    for j in constrained.find_complete_skipped_columns():
        kernels += _build_parameter_kernels(state, clusters, start, j)
    kernels += constrained.build_joint_kernels()
    if update_parameters:
        varying = [*spec.outcome_columns, *_list_cluster_columns(spec, [*active, *passive])]
        kernels.append(partial(_record_cluster_values, clusters, varying))
    return kernels


def fit_complete_columns(
    state: State, spec: ClusterSpec, draws: ParameterDraws, rng: np.random.Generator
) -> None:
    """Add to `draws` the complete columns' models and cluster values, which new rows need."""
    clusters = ClusterLayout(state, spec, is_training=True)
    complete = [j for j in range(spec.table_width) if j not in state.layout.missing_rows]
    history = [ParameterDraws()]
    kernels = [
        k for j in complete for k in _build_parameter_kernels(state, clusters, history[0], j)
    ]
    kernels.append(partial(_record_cluster_values, clusters, _list_cluster_columns(spec, complete)))
    for _ in range(COMPLETE_COLUMN_SWEEPS):
        history.append(history[-1].copy())
        for kernel in kernels:
            kernel(state, history[-1], rng)
    added = concatenate_draws(history[-COMPLETE_COLUMN_SWEEPS // 2 :])
    draws.columns |= added.columns
    draws.covariances |= added.covariances
    draws.cluster_values |= added.cluster_values


def _build_parameter_kernels(
    state: State, clusters: ClusterLayout, start: ParameterDraws, j: int
) -> list[Kernel]:
    if j in clusters.spec.effect_columns:
        return [PredictorEffectKernel(state, clusters, start, j)]
    if not clusters.is_training:
        return []
    if j in clusters.spec.cluster_level_columns:
        return [ClusterParameterKernel(state, clusters, j)]
    return [PredictorParameterKernel(state, start, j)]


def _build_cell_kernels(
    state: State, clusters: ClusterLayout, constrained: ConstraintKernels, j: int
) -> list[Kernel]:
    block, spec = ClusterBlock(state, clusters, j), clusters.spec
    if j in state.spec.constraints.domains:
        return [*constrained.build_column_kernels(j), ClusterMeanKernel(clusters, j)]
    if j in spec.cluster_level_columns:
        return [ClusterColumnKernel(block)] if len(block.rows) else []
    kernels = constrained.build_column_kernels(j)
    if len(block.rows) and j in spec.effect_columns and state.spec.columns[j].point_mass is None:
        kernels.append(UnobservedClusterKernel(block))
    return [*kernels, ClusterMeanKernel(clusters, j)]


def _initialize_cluster_values(
    state: State, clusters: ClusterLayout, start: ParameterDraws
) -> None:
    """Restore the fixed clusters' latent values, and give each cluster-level column one value."""
    spec, index = clusters.spec, clusters.index
    for j in [*state.layout.missing_rows, *range(spec.table_width, len(state.values))]:
        if j < spec.table_width and j not in spec.cluster_level_columns:
            continue
        (values,) = clusters.read_columns(state, [j])
        if clusters.is_fixed.any():
            stored = start.cluster_values[j][:, clusters.training_indices]
            values = np.where(clusters.is_fixed, stored, values)
        if j < spec.table_width:
            rows = clusters.find_observed_rows(state, j)
            values = np.where(rows >= 0, state.values[j][:, rows], values)
        state.write_column(j, index.expand_to_rows(values))
    for j in state.layout.missing_rows:
        ClusterMeanKernel(clusters, j)(state)


def _list_cluster_columns(spec: ClusterSpec, columns: list[int]) -> list[int]:
    """Return the cluster-level ones among `columns`, and the latent columns of the others."""
    listed = [j for j in columns if j in spec.cluster_level_columns]
    listed += [k for j in columns for _, k in spec.mean_columns.get(j, ())]
    return listed + [k for j in columns for k in spec.effect_columns.get(j, ())]


def _record_cluster_values(
    clusters: ClusterLayout, columns: list[int], state: State, draws: ParameterDraws, _: object
) -> None:
    draws.cluster_values |= {j: state.values[j][:, clusters.first_rows] for j in columns}
