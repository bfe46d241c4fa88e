"""Distributions of many cells at once; the last axis of every array indexes cells."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from compatimpute._typing import Array
from compatimpute.estimation import compute_logsumexp, sample_categorical
from compatimpute.predictors.normal import (
    compute_log_mass,
    compute_truncated_mean,
    compute_truncated_quantile,
)
from compatimpute.predictors.transforms import Transform

NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(24)


def normalize_log_weights(log_weight: Array) -> Array:
    weight = np.exp(log_weight - log_weight.max(axis=0))
    weight /= weight.sum(axis=0)
    return weight


@dataclass(frozen=True)
class DiscreteDistribution:
    """A distribution over a finite set of values."""

    values: Array
    log_weight: Array
    is_factor: bool = False

    def sample(self, rng: np.random.Generator) -> Array:
        return self.compute_quantiles(rng.random((1, self.log_weight.shape[1])))

    def compute_quantiles(self, uniforms: Array) -> Array:
        """Turn (3, cells or 1) uniform numbers into draws."""
        return self.values[sample_categorical(self.log_weight, uniforms[0])]

    def predict_values(self) -> Array:
        """Return the mean, or the mode of categories."""
        if self.is_factor:
            return self.values[self.log_weight.argmax(axis=0)]
        return (self.values[:, None] * normalize_log_weights(self.log_weight)).sum(axis=0)

    def compute_log_density(self, x: Array) -> Array:
        return np.log(
            (normalize_log_weights(self.log_weight) * (self.values[:, None] == x)).sum(axis=0)
        )

    def cdf(self, x: Array) -> tuple[Array, Array]:
        """Return the probabilities of values below x, and of values up to x."""
        weight, values = normalize_log_weights(self.log_weight), self.values[:, None]
        return (weight * (values < x)).sum(axis=0), (weight * (values <= x)).sum(axis=0)


@dataclass(frozen=True)
class NormalMixture:
    """A mixture of normals on a transform's latent scale, truncated there to [low, high]."""

    transform: Transform
    low: float
    high: float
    mean: Array
    sd: Array
    log_weight: Array

    def take(self, cells: Array) -> Self:
        mean, sd, weight = (a.take(cells, axis=1) for a in (self.mean, self.sd, self.log_weight))
        return replace(self, mean=mean, sd=sd, log_weight=weight)

    def select_components(self, labels: Array) -> Self:
        """Return each cell's component, given its index in `labels`."""
        flat = labels * len(labels) + np.arange(len(labels))
        mean, sd = self.mean.take(flat)[None], self.sd.take(flat)[None]
        return replace(self, mean=mean, sd=sd, log_weight=np.zeros_like(mean))

    def is_outside(self, u: Array) -> Array:
        return (u < self.low) | (u > self.high)

    def compute_log_joint(self, u: Array) -> Array:
        """Return the log-density of each component and u together, up to a constant."""
        return self.log_weight - np.log(self.sd) - 0.5 * np.square((u - self.mean) / self.sd)

    def sample(self, rng: np.random.Generator) -> Array:
        return self.transform.from_latent(self.sample_latent(rng))

    def sample_latent(self, rng: np.random.Generator) -> Array:
        n_components, n_cells = self.mean.shape
        normal = self
        if n_components > 1:
            normal = self.select_components(
                sample_categorical(self.log_weight, rng.random((n_cells,)))
            )
        u = normal.mean[0] + normal.sd[0] * rng.standard_normal(n_cells)
        # Replacing out-of-range draws with truncated ones gives exactly the truncated distribution.
        rejected = np.flatnonzero(self.is_outside(u))
        if len(rejected):
            u[rejected] = self.take(rejected)._compute_latent_quantiles(
                rng.random((2, len(rejected)))
            )
        return u

    def compute_quantiles(self, uniforms: Array) -> Array:
        return self.transform.from_latent(self._compute_latent_quantiles(uniforms))

    def predict_values(self) -> Array:
        low, high = self._standardize_limits()
        if self.transform.name == "identity":
            means = self.transform.from_latent(
                self.mean + self.sd * compute_truncated_mean(low, high)
            )
        else:
            means = self._integrate_means(low, high)
        return means[0] if len(means) == 1 else (means * self._compute_weights()).sum(axis=0)

    def compute_log_density(self, x: Array) -> Array:
        """Return the log-density of x, up to each cell's `compute_log_normalizer`."""
        u = self.transform.to_latent(x)
        density = compute_logsumexp(
            self.compute_log_joint(u)
        ) + self.transform.compute_log_jacobian(x)
        # At an end of the transform's domain, the density's two terms are infinite.
        return np.where(self.is_outside(u) | np.isinf(u), -np.inf, density)

    def compute_log_normalizer(self) -> Array:
        constant = np.log(self.transform.sd * np.sqrt(2 * np.pi))
        return compute_logsumexp(self._compute_log_weights()) + constant

    def cdf(self, x: Array) -> tuple[Array, Array]:
        low, high = self._standardize_limits()
        with np.errstate(divide="ignore"):
            u = self.transform.to_latent(np.clip(x, *self.transform.domain))
        standard = np.clip((u - self.mean) / self.sd, np.maximum(low, -1e8), high)
        within = ndtr(standard)
        if np.isfinite([self.low, self.high]).any():
            within = np.exp(compute_log_mass(low, standard) - compute_log_mass(low, high))
        probability = (within * self._compute_weights()).sum(axis=0)
        return probability, probability

    def _standardize_limits(self) -> tuple[Array, Array]:
        return (self.low - self.mean) / self.sd, (self.high - self.mean) / self.sd

    def _compute_log_weights(self) -> Array:
        return self.log_weight + compute_log_mass(*self._standardize_limits())

    def _compute_weights(self) -> Array:
        return normalize_log_weights(self._compute_log_weights())

    def _compute_latent_quantiles(self, uniforms: Array) -> Array:
        normal = self
        if len(self.mean) > 1:
            normal = self.select_components(
                sample_categorical(self._compute_log_weights(), uniforms[1])
            )
        u = normal.mean + normal.sd * compute_truncated_quantile(
            uniforms[0], *normal._standardize_limits()
        )
        return np.clip(u[0], self.low, self.high)  # rounding error only

    def _integrate_means(self, low: Array, high: Array) -> Array:
        """Integrate over the part of each component that contributes to its mean."""
        peak = np.clip(0, low, high)
        half_width = np.hypot(peak, 6) + self.sd * self.transform.sd
        start, end = np.maximum(low, -half_width), np.minimum(high, half_width)
        total = mass = np.zeros_like(start)
        for node, node_weight in zip((NODES + 1) / 2, NODE_WEIGHTS, strict=True):
            standard = start + node * (end - start)
            weight = node_weight * np.exp((peak**2 - standard**2) / 2)
            total = total + weight * self.transform.from_latent(self.mean + self.sd * standard)
            mass = mass + weight
        return total / mass


