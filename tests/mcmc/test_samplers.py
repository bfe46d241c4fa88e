"""Every sampler against numerical integration of a density written out here."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from compatimpute.families import MixtureErrors
from compatimpute.families.mixture_errors import ErrorMixture
from compatimpute.mcmc.samplers import condition_on_values, sample_cells
from compatimpute.mcmc.samplers.conjugate import condition_on_normal
from compatimpute.predictors import (
    DiscreteDistribution,
    PointMassMixture,
)
from compatimpute.predictors.transforms import LogTransform
from tests.mcmc.cells import N, build_likelihood, build_mixture, compute_ks_distance


def run_steps(prior, likelihood, n_steps):
    rng, x = np.random.default_rng(1), np.full(N, 1.0)
    for _ in range(n_steps):
        x = sample_cells(prior, [likelihood], x, rng)
    return x


def compute_product_eta(x, z):
    return 0.5 * x + 0.3 * z + 0.4 * x * z


def compute_steep_eta(x, z):
    return 20 * x


def create_ordinal_log_likelihood(link, low, high):
    distribution = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}[link]
    return lambda eta: np.log(distribution.cdf(high - eta) - distribution.cdf(low - eta) + 1e-300)


def create_normal_log_likelihood(y, sd):
    return lambda eta: stats.norm.logpdf(y, eta, sd)


# formula, eta, likelihood arguments, the same log-likelihood written out, steps that it needs
OUTCOMES = {
    "gaussian": (
        "x*z",
        compute_product_eta,
        dict(family="gaussian", y=3, extra=[1]),
        create_normal_log_likelihood(3, 1),
    ),
    "gaussian, sharp": (
        "x*z",
        compute_product_eta,
        dict(family="gaussian", y=3, extra=[0.01]),
        create_normal_log_likelihood(3, 0.1),
    ),
    **{
        link: (
            "x*z",
            compute_product_eta,
            dict(family="ordinal", y=1, extra=[-0.5, 0.8], link=link),
            create_ordinal_log_likelihood(link, -0.5, 0.8),
        )
        for link in ("logit", "probit", "cloglog")
    },
    "ordinal, sharp": (
        "x",
        compute_steep_eta,
        dict(family="ordinal", y=1, extra=[20, 22]),
        create_ordinal_log_likelihood("logit", 20, 22),
    ),
    "logistic": (
        "x*z",
        compute_product_eta,
        dict(family="binomial", y=0, n_levels=2),
        lambda e: np.log(expit(-e) + 1e-300),
    ),
    "poisson": (
        "x*z",
        compute_product_eta,
        dict(family="poisson", y=30),
        lambda e: 30 * e - np.exp(e),
    ),
    "square": (
        "x + I(x**2)",
        lambda x, z: (x - 1) ** 2,
        dict(family="gaussian", y=0.7, extra=[0.04]),
        create_normal_log_likelihood(0.7, 0.2),
    ),
    "log": (
        "log(x)*z",
        lambda x, z: np.log(x) * z,
        dict(family="gaussian", y=1, extra=[0.25]),
        create_normal_log_likelihood(1, 0.5),
    ),
}
TWO_MODES = dict(means=[0, 2], sds=[0.4, 0.6], weights=[0.7, 0.3])
PRIORS = {
    "normal": (dict(means=[0.5], sds=[1]), stats.norm(0.5, 1).pdf),
    "truncated": (
        dict(means=[0.5], sds=[1], low=0.2, high=1.5),
        lambda x: stats.norm.pdf(x, 0.5) * (x > 0.2) * (x < 1.5),
    ),
    "lognormal": (dict(means=[0], sds=[0.6], scale=LogTransform()), stats.lognorm(0.6).pdf),
    "truncated mixture": (
        TWO_MODES | dict(low=0),
        lambda x: (0.7 * stats.norm.pdf(x, 0, 0.4) + 0.3 * stats.norm.pdf(x, 2, 0.6)) * (x > 0),
    ),
}


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_draws_match_numerical_integration(outcome, prior):
    formula, eta, arguments, log_likelihood = OUTCOMES[outcome]
    grid = np.linspace(1e-6 if outcome == "log" else -6, 15, 40001)
    with np.errstate(divide="ignore", over="ignore"):
        log_density = np.log(PRIORS[prior][1](grid)) + log_likelihood(eta(grid, 2.0))
    draws = run_steps(
        build_mixture(**PRIORS[prior][0]), build_likelihood(formula, eta, **arguments), 40
    )
    assert compute_ks_distance(draws, grid, log_density) < 2


@pytest.mark.parametrize(
    ("arguments", "log_likelihood"),
    [
        (dict(family="gaussian", y=200, extra=[400]), create_normal_log_likelihood(200, 20)),
        (dict(family="ordinal", y=2, extra=[0, 160]), lambda e: -np.logaddexp(0, 160 - e)),
        (dict(family="poisson", y=5000), lambda e: 5000 * e - np.exp(e)),
        (dict(family="poisson", y=0), lambda e: -np.exp(e)),
    ],
)
@pytest.mark.parametrize("mean", [-3, 4])
def test_exact_samplers_need_one_step_even_far_in_the_tail(arguments, log_likelihood, mean):
    grid = np.linspace(-10, 15, 1_000_001)
    draws = run_steps(
        build_mixture([mean], [1]), build_likelihood("x", compute_steep_eta, **arguments), 1
    )
    assert (
        compute_ks_distance(draws, grid, stats.norm.logpdf(grid, mean) + log_likelihood(20 * grid))
        < 2
    )


def test_truncation_forty_deviations_out():
    draws = build_mixture([0], [1], low=40).sample(np.random.default_rng(0))
    assert stats.kstest(draws, stats.truncnorm(40, np.inf).cdf).pvalue > 0.001


def test_mixture_errors_match_numerical_integration():
    weights, offsets, sds = np.array([[0.6, 0.3, 0.1], [-0.5, 0.3, 2.1], [0.3, 0.6, 1.2]])
    centre, growth = 1.0, 0.4
    family = MixtureErrors(np.array([-2.0, 2.0]), 1, 0.1, has_growth=True)
    extra = ErrorMixture(*map(np.atleast_2d, (centre, growth, np.log(weights), offsets, sds)))
    draws = run_steps(
        build_mixture([0.5], [1]),
        build_likelihood("x*z", compute_product_eta, family, 3, extra),
        40,
    )
    grid = np.linspace(-6, 8, 40001)
    eta = compute_product_eta(grid, 2)[:, None]
    size = np.exp(growth * np.clip((eta - centre) / 2, -2.5, 2.5))
    likelihood = stats.norm.pdf(3, eta + size * offsets, size * sds) @ weights
    assert compute_ks_distance(draws, grid, stats.norm.logpdf(grid, 0.5) + np.log(likelihood)) < 2


def test_point_mass_gets_its_posterior_probability():
    prior = PointMassMixture(0.0, np.full(N, 0.4), build_mixture([0], [0.6], scale=LogTransform()))
    draws = run_steps(
        prior, build_likelihood("x*z", compute_product_eta, "gaussian", 1.5, [0.5]), 30
    )
    grid = np.linspace(1e-6, 20, 40001)
    log_density = stats.lognorm.logpdf(grid, 0.6) + create_normal_log_likelihood(1.5, 0.5**0.5)(
        compute_product_eta(grid, 2)
    )
    at_zero = 0.4 * stats.norm.pdf(1.5, compute_product_eta(0, 2), 0.5**0.5)
    probability = at_zero / (at_zero + 0.6 * np.trapezoid(np.exp(log_density), grid))
    assert np.mean(draws == 0) == pytest.approx(probability, abs=0.025)
    assert compute_ks_distance(draws[draws > 0], grid, log_density) < 2


@pytest.mark.parametrize(
    ("m", "prior_var", "b", "noise_var", "y", "z", "mean", "variance"),
    [
        (2, 4, (2, 1, 0.4, 0.6), 9, 8, 2, 2.248, 1.269),
        (2, 1, (1, 2, 1, 0.5), 1, 3, 2, 0.2, 0.1),
        (0, 1, (0, 1, 0, 1), 1, 2, 0, 1, 0.5),
        (0, 1, (0, 1, 0, 1), 1, 2, 1, 0.8, 0.2),
        (0, 1, (0, 1, 0, 0), 1, 2, 1, 1, 0.5),
        (0, 1, (0, 2, 0, 0), 4, 3, -7, 0.75, 0.5),
    ],
)
def test_worked_normal_conditionals(m, prior_var, b, noise_var, y, z, mean, variance):
    def eta(x, z):
        return b[0] + b[1] * x + b[2] * z + b[3] * x * z

    likelihood = build_likelihood("x*z", eta, "gaussian", y, [noise_var], z=z, n=1)
    conditional = condition_on_normal(build_mixture([m], [prior_var**0.5], n=1), likelihood)
    assert conditional.mean.item() == pytest.approx(mean, abs=5e-4)
    assert conditional.sd.item() ** 2 == pytest.approx(variance, abs=5e-4)


def build_worked_ordinal(category):
    return build_likelihood("x", lambda x, z: 0.8 * x, "ordinal", category - 1, [-0.5, 0.8], n=1)


def test_worked_ordinal_values():
    probabilities = [
        np.exp(build_worked_ordinal(k)(np.array([x], dtype=float))).item()
        for k in (3, 2)
        for x in (0, 1)
    ]
    assert probabilities == pytest.approx([0.3100255, 0.5, 0.3124338, 0.2858350], abs=1e-7)

    binary = DiscreteDistribution(np.array([0.0, 1]), np.log([[0.7], [0.3]]))
    assert condition_on_values(binary, build_worked_ordinal(3)).predict_values() == pytest.approx(
        0.4087, abs=5e-5
    )

    prior = build_mixture([0], [1], n=1)
    at_zero, at_one = (
        prior.compute_log_joint(x) + build_worked_ordinal(2)(np.array([x], dtype=float))
        for x in (0.0, 1.0)
    )
    assert np.exp(at_one - at_zero).item() == pytest.approx(0.5549, abs=5e-5)


def test_enumeration_draws_each_value_in_proportion():
    values, probabilities = np.array([0.0, 1, 4]), np.array([0.5, 0.3, 0.2])
    prior = DiscreteDistribution(values, np.tile(np.log(probabilities)[:, None], N))
    draws = run_steps(prior, build_likelihood("x*z", compute_product_eta, "gaussian", 3, [4]), 1)
    expected = probabilities * stats.norm.pdf(3, compute_product_eta(values, 2), 2)
    counts = (draws[:, None] == values).sum(axis=0)
    assert stats.chisquare(counts, N * expected / expected.sum()).pvalue > 0.001
