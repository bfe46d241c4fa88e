"""Design-based estimates against R's survey package, and sandwich errors against statsmodels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from compatimpute import SurveyDesign
from tests.analysis.helpers import make_data, repeat_complete_data

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/survey.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])
X = DATA[["x", "t", "w", "stratum", "psu"]]
DESIGN = SurveyDesign("w", "stratum", "psu")


def pool_survey(X=X, outcome="gaussian", survey=DESIGN, formula="x * t", **options):
    y = DATA[["time", "event"]] if outcome == "cox" else DATA[outcome]
    return repeat_complete_data(X, y).pool(formula, family=outcome, survey=survey, **options)


@pytest.mark.parametrize(
    ("key", "options"),
    [
        *(
            (name, {"outcome": name})
            for name in ("gaussian", "binomial", "poisson", "ordinal", "cox")
        ),
        ("probit", {"outcome": "binomial", "link": "probit"}),
        ("domain", {"rows": DATA["domain"]}),
        ("domain", {"X": X.assign(w=X["w"] * DATA["domain"])}),
        ("weights", {"survey": SurveyDesign("w")}),
        ("strata", {"survey": SurveyDesign("w", "stratum")}),
        ("cluster", {"survey": SurveyDesign(cluster="stratum")}),
    ],
)
def test_estimates_equal_r(key, options):
    pooled, expected = pool_survey(**options), REFERENCE[key]
    assert_allclose(pooled.params, expected["params"], atol=1e-5)
    assert_allclose(pooled.bse, expected["bse"], rtol=1e-4)
    df = expected["df"]
    assert_allclose(pooled.df, df * (df + 1) / (df + 3))


def test_weighted_mean_and_sd_equal_r():
    imputations, expected = repeat_complete_data(X, DATA["gaussian"]), REFERENCE["x"]
    pooled, table = (
        imputations.pool("x ~ 1", survey=DESIGN),
        imputations.describe_columns(survey=DESIGN),
    )
    assert_allclose([*pooled.params, *pooled.bse], [expected["mean"], expected["se"]])
    assert_allclose(table.loc[("x", ""), ["mean", "sd"]], [expected["mean"], expected["sd"]])
    assert table.index.unique("column").tolist() == ["x", "t", "gaussian"]


def test_standardised_mean_includes_the_covariates_sampling_variance():
    # In a group that has its own intercept, the mean prediction is the weighted mean of y.
    imputations = repeat_complete_data(X, DATA["gaussian"])
    pooled = imputations.pool("x + t", survey=DESIGN)
    groups = pooled.estimate_marginal_effect("t", "mean", by="t")
    expected = imputations.pool("1", survey=DESIGN, rows=X["t"] == 1)
    assert_allclose(groups.params["t[1] at t=1"], expected.params)
    assert_allclose(groups.bse["t[1] at t=1"], expected.bse, rtol=1e-6)


def test_joint_test_is_hotellings():
    pooled = pool_survey()
    terms, df = ["x", "t", "x:t"], REFERENCE["gaussian"]["df"]
    wald = pooled.params[terms] @ np.linalg.solve(
        pooled.cov_params().loc[terms, terms], pooled.params[terms]
    )
    assert_allclose(pooled.test().statistic, wald * (df - 2) / (3 * df))


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(1e-6, 1e6), st.integers(0, 100))
def test_result_is_invariant_to_weight_scale_and_cluster_labels(scale, seed):
    codes = np.random.default_rng(seed).permutation(100)[4 * X["stratum"] + X["psu"]]
    pooled = pool_survey(X.assign(w=X["w"] * scale, psu=[f"c{code}" for code in codes]), "binomial")
    assert_allclose(pooled.bse, REFERENCE["binomial"]["bse"], rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": X.assign(w=X["w"].mask(X.index == 3, -1))}, "weights='w' must not be negative"),
        ({"X": X.assign(w=X["w"].mask(X.index == 3))}, "weights='w' must be complete; it has 1"),
        ({"X": X.assign(psu=X["psu"].mask(X["stratum"] == 2, 1))}, "only one cluster.*stratum '2'"),
        ({"cov_type": "HC1"}, "cannot be combined with survey"),
        ({"survey": None, "cov_type": "cluster"}, "cov_type must be one of"),
        ({"rows": (X["psu"] == 1)}, "no degrees of freedom"),
    ],
)
def test_invalid_design_raises(options, message):
    with pytest.raises(ValueError, match=message):
        pool_survey(**options)


def test_likelihood_ratio_test_is_refused():
    with pytest.raises(ValueError, match="does not support survey"):
        pool_survey().compare("x + t")


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
def test_linear_sandwich_equals_statsmodels(cov_type):
    expected = smf.ols("gaussian ~ x * t", DATA).fit(cov_type=cov_type)
    assert_allclose(pool_survey(survey=None, cov_type=cov_type).cov_params(), expected.cov_params())


def test_logistic_hc3_uses_the_hat_values():
    fit = smf.glm("binomial ~ x * t", DATA, family=sm.families.Binomial()).fit(tol=1e-13)
    scores = fit.model.score_obs(fit.params) / (1 - fit.get_hat_matrix_diag())[:, None]
    influence = scores @ fit.cov_params().to_numpy()
    pooled = pool_survey(outcome="binomial", survey=None, cov_type="HC3")
    assert_allclose(pooled.cov_params(), influence.T @ influence, rtol=1e-5)


@pytest.mark.parametrize("family", ["ordinal", "multinomial", "negbin", "weibull"])
def test_sandwich_is_near_the_model_based_errors_under_a_correct_model(family):
    X, outcomes = make_data(3000)
    imputations = repeat_complete_data(X, outcomes[family])
    errors = [
        imputations.pool("x * z + g", family=family, cov_type=c).bse
        for c in ("nonrobust", "HC0", "HC3")
    ]
    assert_allclose(errors[1], errors[0], rtol=0.15)
    assert (errors[2] > errors[1]).all() and (errors[2] < 1.05 * errors[1]).all()
