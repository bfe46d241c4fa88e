"""Imputations and pooled estimates against known true values."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from compatimpute import (
    AdditiveBaselineImputer,
    InteractionCompatibleImputer,
    OrdinalOutcomeImputer,
)
from compatimpute.datasets import make_interaction
from compatimpute.estimation import draw_normal_regression
from compatimpute.mcmc import tilt_selection
from tests import scenarios
from tests.tables import make_simple_table, mask_at_random

LARGE_SAMPLE = {
    **scenarios.CORE,
    **{name: s for name, s in scenarios.BY_SHAPE.items() if name.endswith("gaussian")},
    **scenarios.BY_KIND,
    **{name: s for name, s in scenarios.BY_FAMILY.items() if s.n_rows == 1000},
}
# Bonferroni's correction, for a familywise error rate of 1% over all scenarios' coefficients.
CRITICAL_VALUE = stats.norm.isf(
    0.01 / 2 / sum(len(scenario.true_coefficients) for scenario in LARGE_SAMPLE.values())
)


@pytest.mark.parametrize("name", LARGE_SAMPLE)
def test_pooled_estimates_recover_true_coefficients(name):
    scenario = LARGE_SAMPLE[name]
    tables = [scenario.simulate(2000, np.random.default_rng(seed)) for seed in range(3)]
    imputer = scenario.make_imputer(random_state=0)
    fits = [imputer.fit_impute(X, y, scenario.n_imputations).pool() for X, y in tables]
    for term, expected in scenario.true_coefficients.items():
        estimate, error = np.mean([(fit.params[term], fit.bse[term]) for fit in fits], axis=0)
        assert error < 0.2
        assert abs(estimate - expected) < CRITICAL_VALUE * error / np.sqrt(len(fits))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_intervals_cover_in_small_samples():
    """With 60% of x missing, ignoring parameter uncertainty would make the intervals too narrow.

    Errors in units of the interval's implied SE have a mean square of 1. Averaging it over four
    coefficients has more power than counting misses. A few tables have a bimodal posterior.
    """
    squared_errors = []
    for seed in range(table_count := 80):
        X, y = scenarios.simulate_product(100, np.random.default_rng(seed), missing=0.6)
        pooled = InteractionCompatibleImputer("x * z", random_state=seed).fit_impute(X, y).pool()
        low, high = pooled.conf_int().to_numpy().T
        implied_se = (high - low) / (2 * stats.norm.ppf(0.975))
        squared_errors.append(((pooled.params - [0, 1, 1, 0.5]) / implied_se) ** 2)
    monte_carlo_se = 0.8 / np.sqrt(table_count)  # one table's mean square has an SD near 0.8
    assert np.mean(squared_errors) == pytest.approx(1, abs=3 * monte_carlo_se)


def test_initialisation_avoids_the_sign_flipped_mode():
    """From random initial values, one chain in eight reversed both x and its slope here."""
    X, y = scenarios.simulate_product(1000, np.random.default_rng(0), shape="mean quadratic in z")
    for seed in range(10):
        imputations = InteractionCompatibleImputer("x * z", random_state=seed).fit_impute(X, y)
        assert imputations.pool().bse["x:z"] < 0.05


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_two_missing_values_in_a_row_mix_at_low_outcome_variance(is_calibrated, monkeypatch):
    log_odds = dict.fromkeys([0, 1], 9.0 if is_calibrated else -9.0)
    monkeypatch.setattr(tilt_selection, "_compute_log_odds", lambda *_: log_odds)
    rng = np.random.default_rng(0)
    z = 1.0 * (rng.random(4000) < 0.4)
    x = 0.5 * z + rng.normal(size=4000)
    y = x + z - 2 * x * z + 0.1 * rng.normal(size=4000)
    X = pd.DataFrame({"x": mask_at_random(x, 0.4, rng), "z": mask_at_random(z, 0.4, rng)})
    imputer = InteractionCompatibleImputer("x * z", random_state=0).fit(X, y)
    assert bool(imputer.calibrated_) == is_calibrated
    draws = imputer.impute(pd.DataFrame(np.nan, range(200), ["x", "z"]), [-1.0] * 200)
    # y = -1 means x = -1 if z = 0, and x = 2 if z = 1.
    odds = 0.4 * stats.norm.pdf(2, 0.5) / (0.6 * stats.norm.pdf(-1))
    assert pd.concat(draws)["z"].mean() == pytest.approx(odds / (1 + odds), abs=0.04)


def test_two_continuous_missing_values_move_between_modes_of_a_product():
    rng = np.random.default_rng(0)
    x, z = rng.normal([[0.3], [0.3]], 1, (2, 9000))
    X = pd.DataFrame({"x": x, "z": z})
    imputer = InteractionCompatibleImputer("x * z", random_state=0)
    imputer.fit(X, x * z + 0.1 * rng.normal(size=9000))
    draws = pd.concat(imputer.impute(X[:200] * np.nan, [2.0] * 200))
    grid = np.linspace(-5, 5, 1001)
    density = np.outer(*[stats.norm.pdf(grid, 0.3)] * 2) * stats.norm.pdf(
        2, np.outer(grid, grid), 0.1
    )
    assert (draws["x"] < 0).mean() == pytest.approx(
        density[grid < 0].sum() / density.sum(), abs=0.03
    )
    assert draws["x"].std() == pytest.approx(
        np.sqrt(np.cov(grid, aweights=density.sum(axis=1), ddof=0)), rel=0.06
    )


def test_slow_mixing_increases_warmup_and_thinning():
    imputer = InteractionCompatibleImputer("x * z", random_state=0)
    imputer.fit(*scenarios.simulate_product(1000, np.random.default_rng(0), missing=0.1))
    assert imputer.n_iter_ <= 24
    X, y = scenarios.simulate_product(1000, np.random.default_rng(0), missing=0.8, noise=0.3)
    (trace,) = imputer.fit_impute(X, y).origin.traces
    assert imputer.converged_ and imputer.n_iter_ >= 60 and trace.thinning_interval >= 5


@pytest.mark.parametrize("outcome", ["none", "score", "products"])
def test_baselines_match_stochastic_regression_imputation(outcome):
    rng = np.random.default_rng(0)
    X, y = make_interaction(8000, missing_fraction=0, random_state=1)
    X["x"] = mask_at_random(X["x"], 0.4, rng)
    terms = {"none": "z", "score": "z + y", "products": "z * y"}[outcome]
    table = X.assign(y=y)
    fit = smf.ols(f"x ~ {terms}", table).fit()
    table["x"] = table["x"].fillna(fit.predict(table) + rng.normal(0, fit.scale**0.5, 8000))
    imputations = AdditiveBaselineImputer(outcome=outcome, random_state=0).fit_impute(X, y, 5)
    expected = smf.ols("y ~ x * z", table).fit().params
    np.testing.assert_allclose(imputations.pool("x * z").params, expected, atol=0.035)


def test_factor_baseline_worked_value():
    """Means 4, 3, 2 and a residual variance of 4 give N(3, 4) in the second category."""
    x, y = np.array([2, 4, 6, 1, 3, 5, 0, 2, 4.0]), np.repeat([1, 2, 3], 3)
    design = np.array([np.ones(9), y == 2, y == 3, x])
    moments = np.tile(design @ design.T, (40_000, 1, 1))
    coef, variance = draw_normal_regression(moments, 9, 0, np.random.default_rng(0))
    np.testing.assert_allclose(coef.mean(axis=0) @ design[:3, ::3], [4, 3, 2], atol=0.03)
    assert stats.kstest(6 * 4 / variance, stats.chi2(6).cdf).statistic < 0.01

    # Copies remove the parameters' uncertainty; widening keeps the variance at 24 / 6.
    means = np.repeat([4, 3, 2], 3)
    X = np.append(np.tile(means + (x - means) * np.sqrt(9 / 6), 500), [np.nan] * 500)[:, None]
    imputer = AdditiveBaselineImputer(outcome="factor", predictors={0: "normal"}, random_state=0)
    draws = imputer.fit_impute(X, np.append(np.tile(y, 500), [2] * 500)).completions.imputed_values
    assert stats.kstest(draws.ravel(), stats.norm(3, 2).cdf).statistic < 0.02


@pytest.mark.parametrize("outcome", ["none", "score", "factor", "products"])
def test_baselines_impute_a_categorical_outcome(outcome):
    X, y = make_simple_table()
    y = mask_at_random(
        pd.cut(y, [-99, -1, 1, 99], labels=["low", "mid", "high"]), 0.2, np.random.default_rng(1)
    )
    completed = (
        AdditiveBaselineImputer(outcome=outcome, random_state=0).fit_impute(X, y).outcomes[0]
    )
    assert completed.notna().all() and completed[y.notna()].equals(y.dropna())


@pytest.mark.parametrize(
    "imputer", [AdditiveBaselineImputer(), InteractionCompatibleImputer("x + z")]
)
def test_survival_outcome_informs_the_draws_and_is_imputed(imputer):
    X, y = scenarios.simulate_product(3000, np.random.default_rng(0), "cox", b=(0.5, 0.3, 0))
    y.loc[:50] = np.nan
    imputations = imputer.set_params(random_state=0).fit_impute(X, y, 5)
    assert imputations.pool("x + z").params["x"] == pytest.approx(0.5, abs=0.08)
    assert (imputations.outcomes[0]["time"] > 0).all()


def test_an_exposure_is_an_offset():
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=3000), rng.uniform(0.2, 5, 3000)
    y = rng.poisson(years * np.exp(0.5 * x))
    X = pd.DataFrame({"x": scenarios.mask_by_driver(x, y, 0.4, rng), "years": years})
    imputer = InteractionCompatibleImputer(family="poisson", exposure="years", random_state=0)
    np.testing.assert_allclose(imputer.fit_impute(X, y).pool().params, [0, 0.5], atol=0.04)


def test_auxiliary_columns_reduce_imputation_error():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    X = pd.DataFrame({"x": mask_at_random(x, 0.5, rng), "proxy": x + 0.1 * rng.normal(size=1000)})
    imputed = InteractionCompatibleImputer("x", random_state=0).fit_transform(
        X, x + rng.normal(size=1000)
    )
    assert np.std(imputed["x"] - x) < 0.15


def test_transform_gives_normal_conditional_means_after_a_complete_fit():
    rng = np.random.default_rng(0)
    covariance = 0.6 + 0.4 * np.eye(3)
    X = rng.multivariate_normal(np.zeros(3), covariance, 9000)
    imputer = InteractionCompatibleImputer(random_state=0).fit(X, rng.normal(size=9000))
    imputed = imputer.transform([[np.nan, 1, 1], [np.nan, np.nan, 2], [np.nan] * 3])
    np.testing.assert_allclose(imputed, [[0.75, 1, 1], [1.2, 1.2, 2], [0, 0, 0]], atol=0.05)


def test_transform_gives_the_mean_of_a_lognormal_not_its_median():
    rng = np.random.default_rng(0)
    z = rng.normal(size=9000)
    X = np.column_stack([mask_at_random(np.exp(z + 0.8 * rng.normal(size=9000)), 0.2, rng), z])
    imputer = InteractionCompatibleImputer(random_state=0).fit(X, rng.normal(size=9000))
    imputed = imputer.transform([[np.nan, 1], [np.nan, np.nan]])
    np.testing.assert_allclose(imputed[:, 0], np.exp([1 + 0.32, 0.82]), rtol=0.06)


@pytest.mark.parametrize(("y", "mean", "variance"), [(None, 1, 1), (8, 2.6, 0.2)])
def test_new_rows_follow_the_conditional(y, mean, variance):
    imputer = InteractionCompatibleImputer("x * z", random_state=0).fit(*make_simple_table(9000))
    new = pd.DataFrame({"x": [np.nan] * 200, "z": 2.0, "w": 0.0})
    draws = imputer.impute(new, y and [y] * 200).completions.imputed_values
    assert (draws.mean(), draws.var()) == pytest.approx((mean, variance), rel=0.08)


def test_two_missing_factors_of_a_product_match_numerical_integration():
    """Drawn one at a time, the pair would stay on the branch of the hyperbola where it starts."""
    rng = np.random.default_rng(0)
    x, z = rng.normal(0.4, 1, (2, 9000))
    imputer = InteractionCompatibleImputer("x * z", random_state=0)
    imputer.fit(pd.DataFrame({"x": x, "z": z}), x * z + 0.05 * rng.normal(size=9000))
    new = pd.DataFrame(np.nan, range(200), ["x", "z"])
    draws = np.concatenate([table["x"] for table in imputer.impute(new, np.ones(200))])
    grid = np.linspace(-6, 6, 2001)
    prior = stats.norm.pdf(grid, 0.4)
    cdf = np.cumsum(prior * (stats.norm.pdf(np.outer(grid, grid), 1, 0.05) @ prior))
    assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf / cdf[-1])).statistic < 0.04


def test_chains_converge_with_an_extreme_count():
    """Both factors of a product are missing where y is 235, and could both be negative."""
    rng = np.random.default_rng(0)
    X = 0.5 * rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 8))
    eta = X.sum(axis=1) / np.sqrt(8) + 0.4 * (X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3])
    y, _ = scenarios.simulate_outcome("poisson", eta / 2, X[:, -1], rng)
    X[:, :4][rng.random((3000, 4)) < 0.2] = np.nan
    formula = "x0 * x1 + x2 * x3 + x4 + x5 + x6 + x7"
    imputer = InteractionCompatibleImputer(formula, family="poisson", max_iter=100)
    assert all(imputer.set_params(random_state=seed).fit(X, y).converged_ for seed in range(12))


def test_small_isolated_point_mass_is_preserved():
    rng = np.random.default_rng(0)
    x = rng.poisson(100, 4000) * (rng.random(4000) > 0.045)
    X = pd.DataFrame({"x": np.where(rng.random(4000) < 0.3, np.nan, x)})
    imputer = InteractionCompatibleImputer(random_state=0)
    draws = imputer.fit_impute(X, rng.normal(size=4000)).completions.imputed_values
    assert np.mean(draws == 0) == pytest.approx(0.045, abs=0.012)
    assert np.mean((draws > 0) & (draws < 55)) < 0.001


def test_draws_are_rounded_to_the_observed_precision():
    x = np.cumsum(np.tile([0.3, 0.5, 0.7], 10)).round(1)
    X = pd.DataFrame({"x": np.r_[x, [np.nan] * 5]})
    y = np.random.default_rng(0).normal(size=35)
    draws = InteractionCompatibleImputer(random_state=0).fit_impute(X, y).completions.imputed_values
    np.testing.assert_array_equal(draws, draws.round(1))
    assert (draws != draws.round()).any()


def test_permuted_category_order_warns_at_fit():
    X, y = make_simple_table(1000)
    labels = np.array(["low", "mid", "high"])[np.digitize(y, [-1, 1])]
    with pytest.warns(UserWarning, match="order"):
        OrdinalOutcomeImputer(categories=["high", "low", "mid"], random_state=0).fit(X, labels)


@pytest.mark.parametrize("errors", ["skewed", "growing"])
def test_outcome_errors_that_are_not_normal_do_not_bias_the_slopes(errors):
    """Normal errors would let extreme draws of x explain the outliers of y."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=8000)
    x = 0.5 * z + rng.normal(size=8000)
    mean = x + z + 0.5 * x * z
    noise = {
        "skewed": 1.5 * (rng.exponential(size=8000) - 1),
        "growing": np.exp(0.25 * mean.clip(-5, 5)) * rng.normal(size=8000),
    }
    y = mean + noise[errors]
    X = pd.DataFrame({"x": scenarios.mask_by_driver(x, stats.rankdata(y), 0.35, rng), "z": z})
    imputer = InteractionCompatibleImputer("x * z", random_state=0)
    full = smf.ols("y ~ x * z", X.assign(x=x, y=y)).fit().params
    np.testing.assert_allclose(imputer.fit_impute(X, y).pool().params, full, atol=0.04)
    assert imputer.errors_ == "mixture"
    simulated = imputer.impute(X.assign(x=x), np.full(8000, np.nan), 1).outcomes[0]
    assert stats.ks_2samp(simulated - mean, noise[errors]).statistic < 0.05


