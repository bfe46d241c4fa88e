"""Pooled variances, correlations and ICCs."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from compatimpute.analysis.variance_components import pool_variance_components
from compatimpute.mixed import fit_mixed_model, transform_to_unconstrained
from tests.mixed.simulation import simulate_arguments


def fit_simulated(name, seed=0, random_sds=(0.7, 0.4), sizes=(10,) * 40):
    return fit_mixed_model(*simulate_arguments(name, sizes, seed, random_sds))


def test_one_way_intervals_are_close_to_the_exact_ones():
    family, design, constant, codes, y = simulate_arguments("gaussian", [8] * 100, 0, (0.5,))
    fit = fit_mixed_model(family, constant, constant, codes, y)
    frame = pool_variance_components([fit, fit], ["Intercept"])
    assert frame.index.tolist() == ["var(Intercept)", "var(Residual)", "ICC"]
    statistic = stats.f_oneway(*(y.values[codes == code] for code in range(100))).statistic
    ratios = statistic / np.array([1, *stats.f.ppf([0.975, 0.025], 99, 700)])
    assert_allclose(frame.loc["ICC"].iloc[:3], (ratios - 1) / (ratios + 7), atol=0.01)
    limits = 700 * fit.residual_variance / stats.chi2.ppf([0.975, 0.025], 700)
    assert_allclose(frame.loc["var(Residual)", ["lower", "upper"]], limits, rtol=0.005)


@pytest.mark.parametrize(
    ("name", "latent_variance"),
    [("binomial", np.pi**2 / 3), ("ordinal-probit", 1.0), ("binomial-cloglog", np.pi**2 / 6)],
)
def test_icc_uses_the_latent_variance_and_the_row_average(name, latent_variance):
    arguments = simulate_arguments(name, [10] * 30)
    fit, random_design = fit_mixed_model(*arguments), arguments[2]
    variance = np.mean(np.sum(random_design * (fit.random_cov @ random_design), axis=0))
    frame = pool_variance_components([fit, fit], ["Intercept", "x"])
    assert frame.loc["ICC", "estimate"] == pytest.approx(variance / (variance + latent_variance))


def test_count_model_has_variances_and_a_fisher_interval_but_no_icc():
    fit = fit_simulated("poisson")
    frame = pool_variance_components([fit, fit], ["Intercept", "x"])
    assert frame.index.tolist() == ["var(Intercept)", "var(x)", "corr(Intercept, x)"]
    values, jacobian = transform_to_unconstrained(fit.variance_params, 2)
    cov = jacobian @ fit.variance_cov @ jacobian.T
    margin = stats.t.ppf(0.975, 39 * 40 / 42) * np.sqrt(cov[1, 1])
    assert_allclose(frame.iloc[2, :3], np.tanh(values[1] + np.array([0, -margin, margin])))


def test_variation_between_imputations_widens_intervals():
    fit = fit_simulated("gaussian")
    fits = [replace(fit, variance_params=fit.variance_params * scale) for scale in (0.7, 1, 1.3)]
    varying = pool_variance_components(fits, ["Intercept", "x"]).filter(like="var", axis=0)
    constant = pool_variance_components([fit] * 3, ["Intercept", "x"]).loc[varying.index]
    assert_allclose(varying["estimate"], constant["estimate"])
    assert (varying["upper"] > constant["upper"]).all()
    assert (varying["fmi"] > constant["fmi"] + 0.1).all()


def test_singular_fits_give_finite_intervals():
    fits = [fit_simulated("gaussian", seed, (0.0,)) for seed in range(12)]
    singular = [fit for fit in fits if fit.is_singular]
    assert 2 <= len(singular) < len(fits)
    for subset in (fits, singular):
        row = pool_variance_components(subset, ["Intercept"]).loc["var(Intercept)"]
        assert row["estimate"] == pytest.approx(np.mean([fit.random_cov for fit in subset]))
        assert row["lower"] == 0
        assert 0.03 < row["upper"] < 0.3


def test_singular_slope_has_an_uninformative_correlation_interval():
    fits = (fit_simulated("gaussian", seed, (0.7, 0.0)) for seed in range(20))
    fit = next(fit for fit in fits if fit.is_singular)
    row = pool_variance_components([fit, fit], ["Intercept", "x"]).loc["corr(Intercept, x)"]
    assert_allclose(row[["lower", "upper"]], [-1, 1])


def test_invalid_input_is_rejected():
    fit = fit_simulated("gaussian")
    with pytest.raises(ValueError, match="at least 2 imputations"):
        pool_variance_components([fit], ["Intercept", "x"])
    with pytest.raises(ValueError, match="random_names must have 2 names"):
        pool_variance_components([fit, fit], ["Intercept"])
