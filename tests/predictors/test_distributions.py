"""Cell distributions and transforms against scipy.stats and numerical integration."""

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid

from compatimpute.predictors import PointMassMixture, Transform
from compatimpute.predictors.transforms import AsinhTransform, LogitTransform, LogTransform
from tests.mcmc.cells import N, build_mixture

# Each transform, and the distribution of x when its latent value is normal(mean, sd).
TRANSFORMS = {
    "identity": (Transform(), stats.norm),
    "log": (LogTransform(), lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean))),
    "logit": (
        LogitTransform(low=2, high=7),
        lambda mean, sd: stats.johnsonsb(-mean / sd, 1 / sd, loc=2, scale=5),
    ),
    "asinh": (
        AsinhTransform(pivot=1, width=2),
        lambda mean, sd: stats.johnsonsu(-mean / sd, 1 / sd, loc=1, scale=2),
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_truncated_mixture_matches_numerical_integration(name):
    transform, create_component = TRANSFORMS[name]
    mixture = build_mixture([-0.5, 1], [0.4, 0.7], [0.6, 0.4], transform, low=-0.8, high=1.5)
    low, high = stats.norm.cdf([-0.8, 1.5])
    grid = np.linspace(*create_component(0, 1).ppf([low + 1e-9, high - 1e-9]), N)
    density = 0.6 * create_component(-0.5, 0.4).pdf(grid) + 0.4 * create_component(1, 0.7).pdf(grid)
    cdf = cumulative_trapezoid(density, grid, initial=0)
    density, cdf = density / cdf[-1], cdf / cdf[-1]

    log_density = mixture.compute_log_density(grid) - mixture.compute_log_normalizer()
    np.testing.assert_allclose(np.exp(log_density), density, rtol=1e-4)
    np.testing.assert_allclose(mixture.cdf(grid)[0], cdf, atol=1e-4)
    mean = np.trapezoid(grid * density, grid)
    np.testing.assert_allclose(mixture.predict_values(), mean, atol=1e-4)
    rng = np.random.default_rng(0)
    for draws in (mixture.sample(rng), mixture.compute_quantiles(rng.random((3, N)))):
        assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue > 1e-4


def test_point_mass_mixture_matches_its_definition():
    continuous, reference = build_mixture([0], [0.5], scale=LogTransform(), n=2), stats.lognorm(0.5)
    mixture, x = PointMassMixture(1.0, np.full(2, 0.3), continuous), np.array([1.0, 2.0])
    np.testing.assert_allclose(mixture.predict_values(), 0.3 + 0.7 * reference.mean(), rtol=1e-4)
    np.testing.assert_allclose(
        np.exp(mixture.compute_log_density(x)), [0.3, 0.7 * reference.pdf(2)]
    )
    above = 0.3 + 0.7 * reference.cdf(2)
    np.testing.assert_allclose(mixture.cdf(x), [[0.35, above], [0.65, above]])