@pytest.mark.parametrize("name", scenarios.NONLINEAR_OUTCOMES)
def test_an_approximate_formula_keeps_its_least_squares_slopes(name):
    ratios = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        z = rng.normal(size=4000)
        x = 0.5 * z + rng.normal(size=4000)
        y = scenarios.NONLINEAR_OUTCOMES[name](x + z + 0.5 * x * z, rng.normal(size=4000))
        is_x_missing, is_y_missing = rng.random((2, 4000)) < [[0.35], [0.1]]
        X = pd.DataFrame({"x": np.where(is_x_missing, np.nan, x), "z": z})
        imputer = InteractionCompatibleImputer("x * z", random_state=0)
        imputations = imputer.fit_impute(X, np.where(is_y_missing, np.nan, y))
        full = smf.ols("y ~ x * z", X.assign(x=x, y=y)[~is_y_missing]).fit().params
        ratios.append(imputations.pool().params / full)
        assert np.std(imputations.outcomes, axis=1) == pytest.approx(y.std(), rel=0.15)
    # One table's ratios have an SD of up to 0.04, so 0.07 is 3.5 Monte Carlo errors.
    np.testing.assert_allclose(np.mean(ratios, axis=0), 1, atol=0.07)


@pytest.mark.parametrize(
    ("make_y", "family", "errors"),
    [
        (lambda y: y, "gaussian", "normal"),
        (lambda y: y > 0, "binomial", None),
        (lambda y: pd.cut(y, [-99, -1, 1, 99]), "ordinal", None),
        (lambda y: np.digitize(y, [-1, 1]), "multinomial", None),
        (lambda y: np.column_stack([np.exp(-y / 3), y > -1]), "cox", None),
    ],
)
def test_selected_outcome_model_is_in_fitted_attributes(make_y, family, errors):
    X, y = make_simple_table()
    imputer = InteractionCompatibleImputer("x * z", random_state=0).fit(X, make_y(y))
    assert (imputer.family_, imputer.errors_) == (family, errors)


def test_a_slice_of_imputations_can_be_pooled():
    imputations = InteractionCompatibleImputer("x * z", random_state=0).fit_impute(
        *make_simple_table()
    )
    fits = [
        smf.ols("y ~ x * z", X.assign(y=make_simple_table()[1])).fit() for X in imputations[-5:]
    ]
    np.testing.assert_allclose(imputations[15:].pool().params, np.mean([f.params for f in fits], 0))
    with pytest.raises(IndexError, match="20 imputations"):
        imputations[20]
