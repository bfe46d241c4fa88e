"""The report's tables and printouts, and the checks that it skips."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from compatimpute import AdditiveBaselineImputer, Imputations, InteractionCompatibleImputer
from tests.diagnostics.scenarios import simulate
from tests.tables import load_real_table, make_mixed_table, make_simple_table, mask_at_random

KIND_SPECIFIC = {"proportional_odds", "category_order", "proportional_hazards"}
CHECKS = {"convergence", "support", "residuals", "spread", "sparse_category"} | KIND_SPECIFIC


def fit_imputations(X, y, formula="x * z", m=5, **options):
    return InteractionCompatibleImputer(formula, random_state=0, **options).fit_impute(X, y, m)


def test_the_distributions_are_those_of_the_completed_frames():
    X, y = make_simple_table()
    imputations = fit_imputations(X, y)
    table, bands = imputations.diagnose().distributions.loc["x"], pd.qcut(y, 4, labels=False)
    is_missing, statistics = X["x"].isna(), ["count", "mean", "std", "min", "max"]
    drawn = pd.concat([frame["x"][is_missing] for frame in imputations])
    expected = [
        X["x"].groupby(bands).agg(statistics),
        drawn.groupby(bands[drawn.index]).agg(statistics) / [5, 1, 1, 1, 1],
    ]
    np.testing.assert_allclose(table, np.hstack(expected))


def test_proportions_match_completed_frames():
    X, y = make_mixed_table(300)
    imputations = fit_imputations(X[["nominal", "normal"]], y > 0, None)
    shares, is_missing = imputations.diagnose().shares, X["nominal"].isna()
    drawn = pd.concat([frame["nominal"][is_missing & (y > 0)] for frame in imputations])
    row = shares.sort_index().loc["nominal", True, "red"]
    assert row["imputed_share"] == pytest.approx((drawn == "red").mean())
    assert row["observed_share"] == pytest.approx(
        (X["nominal"][~is_missing & (y > 0)] == "red").mean()
    )


def test_the_estimates_are_the_pooled_and_the_complete_case_fits():
    X, y = make_simple_table()
    imputations = fit_imputations(X, y)
    table, pooled = imputations.diagnose().estimates, imputations.pool()
    complete = smf.ols("y ~ x * z", X.assign(y=y)).fit()
    expected = [pooled.params, pooled.bse, pooled.fmi, complete.params, complete.bse]
    np.testing.assert_allclose(table, np.column_stack(expected))


def test_impossible_fit_gives_nan_and_note():
    X, y = make_simple_table()
    X["w"] = X["w"].mask(X["x"].notna() & X["z"].notna())
    table = fit_imputations(X, y, "x + z + w", m=1, max_iter=5000).diagnose().estimates
    assert table.isna().all(axis=None)
    assert "at least 2 imputations" in table.attrs["notes"][0]
    assert "Only 0 of 300" in table.attrs["notes"][1]


def test_draws_outside_the_formulas_domain_are_a_finding_not_an_error():
    X, y = simulate(500, 0, shape="lognormal")
    imputations = AdditiveBaselineImputer(predictors="normal", random_state=0).fit_impute(X, y, 3)
    report = imputations.diagnose("log(x) + z")
    assert "bounds={'x': (0, None)}" in report.findings[0].message
    assert "undefined" in report.estimates.attrs["notes"][0]


def test_a_negative_column_gets_an_upper_bound():
    X, y = simulate(1000, 0, shape="lognormal")
    report = fit_imputations(-X, y, predictors="normal", robust=False).diagnose()
    assert "bounds={'x': (None, 0)}" in report.findings[0].message


def test_names_are_escaped_in_html():
    X, y = simulate(500, 0, shape="lognormal")
    report = fit_imputations(
        X.rename(columns={"x": "<i>x"}), y, None, predictors="normal"
    ).diagnose()
    assert report.findings[0].column == "<i>x" and "<i>x" in str(report)
    assert "<i>" not in report._repr_html_() and "&lt;i&gt;x" in report._repr_html_()


@pytest.mark.parametrize("imputer", [InteractionCompatibleImputer, AdditiveBaselineImputer])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "ordinal", "cox"])
def test_every_check_runs_or_has_skip_reason(imputer, family):
    rng = np.random.default_rng(0)
    X, y = simulate(300, 1, family)
    y = y if family == "cox" else mask_at_random(y, 0.1, rng).rename("y")
    fitted = imputer(random_state=0)
    trained = fitted.fit_impute(X, y, 3)
    name = ["time", "event"] if family == "cox" else "y"
    sources = [
        (trained, set()),
        (fitted.impute(X, y, 3), {"convergence", "sparse_category"}),
        (Imputations.from_long(trained.to_long(), name), {"convergence"}),
        (Imputations.from_long(trained.to_long()), {"convergence", "residuals", "spread"}),
        (fitted.impute(X[:1], y[:1], 1), CHECKS - {"support"}),
        (fitted.impute(X[:20], n_imputations=2), CHECKS - {"support"}),
    ]
    for imputations, absent in sources:
        report = imputations.diagnose()
        expected = CHECKS - KIND_SPECIFIC - absent
        if family == "cox" and "residuals" in expected:
            expected.add("proportional_hazards")
        if imputer is InteractionCompatibleImputer and imputations.origin is not None:
            expected.add("calibration")
        assert set(report.checked) == expected
        listed = {*report.checked, *(check.split()[0] for check in report.skipped)}
        assert listed == CHECKS | {"calibration"}
        assert all(
            reason in report._repr_html_().replace("&#x27;", "'")
            for reason in report.skipped.values()
        )


def test_complete_array_can_be_diagnosed():
    X, y = make_simple_table()
    report = fit_imputations(X[["w"]].to_numpy(), y, None).diagnose()
    assert report.distributions.empty and "convergence" in report.checked
    np.testing.assert_allclose(report.estimates["pooled"], report.estimates["complete_case"])


def test_every_kind_of_predictor_is_tested_repeatably():
    X, y = make_mixed_table(300)
    imputations = fit_imputations(X, y, "normal + binary", m=2)
    report = imputations.diagnose()
    assert set(report.skipped) == KIND_SPECIFIC
    assert str(report) == str(imputations.diagnose())


def test_titanic_sex_by_class_interaction_is_detected():
    findings = fit_imputations(*load_real_table("titanic")).diagnose().findings
    # The evidence against age's conditional is near the threshold for reporting it.
    assert [finding.check for finding in findings if finding.check != "calibration"] == [
        "residuals"
    ]
    assert "Add sex:passengerClass to the formula" in findings[0].message


def test_unknown_option_raises():
    with pytest.raises(TypeError, match="'famly' is not an option"):
        fit_imputations(*make_simple_table()).diagnose(famly="gaussian")


def test_incomplete_numeric_outcome_is_reported():
    X, y = simulate(400, 0)
    y = pd.Series(np.exp(y / 2), name="cost").mask(X.index % 4 == 0)
    imputations = fit_imputations(X[["z"]], y, "z")
    report, draws = imputations.diagnose(), np.array(list(imputations.outcomes))[:, ::4]
    assert "of 100 missing value(s)" in str(report)
    row = report.distributions.loc["cost", "all"]
    assert (row["observed_count"], row["imputed_count"]) == (300, 100)
    np.testing.assert_allclose(row[["observed_mean", "imputed_mean"]], [y.mean(), draws.mean()])
    completions = imputations.completions
    negated = Imputations(replace(completions, imputed_outcomes=-completions.imputed_outcomes))
    finding = negated.diagnose().findings[0]
    assert (finding.check, finding.column) == ("support", "cost")


def test_incomplete_categorical_outcome_is_reported():
    X, codes = simulate(400, 0, "binomial")
    y = pd.Series(np.array(["well", "ill"])[codes], name="state").mask(X.index % 4 == 0)
    imputations = fit_imputations(X[["z"]], y, "z", categories=["well", "ill"])
    report, draws = imputations.diagnose(), np.array(list(imputations.outcomes))[:, ::4]
    assert "P(state = 'ill')" in str(report)
    assert report.shares["imputed_share"].tolist() == [np.mean(draws == k) for k in ("well", "ill")]
