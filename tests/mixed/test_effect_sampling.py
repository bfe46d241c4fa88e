"""The samplers of random effects and covariances, against numerical integration."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import log_expit, softmax

from compatimpute.data import Response
from compatimpute.families import get_family_class
from compatimpute.mixed import ClusterIndex
from compatimpute.mixed.covariance_sampling import SD_PRIOR_DF, SD_PRIOR_SCALE, sample_covariance
from compatimpute.mixed.effect_sampling import EffectConditional, OffsetLikelihood

CHAIN_COUNT = 3000


def assert_moments_match(draws, values, weights):
    """Compare the mean and the variance of independent draws with those of a weighted grid."""
    mean = np.sum(weights * values)
    for statistic in (lambda x: x, lambda x: (x - mean) ** 2):
        expected = np.sum(weights * statistic(values))
        assert abs(statistic(draws).mean() - expected) < 4.5 * stats.sem(statistic(draws))


def build_conditional(family_name, y, eta, random_design, index, covariance, start):
    family = get_family_class(family_name).for_outcome(2)
    terms = family.compute_row_statistics(Response(y[None]), np.ones((1, 1)))
    likelihood = OffsetLikelihood(family, eta[None], terms, np.ones((1, 1, 1)))
    return EffectConditional(likelihood, random_design[:, None], index, covariance[None], start)


def compute_log_likelihood(family_name, y, eta):
    return log_expit((2 * y - 1) * eta) if family_name == "binomial" else -0.5 * (y - eta) ** 2


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 5), max_size=20))
def test_cluster_sums_equal_bincount(codes):
    codes = np.array(codes, dtype=int)
    values = np.arange(2.0 * len(codes)).reshape(2, len(codes))
    expected = [np.bincount(codes, row, minlength=6) for row in values]
    np.testing.assert_array_equal(ClusterIndex(codes, 6).sum_by_cluster(values), expected)


@pytest.mark.parametrize("family_name", ["gaussian", "binomial"])
def test_correlated_effects_follow_their_conditional(family_name):
    rng = np.random.default_rng(0)
    y, random_design = np.array([1.0, 1, 1, 0]), np.array([np.ones(4), [-1, 0.5, 2, -1.5]])
    covariance, index = np.array([[4.0, 1], [1, 2]]), ClusterIndex(np.zeros(4, int), 2)
    effects, eta = np.zeros((2, CHAIN_COUNT, 2)), np.full((CHAIN_COUNT, 4), 0.3)
    conditional = build_conditional(family_name, y, eta, random_design, index, covariance, effects)
    for _ in range(12):
        effects = conditional.sample_effects(effects, rng)

    grid = np.stack(np.meshgrid(*[np.linspace(-10, 10, 151)] * 2), axis=-1)
    log_prior = stats.multivariate_normal(cov=covariance).logpdf(grid)
    log_likelihood = compute_log_likelihood(family_name, y, 0.3 + grid @ random_design).sum(-1)
    for cluster, log_density in enumerate([log_prior + log_likelihood, log_prior]):
        for weights in ([1, 0], [0, 1], [1, 1]):
            draws = np.array(weights) @ effects[..., cluster]
            assert_moments_match(draws, grid @ weights, softmax(log_density))


@pytest.mark.parametrize("family_name", ["gaussian", "binomial"])
def test_shift_samples_the_marginal_posterior_of_a_fixed_effect(family_name):
    rng, chain_count = np.random.default_rng(1), 600
    index = ClusterIndex(np.arange(5).repeat(6), 5)
    x = rng.standard_normal(5).repeat(6) + 0.5 * rng.standard_normal(30)
    y = (0.5 * x + rng.logistic(size=30) > 0).astype(float)
    slope, effects = np.zeros((chain_count, 1)), np.zeros((1, chain_count, 5))
    design = np.broadcast_to(x, (1, chain_count, 30))
    for _ in range(15):
        conditional = build_conditional(
            family_name, y, slope * x, np.ones((1, 30)), index, np.eye(1), effects
        )
        effects = conditional.sample_effects(effects, rng)
        shift, effects = conditional.sample_shift(effects, design, 1.0, rng)
        slope = slope + shift

    slopes, nodes = np.linspace(-5, 6, 200), np.linspace(-8, 8, 121)
    rows = compute_log_likelihood(family_name, y, slopes[:, None, None] * x + nodes[:, None])
    integrals = stats.norm.pdf(nodes) @ np.exp(index.sum_by_cluster(rows))
    assert_moments_match(slope[:, 0], slopes, softmax(np.log(integrals + 1e-300).sum(axis=1)))


def test_covariance_follows_its_posterior_under_the_stated_prior():
    rng = np.random.default_rng(2)
    effects = rng.multivariate_normal([0, 0], [[0.5, 0.1], [0.1, 0.05]], 9).T
    covariance = np.tile(np.eye(2), (CHAIN_COUNT, 1, 1))
    for _ in range(30):
        by_chain = np.broadcast_to(effects[:, None], (2, CHAIN_COUNT, 9))
        covariance = sample_covariance(by_chain, covariance, 1.0, rng)

    axes = np.linspace(0.05, 3.5, 90), np.linspace(0.02, 1.5, 90), np.linspace(-0.99, 0.99, 60)
    first, second, correlation = np.meshgrid(*axes)
    scatter, complement = effects @ effects.T, 1 - correlation**2
    squares = scatter[0, 0] / first**2 + scatter[1, 1] / second**2
    squares -= 2 * correlation * scatter[0, 1] / (first * second)
    log_density = -9 * np.log(first * second * np.sqrt(complement)) - squares / (2 * complement)
    log_density += stats.t(SD_PRIOR_DF, scale=SD_PRIOR_SCALE).logpdf([first, second]).sum(axis=0)
    sd, weights = np.sqrt(covariance[:, [0, 1], [0, 1]]), softmax(log_density)
    assert_moments_match(sd[:, 0], first, weights)
    assert_moments_match(sd[:, 1], second, weights)
    assert_moments_match(covariance[:, 0, 1] / sd.prod(axis=1), correlation, weights)
