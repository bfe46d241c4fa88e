"""Each check detects its misspecification, and well-specified imputations pass."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import chi2, skew

from compatimpute import InteractionCompatibleImputer, OrdinalOutcomeImputer
from compatimpute.diagnostics.scores import Regressors, Residuals, find_strongest_term
from tests.diagnostics.scenarios import MISSPECIFIED, WELL_SPECIFIED, impute, simulate


@pytest.mark.parametrize(("check", "data", "options"), MISSPECIFIED.values(), ids=MISSPECIFIED)
def test_misspecification_is_detected_in_held_out_scenario(check, data, options):
    findings = impute(*simulate(2000, 0, **data), **options).diagnose().findings
    assert check in {finding.check for finding in findings}
    assert all(repr(finding.column) in finding.message for finding in findings)


def test_false_positive_rate_is_low_in_held_out_scenarios():
    flagged = [
        data
        for seed, data in enumerate(WELL_SPECIFIED)
        if impute(*simulate(800, seed, **data), data["family"]).diagnose().findings
    ]
    assert len(flagged) <= len(WELL_SPECIFIED) // 5, flagged


def test_small_effect_is_not_reported_at_large_row_count():
    imputations = impute(*simulate(50_000, 0, interaction=0.05, log_sd_slope=0.04), formula="x + z")
    assert imputations.pool(lambda X, y: sm.OLS(y, X.assign(c=1, p=X.x * X.z)).fit()).tvalues.p > 5
    assert not imputations.diagnose().findings


def test_strong_selection_is_no_finding():
    X, y = simulate(2000, 0, missing=0)
    X["x"] = X["x"].mask(y > np.median(y))
    report = InteractionCompatibleImputer("x * z", random_state=0).fit_impute(X, y, 5).diagnose()
    assert report.distributions["imputed_mean"]["x"].iloc[-1] > X["x"].mean() + 1
    assert not report.findings


def test_suggested_term_removes_the_finding():
    rng = np.random.default_rng(0)
    dose, age = np.exp(rng.normal(size=1500)), rng.normal(size=1500)
    y = np.log(dose) * (1 + 0.5 * age) + rng.normal(size=1500)
    X = pd.DataFrame({"dose": pd.Series(dose).mask(rng.random(1500) < 0.3), "age (y)": age})

    def get_findings(formula):
        imputer = InteractionCompatibleImputer(formula, random_state=0)
        return imputer.fit_impute(X, y, 5).diagnose().findings

    term = "log(dose):`age (y)`"
    assert f"Add {term} to" in get_findings("log(dose) + `age (y)`")[0].message
    assert not get_findings(f"log(dose) + `age (y)` + {term}")


def test_unspanned_analysis_model_is_reported():
    imputations = impute(*simulate(500, 0), formula="x + z")
    assert "imputed without x:z" in imputations.diagnose("x * z").findings[0].message
    report = impute(*simulate(500, 0, "poisson")).diagnose(family="poisson")
    assert "imputed without family='poisson'" in report.findings[0].message


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_nonproportional_term_removes_the_finding(link):
    X, y = simulate(1500, 0, "ordinal", interaction=0, slope_shift=0.5)

    def find_columns(**options):
        findings = impute(X, y, "ordinal", "x + z", link=link, **options).diagnose().findings
        return [finding.column for finding in findings if finding.check == "proportional_odds"]

    assert "z" in find_columns()
    assert "z" not in find_columns(nonproportional=["z"])


@pytest.mark.parametrize("formula", ["x + z", "x"])
def test_proportional_odds_advice_runs_for_interaction_imputer(formula):
    X, codes = simulate(1500, 0, "ordinal", interaction=0, slope_shift=0.5)
    labels = ["low", "mild", "high", "severe"]
    y = np.array(labels)[codes]
    imputer = InteractionCompatibleImputer(
        formula, family="ordinal", categories=labels, random_state=0
    )
    findings = imputer.fit_impute(X, y, 5).diagnose().findings
    (message,) = (f.message for f in findings if (f.check, f.column) == ("proportional_odds", "z"))
    calls = re.findall(r"\w+Imputer\(.*?\)", message)
    assert len(calls) == 2
    for call in calls:
        report = eval(call).set_params(random_state=0).fit_impute(X, y, 5).diagnose()
        assert ("proportional_odds", "z") not in {(f.check, f.column) for f in report.findings}


@pytest.mark.parametrize("seed", [0, 1000, 2000])
def test_reported_slopes_match_separate_logistic_fits(seed):
    X, y = simulate(6000, seed, "ordinal", interaction=0, slope_shift=0.5)
    z = (X[["z"]] - X["z"].mean()) / X["z"].std()
    findings = OrdinalOutcomeImputer(random_state=seed).fit_impute(z, y, 2).diagnose().findings
    (finding,) = (finding for finding in findings if finding.check == "proportional_odds")
    words = finding.message.split()
    quoted = [float(words[words.index(word) + 1]) for word in ("from", "to")]
    fits = [sm.Logit(y > cut, sm.add_constant(z)).fit(disp=0).params["z"] for cut in (0, 2)]
    assert quoted == pytest.approx(fits, abs=0.01)


def test_the_score_test_has_its_stated_size():
    rng, rejections = np.random.default_rng(0), 0
    for _ in range(400):
        base = np.vstack([np.ones(200), rng.normal(size=(2, 200))])[:, None]
        score = rng.normal(size=(1, 200))
        residuals = Residuals(score, np.ones_like(score), base, imputed_fraction=0)
        omitted = find_strongest_term(residuals, Regressors(base[1:], [0, 1]), 0.3)
        rejections += omitted is not None
        assert omitted is None or chi2.sf(omitted.z**2, 1) < 0.3 / 5
    assert 0.05 < rejections / 400 < 0.3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [1, 5, 20, 2000])
def test_the_convergence_finding_agrees_with_the_imputer(max_iter):
    X, y = simulate(400, 0, missing=0.8, noise=0.2)
    imputer = InteractionCompatibleImputer("x * z", max_iter=max_iter, random_state=0)
    report = imputer.fit_impute(X, y, 4).diagnose()
    slow = [finding for finding in report.findings if finding.check == "convergence"]
    assert bool(slow) == (not imputer.converged_) == (max_iter < 2000)
    assert list(report.convergence.index) == ["x", "w", "(outcome model)"]
    if max_iter == 20:
        r_hat = report.convergence["r_hat"]
        assert r_hat["(outcome model)"] > 1.3
        assert f"the outcome model (R-hat {r_hat['(outcome model)']:.2f}" in slow[0].message
        assert f"{slow[0].column!r} (R-hat {r_hat[slow[0].column]:.2f}" in slow[0].message


@pytest.mark.parametrize("imputer", [OrdinalOutcomeImputer, InteractionCompatibleImputer])
def test_wrong_order_warns_at_fit_with_caller_stacklevel(imputer):
    X, codes = simulate(1500, 0, "ordinal")
    y = pd.Series(pd.Categorical.from_codes(codes, list("abcd"), ordered=True))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        imputer("x * z", random_state=0).fit(X, y)
    with pytest.warns(UserWarning, match=r"favour \['a', 'b', 'c', 'd'\]") as caught:
        imputer("x * z", random_state=0).fit(X, y.cat.reorder_categories(list("badc")))
    assert caught[0].filename == __file__


def test_support_check_has_few_false_positives_in_small_samples():
    tables = [simulate(25, seed, interaction=0) for seed in range(20)]
    reports = [impute(X[["x", "z"]], y, formula="x + z").diagnose() for X, y in tables]
    assert sum(any(f.check == "support" for f in report.findings) for report in reports) <= 2


def test_suggested_bounds_remove_support_finding():
    rng = np.random.default_rng(0)
    age = 50 + 10 * rng.exponential(size=1000)
    X, y = pd.DataFrame({"age": pd.Series(age).mask(rng.random(1000) < 0.3)}), rng.normal(size=1000)

    def get_support_messages(**options):
        imputer = InteractionCompatibleImputer(
            predictors="normal", robust=False, random_state=0, **options
        )
        findings = imputer.fit_impute(X, y, 5).diagnose().findings
        return [finding.message for finding in findings if finding.check == "support"]

    assert "bounds={'age': (50, None)}" in get_support_messages()[0]
    assert not get_support_messages(bounds={"age": (50, None)})


def test_the_reported_skewness_is_that_of_the_residuals():
    rng = np.random.default_rng(0)
    x, errors = rng.normal(size=2000), rng.lognormal(0, 1.2, 2000)
    X = pd.DataFrame({"x": np.where(np.arange(2000) < 10, np.nan, x)})
    imputations = InteractionCompatibleImputer("x", random_state=0).fit_impute(X, x + errors)
    messages = " ".join(finding.message for finding in imputations.diagnose().findings)
    reported = float(re.search(r"skewness (\S+),", messages)[1])
    assert reported == pytest.approx(skew(errors), abs=0.2)
