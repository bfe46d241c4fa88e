"""The tests, contrasts, slopes, predictions and printouts of a pooled result."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

from compatimpute.analysis.joint_tests import run_wald_test
from compatimpute.analysis.rubin import Estimates, combine_estimates
from compatimpute.families import FAMILIES
from tests.analysis.helpers import get_tables, make_completions, make_data, pool_completions

X, OUTCOMES = make_data()
NEW = pd.DataFrame({"g": ["c", "a", "b"], "z": [0.5, -6, 0], "x": [1, 9, -2]}, index=[7, 8, 9])


def pool_family(family, formula="x * z + g", **options):
    return pool_completions(make_completions(X, OUTCOMES[family]), formula, family, **options)


def test_the_whole_covariance_follows_rubins_rules():
    completions = make_completions(X, OUTCOMES["gaussian"])
    pooled = pool_completions(completions)
    fits = [smf.ols("y ~ x * z + g", table).fit() for table in get_tables(completions)]
    between = pd.DataFrame([fit.params for fit in fits]).cov()
    expected = sum(fit.cov_params() for fit in fits) / 4 + (1 + 1 / 4) * between
    assert_allclose(pooled.cov_params().loc[expected.index, expected.columns], expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_supports_tests_and_predictions(family):
    pooled = pickle.loads(pickle.dumps(pool_family(family)))
    wald, ratio = pooled.test("g"), pooled.compare("x * z")
    assert wald.df[0] == ratio.df[0] == (4 if family == "multinomial" else 2)
    assert_allclose(wald.statistic, ratio.statistic, rtol=0.2)
    rows = pooled.predict(NEW)
    assert rows.index.equals(NEW.index)
    assert np.all(rows["lower"] < rows["estimate"]) and np.all(rows["estimate"] < rows["upper"])
    assert np.all(rows["lower"] > 0) or family == "gaussian"
    assert f"Family: {family}" in repr(pooled) and "Formula: x * z + g" in repr(pooled)


def test_exponentiating_changes_only_estimates_and_intervals():
    pooled = pool_family("binomial")
    plain, ratios = pooled.summary(), pooled.summary(exponentiate=True)
    exponentiated = ["estimate", "lower", "upper"]
    assert_allclose(ratios[exponentiated], np.exp(plain[exponentiated]))
    assert ratios.drop(columns=exponentiated).equals(plain.drop(columns=exponentiated))


def test_the_advised_number_of_imputations_makes_errors_repeatable():
    pooled = pool_family("gaussian")
    m = pooled.imputations_needed()
    ratio = ((1 + 1 / 4) * 4 * pooled.mc_error**2 / pooled.bse**2).max()
    draws = np.random.default_rng(0).normal(scale=np.sqrt(ratio), size=(m, 4000))
    repeats = combine_estimates(draws, np.full_like(draws, 1 - ratio), np.inf)
    assert 0.07 < repeats.estimate.std() < 0.105
    assert repeats.std_error.std() < 0.055


def test_a_slope_equals_the_main_effect_of_a_recentred_model():
    slopes = pool_family("binomial").slope("x", at={"z": [0, 1.5]})
    recentred = pool_family("binomial", "x * I(z - 1.5) + g")
    assert list(slopes.params.index) == ["x at z=0", "x at z=1.5"]
    assert_allclose(slopes.summary().iloc[1], recentred.summary().loc["x"], rtol=1e-5)


def test_slopes_of_curves_categories_and_several_predictors():
    pooled = pool_family("gaussian", "x * g + I(x**2) + log(weeks)")
    b = pooled.params
    assert_allclose(pooled.slope("weeks", at={"weeks": 2}).params, b["log(weeks)"] / 2)
    by_level = pooled.slope("x", at={"x": 1}).params
    assert_allclose(by_level["x at x=1, g=c"], b["x"] + 2 * b["I(x ** 2)"] + b["x:g[T.c]"])
    levels = pooled.slope("g", at={"x": 2}).params
    assert_allclose(levels["g[c - a] at x=2"], b["g[T.c]"] + 2 * b["x:g[T.c]"])
    split = pool_family("ordinal", nonproportional="x")
    expected = split.params[["x[0|1]", "x[1|2]"]] + split.params["x:z"]
    assert_allclose(split.slope("x", at={"z": 1}).params, expected)


def test_every_form_of_a_contrast_agrees():
    pooled = pool_family("gaussian")
    weights = {"g[T.c]": 1, "g[T.b]": -1}
    releveled = pool_completions(
        make_completions(X.replace({"g": {"a": "d"}}), OUTCOMES["gaussian"])
    )
    row = pd.Series(weights).reindex(pooled.params.index, fill_value=0)
    for form in [weights, {"c - b": weights}, pd.DataFrame([weights]), row.to_numpy()]:
        assert_allclose(pooled.contrast(form).summary().iloc[0], releveled.summary().loc["g[T.c]"])


def test_predictions_are_contrasts_on_the_scale_of_the_link():
    weights = {"Intercept": 1, "x": 1, "z": 0.5, "g[T.c]": 1, "x:z": 0.5}
    linear, logistic = pool_family("gaussian"), pool_family("binomial")
    expected = linear.contrast(weights).summary()[["estimate", "std_error", "lower", "upper"]]
    assert_allclose(linear.predict(NEW).iloc[0], expected.iloc[0])
    limits = logistic.predict(NEW).loc[7, ["lower", "upper"]]
    assert_allclose(limits, expit(logistic.contrast(weights).conf_int().iloc[0]), rtol=1e-6)


def test_category_probabilities_sum_to_one_for_any_container():
    pooled = pool_family("ordinal")
    rows = pooled.predict(NEW)
    assert_allclose(rows["estimate"].sum(axis=1), 1)
    assert np.all(rows["upper"] <= 1)
    for other in [pl.from_pandas(NEW), NEW.to_dict("list"), NEW.assign(weeks=1)[X.columns].values]:
        assert_allclose(pooled.predict(other), rows)


def test_predicted_counts_grow_with_the_exposure():
    pooled = pool_family("poisson", exposure="weeks")
    assert_allclose(pooled.predict(NEW.assign(weeks=3)), 3 * pooled.predict(NEW.assign(weeks=1)))


def test_compare_tests_proportional_odds():
    completions = make_completions(X, OUTCOMES["ordinal"])
    split = pool_completions(completions, family="ordinal", nonproportional=["x"])
    ratio = split.compare(pool_completions(completions, family="ordinal"))
    wald = split.contrast({"x[0|1]": 1, "x[1|2]": -1}).test()
    assert ratio.df[0] == 1
    assert_allclose(ratio.statistic, wald.statistic, rtol=0.1)
    assert split.compare("z + g").df[0] == 3


def test_names_are_escaped_in_html():
    with_markup = X.rename(columns={"z": "<b>z"}).replace({"g": {"b": "b<script>"}})
    html = pool_completions(make_completions(with_markup, OUTCOMES["gaussian"]), None)._repr_html_()
    assert "<script>" not in html and "<b>" not in html
    assert html.count("&lt;b&gt;z") == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.test(["x:zz"]), "closest is x:z"),
        (lambda p: p.test([]), "no term"),
        (lambda p: p.compare("x + weeks"), "not a smaller model nested"),
        (lambda p: p.compare("z * x + g"), "not a smaller model nested"),
        (lambda p: p.compare(pool_family("poisson", "x")), "same family"),
        (
            lambda p: p.compare(pool_completions(make_completions(X, X.x * X.z), "x")),
            "same imputations",
        ),
        (lambda p: p.contrast({"g": 1}), "no parameter 'g'"),
        (lambda p: p.contrast([1, 2]), "one finite weight for each"),
        (lambda p: p.contrast([[0, 1, 0, 0, 0, 0]] * 2).test(), "fixed by the others"),
        (lambda p: p.slope("weeks"), "does not use"),
        (lambda p: p.predict(NEW[["x", "g"]]), r"lacks the columns \['z'\]"),
        (lambda p: p.predict(NEW.assign(x=np.nan)), "'x' has missing values"),
        (lambda p: p.conf_int(95), "alpha"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call(pool_family("gaussian"))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    m=st.integers(2, 12),
    k=st.integers(1, 4),
    spread=st.sampled_from([0, 1e-3, 1, 30]),
    unit=st.sampled_from([1e-10, 1e10]),
    df=st.sampled_from([1, 5, 100, np.inf]),
)
def test_degrees_of_freedom_stay_valid_and_units_do_not_matter(m, k, spread, unit, df):
    params = 0.3 + spread * np.random.default_rng(m).normal(size=(m, k))
    estimates = Estimates(tuple("abcd"[:k]), params, np.tile(np.eye(k), (m, 1, 1)), df)
    each, joint = combine_estimates(params, np.ones((m, k)), df), run_wald_test(estimates)
    assert np.all((each.df > 0) & (each.df <= df) & (each.fmi >= 0) & (each.fmi <= 1))
    assert 0 < joint.df[1] <= df and 0 <= joint.pvalue <= 1
    rescaled = estimates.apply_weights(np.diag([unit, 1, 1, 1][:k]), estimates.names)
    assert_allclose(run_wald_test(rescaled).pvalue, joint.pvalue)


def test_exponentiated_summary_states_each_scale():
    table = pool_family("binomial").summary(exponentiate=True)
    for printout in [repr(table), table._repr_html_(), repr(table.round(2))]:
        assert "estimate, lower, upper: exp(coefficient), the odds ratio" in printout
        assert "std_error, mc_error: log scale" in printout and "P(y = 1)" in printout


@pytest.mark.parametrize(
    ("family", "categories", "expected"),
    [
        ("binomial", [1, 0], "P(y = 0), reference category 1"),
        ("ordinal", [2, 1, 0], "higher category), where 2 < 1 < 0"),
        ("multinomial", [1, 0, 2], "reference category 1"),
    ],
)
def test_printouts_name_the_modelled_category(family, categories, expected):
    pooled = pool_family(family, categories=categories)
    assert expected in repr(pooled) and expected in repr(pooled.slope("x"))
