"""Mixed-model fits against dense matrices, closed forms and their own invariances."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from compatimpute.data import Response
from compatimpute.families import Binomial, Cox, Gaussian, Multinomial, Ordinal, Poisson, Weibull
from compatimpute.mixed import (
    compute_mixed_log_likelihood,
    fit_mixed_model,
    transform_to_unconstrained,
)
from tests.mixed.simulation import FAMILY_CASES, simulate_arguments

UNEQUAL_SIZES = [1] * 5 + [3] * 5 + [12] * 20 + [60]


@pytest.mark.parametrize("name", ["binomial-cloglog", "ordinal", "negbin"])
def test_laplace_fit_is_a_maximum_with_the_reported_curvature(name):
    arguments = simulate_arguments(name, [15] * 20, random_sds=(0.8,))
    fit = fit_mixed_model(*arguments)

    def compute_value(params):
        return compute_mixed_log_likelihood(*arguments, params[:-1], params[-1:])

    params = np.append(fit.params, fit.variance_params)
    cov = np.linalg.inv(-approx_hess(params, compute_value, 1e-3))
    assert compute_value(params) == pytest.approx(fit.log_likelihood, abs=1e-7)
    assert np.abs(cov @ approx_fprime(params, compute_value, 1e-4, centered=True)).max() < 1e-4
    assert_allclose(fit.cov, cov[:-1, :-1], rtol=1e-3, atol=1e-5)
    assert_allclose(fit.variance_cov, cov[-1:, -1:], rtol=1e-3)


def test_negbin_likelihood_equals_scalar_laplace_approximation():
    arguments = _, design, _, codes, y = simulate_arguments("negbin", [8] * 12, random_sds=(0.8,))
    params, variance, theta = np.array([0.2, 0.5, -0.3, 0.3]), 0.6, 3.0

    def compute_energy(effect, rows):
        mean = np.exp(params @ design[:, rows] + effect)
        likelihood = stats.nbinom.logpmf(y.values[rows], theta, theta / (theta + mean)).sum()
        return effect**2 / (2 * variance) - likelihood

    expected = 0.0
    for code in range(12):
        rows = codes == code
        mode = optimize.minimize_scalar(compute_energy, args=(rows,))
        neighbours = sum(compute_energy(mode.x + step, rows) for step in (-1e-3, 1e-3))
        expected -= mode.fun + 0.5 * np.log(variance * (neighbours - 2 * mode.fun) / 1e-6)
    actual = compute_mixed_log_likelihood(
        *arguments, np.append(params, np.log(theta)), np.array([variance])
    )
    assert actual == pytest.approx(expected, abs=1e-5)


def test_gaussian_fit_equals_dense_reml():
    arguments = simulate_arguments("gaussian", [1, 1, 2] + [6] * 14, random_sds=(1.5, 1.0))
    _, design, random_design, codes, response = arguments
    y = response.values
    fit = fit_mixed_model(*arguments)

    def build_cov(params):
        between = random_design.T @ params[[[0, 1], [1, 2]]] @ random_design
        return between * (codes[:, None] == codes) + params[3] * np.eye(len(y))

    def compute_coefficient_cov(params):
        return linalg.inv(design @ linalg.solve(build_cov(params), design.T))

    contrasts = linalg.null_space(design)

    def compute_reml(params):
        cov = contrasts.T @ build_cov(params) @ contrasts
        return stats.multivariate_normal.logpdf(y @ contrasts, cov=cov)

    params = fit.variance_params
    variance_cov = np.linalg.inv(-approx_hess(params, compute_reml, 1e-3))
    assert_allclose(fit.variance_cov, variance_cov, rtol=1e-3, atol=1e-5)
    assert_allclose(fit.cov, compute_coefficient_cov(params), rtol=1e-8)
    gradients = approx_fprime(params, lambda point: compute_coefficient_cov(point).diagonal())
    expected_df = 2 * fit.cov.diagonal() ** 2 / np.vecdot(gradients @ variance_cov, gradients)
    assert_allclose(fit.df, expected_df, rtol=1e-3)
    expected = stats.multivariate_normal.logpdf(y, fit.params @ design, build_cov(params))
    assert compute_mixed_log_likelihood(*arguments, fit.params, params) == pytest.approx(expected)

    def transform(point):
        correlation = point[1] / np.sqrt(point[0] * point[2])
        return np.insert(np.log(point[[0, 2, 3]]) / 2, 1, np.arctanh(correlation))

    values, analytic = transform_to_unconstrained(fit.variance_params, 2)
    cov = analytic @ fit.variance_cov @ analytic.T
    jacobian = approx_fprime(params, transform)
    assert_allclose(values, transform(params))
    assert_allclose(cov, jacobian @ variance_cov @ jacobian.T, rtol=1e-3, atol=1e-5)


def test_ml_fit_attains_the_log_likelihood_of_the_reml_fit():
    arguments = simulate_arguments("gaussian", UNEQUAL_SIZES)
    fit = fit_mixed_model(*arguments, reml=False)
    assert fit.restricted_log_likelihood is None
    assert fit.log_likelihood == pytest.approx(fit_mixed_model(*arguments).log_likelihood)
    actual = compute_mixed_log_likelihood(*arguments, fit.params, fit.variance_params)
    assert actual == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize("name", FAMILY_CASES)
def test_result_does_not_depend_on_a_singular_start(name):
    family, design, random_design, codes, y = simulate_arguments(name, UNEQUAL_SIZES)
    # Identical clusters have no variance between them.
    start = fit_mixed_model(
        family,
        np.tile(design[:, :80], 3),
        np.tile(random_design[:, :80], 3),
        np.arange(3).repeat(80),
        Response(np.tile(y.values[:80], 3)),
    )
    assert start.is_singular
    assert np.isfinite(start.variance_cov).all()
    assert_allclose(start.params, family.fit(design[:, :80], y.take(slice(80))).params, atol=2e-3)
    expected = fit_mixed_model(family, design, random_design, codes, y)
    actual = fit_mixed_model(family, design, random_design, codes, y, start=start)
    assert_allclose(actual.params, expected.params, atol=1e-3)
    assert_allclose(actual.random_cov, expected.random_cov, atol=1e-3)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(
    name=st.sampled_from(["gaussian", "ordinal", "poisson"]),
    seed=st.integers(0, 100),
    exponent=st.integers(-6, 6),
    shift=st.floats(-2000, 2000),
)
def test_fit_is_invariant_to_units_row_order_and_codes(name, seed, exponent, shift):
    family, design, random_design, codes, y = simulate_arguments(name, [8] * 20, seed)
    expected = fit_mixed_model(family, design, random_design, codes, y)
    changed, scale = design[:, ::-1].copy(), 10.0**exponent
    changed[1] = (changed[1] + shift) * scale
    actual = fit_mixed_model(
        family, changed, changed[:2], 2 * codes[::-1], Response(y.values[::-1])
    )
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)
    assert_allclose(actual.modes[::2, 1] * scale, expected.modes[:, 1], atol=1e-3)
    assert not actual.modes[1::2].any()
    index = family.get_parameter_names(["Intercept", "x", "w", "x:w"]).index("x")
    assert actual.cov[index, index] * scale**2 == pytest.approx(expected.cov[index, index], 1e-3)
    assert actual.df[index] == pytest.approx(expected.df[index], rel=1e-2)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson"])
def test_cluster_level_term_has_df_of_the_cluster_count(name):
    fit = fit_mixed_model(*simulate_arguments(name, [40] * 15, random_sds=(0.7,)))
    assert 8 < fit.df[2] < 20
    assert fit.df[1] > 300


def test_cutpoints_imply_the_intercept():
    family, design, *others = simulate_arguments("ordinal", [8] * 20)
    actual = fit_mixed_model(family, design[1:], *others, has_intercept=False)
    assert_allclose(actual.params, fit_mixed_model(family, design, *others).params, atol=1e-4)


def test_separated_term_does_not_affect_the_others():
    family, design, random_design, codes, y = simulate_arguments("binomial", [15] * 30)
    is_separated = (y.values == 1) & (np.arange(len(codes)) < 20)
    fit = fit_mixed_model(family, np.vstack([design, is_separated]), random_design, codes, y)
    subset = [array[..., ~is_separated] for array in (design, random_design, codes)]
    subset.append(y.take(~is_separated))
    expected = fit_mixed_model(family, *subset)
    assert fit.diverged.tolist() == [False] * 4 + [True]
    assert_allclose(fit.params[:4], expected.params, atol=1e-3)
    assert_allclose(fit.cov.diagonal()[:4], expected.cov.diagonal(), rtol=1e-2)
    assert_allclose(fit.df[:4], expected.df, rtol=2e-2)


def test_negbin_without_overdispersion_equals_poisson():
    family, design, random_design, codes, _ = simulate_arguments("negbin", [10] * 20)
    y = Response(np.round(np.exp(1 + 0.5 * design[1] + np.sin(codes))))
    fit = fit_mixed_model(family, design, random_design[:1], codes, y)
    expected = fit_mixed_model(Poisson(), design, random_design[:1], codes, y)
    assert fit.diverged.tolist() == [False] * 4 + [True]
    assert_allclose(fit.params[:4], expected.params, atol=1e-4)
    assert_allclose(fit.cov.diagonal()[:4], expected.cov.diagonal(), rtol=1e-3)


@pytest.mark.parametrize("noise_sd", [1.0, 1e-2, 1e-4])
def test_one_way_layout_equals_anova_at_any_icc(noise_sd):
    rng = np.random.default_rng(0)
    y = 1e4 + 3 * rng.normal(size=(20, 1)) + noise_sd * rng.normal(size=(20, 5))
    constant = np.ones((1, 100))
    fit = fit_mixed_model(
        Gaussian(), constant, constant, np.arange(20).repeat(5), Response(y.ravel())
    )
    within = y.var(axis=1, ddof=1).mean()
    assert_allclose(fit.variance_params, [y.mean(axis=1).var(ddof=1) - within / 5, within], 1e-3)
    assert_allclose(fit.df, 19, rtol=1e-2)


@pytest.mark.parametrize(
    "family", [Cox(), Weibull(), Multinomial(3), Ordinal.for_outcome(3, nonproportional=[1])]
)
def test_unsupported_family_is_rejected(family):
    with pytest.raises(ValueError, match=f"got family='{family.name}'"):
        fit_mixed_model(family, *simulate_arguments("gaussian", [5] * 5)[1:])


def test_invalid_input_is_rejected():
    family, design, random_design, codes, y = simulate_arguments("gaussian", [6] * 10)
    valid = dict(
        family=family, design=design, random_design=random_design, cluster_codes=codes, y=y
    )
    singletons = dict(cluster_codes=np.arange(60), random_design=design[:1])
    for changes, message in [
        (dict(cluster_codes=codes * 0), "at least 2 clusters"),
        (dict(cluster_codes=codes - 1), "non-negative integers"),
        (dict(y=Response(y.values[1:])), "y must have shape"),
        (dict(y=Response(y.values * np.nan)), "y has missing"),
        (dict(y=Response(design[1])), "predict y exactly"),
        (dict(random_design=design[[0, 0]]), "collinear"),
        (dict(random_design=np.array([design[0], codes % 2])), "not identified"),
        (singletons, "not identified"),
        (singletons | dict(family=Binomial(), y=Response(1.0 * (y.values > 0))), "not identified"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_mixed_model(**valid | changes)
