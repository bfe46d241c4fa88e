"""Marginal effects, subgroups, a column as the outcome, descriptive tables and scalars."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from compatimpute import Imputations, pool, pool_scalar
from compatimpute.analysis import AnalysisModel
from tests.analysis.helpers import get_tables, make_completions, make_data, repeat_complete_data

X, OUTCOMES = make_data()
X["t"] = (np.arange(len(X)) % 2).astype(float)


def make_imputations(family="gaussian", formula="x * z + g", incomplete=("x",)):
    completions = make_completions(X, OUTCOMES[family], incomplete=incomplete)
    return Imputations(completions, AnalysisModel(formula, family))


@pytest.mark.parametrize(("family", "model"), [("binomial", smf.logit), ("poisson", smf.poisson)])
def test_marginal_effects_equal_statsmodels(family, model):
    y = OUTCOMES[family]
    expected = model("y ~ x + z + t", X.assign(y=y)).fit(disp=0).get_margeff(dummy=True)
    pooled = repeat_complete_data(X, y).pool("x + z + t", family=family)
    effects = [pooled.estimate_marginal_effect(name) for name in "xzt"]
    assert_allclose([e.params.item() for e in effects], expected.margeff, rtol=1e-5)
    assert_allclose([e.bse.item() for e in effects], expected.margeff_se, rtol=1e-4)


def test_multinomial_marginal_effects_equal_statsmodels():
    y = OUTCOMES["multinomial"]
    expected = smf.mnlogit("y ~ x + z", X.assign(y=y)).fit(disp=0).get_margeff()
    effects = repeat_complete_data(X, y).pool("x + z").estimate_marginal_effect("x")
    assert effects.params.index.tolist() == ["x for y=0", "x for y=1", "x for y=2"]
    assert_allclose(effects.params, expected.margeff[0], rtol=1e-5)
    assert_allclose(effects.bse, expected.margeff_se[0], rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "options"), [("ordinal", {}), ("negbin", {"exposure": "weeks"}), ("weibull", {})]
)
def test_group_effects_equal_differences_of_predictions(family, options):
    pooled = repeat_complete_data(X, OUTCOMES[family]).pool(
        "x * z + I(x**2) + g", family=family, **options
    )
    below, above = (pooled.predict(X.assign(x=X["x"] + h))["estimate"] for h in (-1e-5, 1e-5))
    expected = ((above - below) / 2e-5).groupby(X["g"]).mean()
    assert_allclose(
        pooled.estimate_marginal_effect("x", by="g").params, np.ravel(expected.T), atol=1e-6
    )


@pytest.mark.parametrize(
    ("family", "measure", "column"),
    [("binomial", "odds_ratio", "t"), ("poisson", "ratio", "t"), ("poisson", "ratio", "x")],
)
def test_ratio_in_a_one_term_model_is_the_exponentiated_coefficient(family, measure, column):
    pooled = make_imputations(family).pool(column)
    effect, columns = (
        pooled.estimate_marginal_effect(column, measure),
        ["estimate", "lower", "upper", "p_value"],
    )
    assert_allclose(
        effect.summary()[columns], pooled.summary(True).loc[[column], columns], rtol=1e-4
    )
    assert f"marginal {measure.replace('_', ' ')}" in repr(effect)


def test_contrast_of_standardised_risks_is_the_risk_difference():
    pooled = make_imputations("binomial").pool()
    risks = pooled.estimate_marginal_effect("x", "mean", values=[0, 1])
    expected = pooled.estimate_marginal_effect("x", values=[0, 1])
    assert_allclose(risks.contrast({"x[1]": 1, "x[0]": -1}).summary(), expected.summary())


def test_unconditional_variance_adds_that_of_the_individual_effects():
    pooled = repeat_complete_data(X, OUTCOMES["gaussian"]).pool("x * z")
    fixed, sampled = (
        pooled.estimate_marginal_effect("x", variance=v).bse.item()
        for v in ("conditional", "unconditional")
    )
    assert_allclose(
        sampled**2 - fixed**2, pooled.params["x:z"] ** 2 * X["z"].var(ddof=0) / len(X), rtol=1e-5
    )


def test_effect_that_needs_an_empty_cell_has_no_estimate():
    table = X.assign(t=X["t"].mask(X["g"] == "c", 0))
    with pytest.warns(UserWarning, match="Aliased"):
        pooled = repeat_complete_data(table, OUTCOMES["gaussian"]).pool("t * g")
    with pytest.warns(UserWarning, match=r"no estimate for t\[1 - 0\] at g=c:"):
        assert pooled.estimate_marginal_effect("t", by="g").params.isna().tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("family", "formula", "arguments", "message"),
    [
        ("cox", "x", ("x",), "predicts no mean"),
        ("gaussian", "x", ("z",), "does not use 'z'"),
        ("gaussian", "x", ("x", "odds_ratio"), "needs a categorical y"),
        ("gaussian", "x", ("x", "mean"), "needs values"),
        ("gaussian", "x", ("x", "difference", "z"), "limit is 100 groups"),
        ("gaussian", "x + I(x > 0)", ("x",), "no derivative"),
    ],
)
def test_invalid_marginal_effect_raises(family, formula, arguments, message):
    pooled = repeat_complete_data(X, OUTCOMES[family]).pool(formula)
    with pytest.raises(ValueError, match=message):
        pooled.estimate_marginal_effect(*arguments)


def test_subgroup_of_an_imputed_column_equals_external_fits_and_warns():
    imputations = make_imputations()
    with pytest.warns(UserWarning, match="separate coefficients in `rows` for Intercept, z"):
        pooled = imputations.pool("z", rows=lambda table: table["x"] > 0)
    fits = [smf.ols("y ~ z", t[t["x"] > 0]).fit() for t in get_tables(imputations.completions)]
    assert_allclose(pooled.summary(), pool(fits).summary())


def test_spanned_subgroup_has_no_warning_and_compares_within_its_rows():
    imputations, rows = make_imputations(formula="(x + z) * g"), X["g"] == "b"
    pooled = imputations.pool("x + z", rows=rows)
    assert not pooled.notes and f"Rows: {rows.sum()} of 200" in repr(pooled)
    assert_allclose(pooled.compare("x").statistic, pooled.test("z").statistic, rtol=0.3)
    with pytest.raises(ValueError, match="same rows"):
        pooled.compare(imputations.pool("x"))


def test_column_outcome_equals_external_fits():
    imputations = make_imputations(incomplete=("x", "g"))
    tables = get_tables(imputations.completions)
    expected = pool([smf.ols("x ~ g + z + y", table).fit() for table in tables])
    assert_allclose(imputations.pool("x ~ g + z + y").summary(), expected.summary())
    logits = [smf.mnlogit("c ~ x", t.assign(c=t["g"].map("abc".index))).fit(disp=0) for t in tables]
    pooled = imputations.pool("g ~ x")
    assert_allclose(
        pooled.params, np.mean([fit.params.T for fit in logits], axis=0).ravel(), rtol=1e-5
    )
    assert pooled.formula == "g ~ x"
    with pytest.warns(UserWarning, match="lacked z:weeks"):
        imputations.pool("x ~ z * weeks")
    with pytest.warns(UserWarning, match="'week' is not a column.*closest column is 'weeks'"):
        imputations.pool("week ~ x")


def test_description_averages_the_completed_tables():
    imputations = make_imputations(incomplete=("x", "g"))
    groups = [table.groupby("g") for table in get_tables(imputations.completions)]
    table = imputations.describe_columns(by="g").loc[("x", "")].unstack()
    assert_allclose(table["mean"], np.mean([g["x"].mean() for g in groups], axis=0))
    assert_allclose(table["sd"] ** 2, np.mean([g["x"].var() for g in groups], axis=0))
    assert_allclose(table[["count", "missing_count"]].sum(), [200, 40])
    proportions = pd.concat(imputations)["g"].value_counts(normalize=True).sort_index()
    assert_allclose(imputations.describe_columns().loc["g", "proportion"], proportions)


def test_pool_scalar_equals_pool():
    fits = [smf.ols("y ~ x", table).fit() for table in get_tables(make_imputations().completions)]
    pooled = pool_scalar([f.params["x"] for f in fits], [f.bse["x"] ** 2 for f in fits], 198)
    assert_allclose(pooled.summary(), pool(fits).summary().loc[["x"]])
    with pytest.raises(ValueError, match=r"variances\[1\]=-1"):
        pool_scalar([1, 2], [1, -1])