@dataclass(frozen=True)
class PointMassMixture:
    """A point mass at one value, and a normal mixture elsewhere."""

    point_mass: float
    probability: Array
    continuous: NormalMixture

    def take(self, cells: Array) -> Self:
        continuous = self.continuous.take(cells)
        return replace(self, probability=self.probability[cells], continuous=continuous)

    def sample(self, rng: np.random.Generator) -> Array:
        at_point_mass = rng.random(len(self.probability)) < self.probability
        return np.where(at_point_mass, self.point_mass, self.continuous.sample(rng))

    def compute_quantiles(self, uniforms: Array) -> Array:
        return np.where(
            uniforms[2] < self.probability,
            self.point_mass,
            self.continuous.compute_quantiles(uniforms),
        )

    def predict_values(self) -> Array:
        return (
            self.probability * self.point_mass
            + (1 - self.probability) * self.continuous.predict_values()
        )

    def compute_log_density(self, x: Array) -> Array:
        continuous = (
            np.log1p(-self.probability)
            + self.continuous.compute_log_density(x)
            - self.continuous.compute_log_normalizer()
        )
        return np.where(x == self.point_mass, np.log(self.probability), continuous)

    def cdf(self, x: Array) -> tuple[Array, Array]:
        continuous = (1 - self.probability) * self.continuous.cdf(x)[0]
        below, up_to = x > self.point_mass, x >= self.point_mass
        return continuous + self.probability * below, continuous + self.probability * up_to


type Distribution = DiscreteDistribution | NormalMixture | PointMassMixture


def sample_repeatedly(
    distribution: Distribution, cells: Array, count: int, rng: np.random.Generator
) -> Array:
    """Return (count, cells) independent draws."""
    if not isinstance(distribution, DiscreteDistribution):
        return distribution.take(np.tile(cells, count)).sample(rng).reshape(count, -1)
    # One search in all cells' stacked distribution functions, each offset by its cell's index.
    cumulative = normalize_log_weights(distribution.log_weight[:, cells]).T.cumsum()
    offsets, n_values = np.arange(len(cells)), len(distribution.values)
    found = cumulative.searchsorted(offsets[:, None] + rng.random((len(cells), count))).T
    return distribution.values[np.clip(found - offsets * n_values, 0, n_values - 1)]
