"""Kernels for cluster-level columns, for columns missing in whole clusters, and for means."""

from dataclasses import dataclass

import numpy as np

from compatimpute._typing import Array
from compatimpute.estimation import compute_cross_products
from compatimpute.mcmc.clustered.block import ClusterBlock
from compatimpute.mcmc.clustered.layout import ClusterLayout
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.samplers import sample_cells
from compatimpute.mcmc.state import State
from compatimpute.predictors import (
    CompletedData,
    DiscreteDistribution,
    Distribution,
    NormalMixture,
    RowSubset,
)


class ClusterParameterKernel:
    """Draw the parameters of a cluster-level column's model, from one row of each cluster."""

    def __init__(self, state: State, clusters: ClusterLayout, j: int) -> None:
        self.j, self.rows = j, clusters.first_rows
        self.sampler = state.spec.models[j].create_sampler(self._read_data(state))

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        draws.columns[self.j] = self.sampler(self._read_data(state), rng)

    def _read_data(self, state: State) -> CompletedData:
        matrix = state.matrix.take(self.rows, axis=-1)
        shape = matrix.shape[1:]
        values = [np.broadcast_to(x.take(self.rows, axis=1), shape) for x in state.values]
        moments = compute_cross_products(matrix)
        return CompletedData(values, matrix, moments, len(self.rows), len(moments))


class ClusterColumnKernel:
    """Draw a cluster-level column once for each cluster without a value, given all its rows.

    One step conditions on the outcome's effects, and suits a strong predictor. The other proposes
    them too, and suits a weak one.
    """

    def __init__(self, block: ClusterBlock) -> None:
        self.block = block

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        block, j = self.block, self.block.j
        rows = block.clusters.first_rows[block.cluster_indices]
        prior = state.spec.models[j].get_distribution(
            draws.columns[j], RowSubset(state.matrix[..., rows], np.arange(len(rows)))
        )
        current, factors = state.values[j][:, rows], block.build_likelihood_factors(state, draws)
        drawn = sample_cells(prior, factors, current.ravel(), rng).reshape(current.shape)
        drawn = block.index.expand_to_rows(drawn)
        block.write_accepted(state, drawn, block.find_defined_clusters(state, drawn))
        if factors:
            proposal = block.index.expand_to_rows(prior.sample(rng).reshape(current.shape))
            block.run_joint_step(state, draws, proposal, rng)


class UnobservedClusterKernel:
    """Move a row-level column with its random intercepts, in clusters where it is never observed.

    The intercepts and the imputed values determine each other, so separate updates barely move
    them. This step changes the intercepts, and keeps each row's error or quantile.
    """

    def __init__(self, block: ClusterBlock) -> None:
        self.block = block

    @np.errstate(all="ignore")  # a proposal that overflows is rejected
    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        block, j, clusters = self.block, self.block.j, self.block.clusters
        columns, model = clusters.spec.effect_columns[j], state.spec.models[j]
        effects = clusters.read_columns(state, columns)
        current = effects[..., block.cluster_indices]
        noise = rng.standard_normal(current.shape).swapaxes(0, 1)
        noise = (np.linalg.cholesky(draws.covariances[j]) @ noise).swapaxes(0, 1)
        angle = rng.uniform(0, np.pi / 2, current.shape[1:])
        proposed = np.cos(angle) * current + np.sin(angle) * noise
        rows = RowSubset(state.matrix[..., block.rows], np.arange(len(block.rows)))
        old = model.get_distribution(draws.columns[j], rows)
        rows.matrix[clusters.spec.effect_regressors[j]] = block.index.expand_to_rows(proposed)
        new, x = model.get_distribution(draws.columns[j], rows), state.values[j][:, block.rows]
        proposal = _transport_values(x.ravel(), old, new, rng).reshape(x.shape)
        accepted = block.run_joint_step(state, draws, proposal, rng)
        effects[..., block.cluster_indices] = np.where(accepted, proposed, current)
        clusters.write_columns(state, columns, effects)


def _transport_values(
    x: Array, old: Distribution, new: Distribution, rng: np.random.Generator
) -> Array:
    """Map draws from `old` to draws from `new`; NaN where they leave the support."""
    if isinstance(old, NormalMixture) and isinstance(new, NormalMixture):
        latent = old.transform.to_latent(x) + new.mean[0] - old.mean[0]
        return np.where(new.is_outside(latent), np.nan, new.transform.from_latent(latent))
    assert isinstance(old, DiscreteDistribution)  # two-part models have no such kernel
    below, up_to = old.cdf(x)
    return new.compute_quantiles((below + (up_to - below) * rng.random(len(x)))[None])


@dataclass(frozen=True)
class ClusterMeanKernel:
    """Recompute the cluster means of column j's regressors."""

    clusters: ClusterLayout
    j: int

    def __call__(self, state: State, *_: object) -> None:
        index = self.clusters.index
        for regressor, column in self.clusters.spec.mean_columns.get(self.j, ()):
            means = index.sum_by_cluster(state.matrix[regressor]) / index.sizes
            self.clusters.write_columns(state, [column], means[None])
