"""One cell's distributions and likelihood, tabulated on a grid for plotting."""

from dataclasses import dataclass, field

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.special import logsumexp

from compatimpute._typing import Array
from compatimpute.mcmc.likelihood import CellLikelihood
from compatimpute.predictors import (
    DiscreteDistribution,
    Distribution,
    NormalMixture,
    PointMassMixture,
    normalize_log_weights,
)

GRID_POINTS = 4001
GRID_RADIUS_IN_SD = 10


@dataclass(frozen=True)
class Curve:
    """A density on the grid `x`, and probabilities `mass` at the points `atoms`."""

    x: Array = field(default_factory=lambda: np.empty(0))
    density: Array = field(default_factory=lambda: np.empty(0))
    atoms: Array = field(default_factory=lambda: np.empty(0))
    mass: Array = field(default_factory=lambda: np.empty(0))

    def renormalise(self) -> Curve:
        total = np.trapezoid(self.density, self.x) + self.mass.sum()
        return Curve(self.x, self.density / total, self.atoms, self.mass / total)

    def multiply(self, other: Curve) -> Curve:
        """Return the normalised product with a curve on the same points."""
        product = Curve(self.x, self.density * other.density, self.atoms, self.mass * other.mass)
        return product.renormalise()

    def get_bulk(self, tail: float = 0.003) -> Array:
        """Return points whose range covers nearly all of the probability."""
        points = self.atoms[self.mass > tail]
        if not self.density.any():
            return points
        cdf = cumulative_trapezoid(self.density, self.x, initial=0)
        return np.append(points, np.interp([tail, 1 - 3 * tail], cdf / cdf[-1], self.x))


def tabulate_distribution(distribution: Distribution) -> Curve:
    """Tabulate the distribution of one cell."""
    if isinstance(distribution, DiscreteDistribution):
        return Curve(
            atoms=distribution.values, mass=normalize_log_weights(distribution.log_weight)[:, 0]
        )
    if isinstance(distribution, PointMassMixture):
        curve, mass = _tabulate_mixture(distribution.continuous), distribution.probability
        return Curve(curve.x, curve.density * (1 - mass), np.array([distribution.point_mass]), mass)
    return _tabulate_mixture(distribution)


def tabulate_likelihood(likelihood: CellLikelihood, reference: Curve) -> Curve:
    """Tabulate one cell's likelihood at another curve's points, with a peak of one."""
    points = np.append(reference.x, reference.atoms)
    with np.errstate(all="ignore"):  # far in a tail, the likelihood may overflow to zero
        log_value = likelihood.take(np.zeros(len(points), dtype=int))(points)
    value = np.exp(log_value - log_value.max())
    return Curve(reference.x, value[: len(reference.x)], reference.atoms, value[len(reference.x) :])


def _tabulate_mixture(mixture: NormalMixture) -> Curve:
    radius = GRID_RADIUS_IN_SD * mixture.sd
    limits = [(mixture.mean - radius).min(), (mixture.mean + radius).max()]
    low, high = np.clip(limits, mixture.low, mixture.high)
    if low == high:  # all the mass lies just inside a bound, and the mean far outside it
        low, high = np.clip([low - radius.max(), high + radius.max()], mixture.low, mixture.high)
    u = np.linspace(low, high, GRID_POINTS)
    x = mixture.transform.from_latent(u)
    is_inside = (x > mixture.transform.domain[0]) & (x < mixture.transform.domain[1])
    u, x = u[is_inside], x[is_inside]
    log_density = logsumexp(
        mixture.compute_log_joint(u), axis=0
    ) + mixture.transform.compute_log_jacobian(x)
    return Curve(x, np.exp(log_density - log_density.max())).renormalise()
