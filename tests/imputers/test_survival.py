"""Strata, delayed entry, competing risks and survival curves, through the public interface."""

import io
import pickle
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import integrate

from compatimpute import (
    AdditiveBaselineImputer,
    Imputations,
    InteractionCompatibleImputer,
    Pooled,
    SurveyDesign,
    compare_imputation_models,
    plots,
)

FORMULA = "x + z + strata(site)"
NEW_ROWS = pd.DataFrame({"x": [0, 0.5], "z": [0, 1], "site": ["a", "b"]}, index=["low", "high"])


def simulate_cohort(row_count, seed=0):
    """Return complete X, X with missing x, and y; x has opposite effects on the two causes."""
    rng = np.random.default_rng(seed)
    z, is_b = rng.normal(size=row_count), rng.random(row_count) < 0.5
    x, entry = 0.5 * z + rng.normal(size=row_count), rng.uniform(0, 0.5, row_count)
    rates = np.exp([0 * x, x + 0.3 * z + is_b, -x])
    times = entry + rng.exponential(size=rates.shape) / rates
    X = pd.DataFrame({"x": x, "z": z, "site": np.where(is_b, "b", "a"), "entry": entry})
    y = pd.DataFrame({"time": times.min(axis=0), "status": times.argmin(axis=0)})
    is_missing = rng.random(row_count) < np.where(y.status == 2, 0.6, 0.3)
    return X, X.assign(x=X.x.mask(is_missing)), y


def fit_imputations(X, y, formula=FORMULA, n_imputations=4, **options):
    imputer = InteractionCompatibleImputer(formula, random_state=0, **options)
    return imputer.fit_impute(X, y, n_imputations)


@cache
def get_imputations():
    return fit_imputations(*simulate_cohort(3000)[1:], entry="entry")


def test_both_causes_match_the_full_data_fit():
    complete, X, y = simulate_cohort(3000)
    imputations = get_imputations()
    expected = fit_imputations(complete, y, entry="entry").pool().params
    assert list(expected.index) == ["x[1]", "z[1]", "x[2]", "z[2]"]
    assert_allclose(expected, [1, 0.3, -1, 0], atol=0.15)
    assert_allclose(imputations.pool().params, expected, atol=0.12)
    assert_allclose(imputations.pool(cause=2).params, imputations.pool().params[2:])
    assert_frame_equal(imputations[0].drop(columns="x"), X.drop(columns="x"))
    assert not imputations.diagnose().findings


def test_cumulative_incidence_matches_known_truth():
    curves = get_imputations().pool(cause=2).predict_survival(NEW_ROWS, [0.8, 0.4], start=0.2)
    first, second = np.exp([[0, 1.8], [0, -0.5]])[..., None]
    expected = second / (first + second) * -np.expm1(-(first + second) * [0.6, 0.2])
    assert isinstance(curves, Pooled)
    assert list(curves.params.index) == ["low, t=0.8", "low, t=0.4", "high, t=0.8", "high, t=0.4"]
    assert_allclose((curves.params - expected.ravel()) / curves.bse, 0, atol=3.5)


def test_curve_covariance_agrees_with_standard_errors_and_contrasts():
    curves = get_imputations().pool().predict_survival(NEW_ROWS, [0, 0.5, 1])
    cov, table = curves.cov_params().to_numpy(), curves.to_frame()
    assert_allclose(np.sqrt(cov.diagonal()), curves.bse)
    weights = np.arange(12.0)
    assert curves.contrast(weights).bse.iloc[0] ** 2 == pytest.approx(weights @ cov @ weights)
    assert table.eval("0 <= lower <= estimate <= upper <= 1").all()
    assert not table.query("time == 0")["upper"].any()
    assert_frame_equal(pickle.loads(pickle.dumps(curves)).to_frame(), table)


def test_weibull_curves_equal_integration_and_numerical_delta_method():
    X, _, y = simulate_cohort(400)
    pooled = fit_imputations(X, y.assign(time=y.time**0.5), "x", family="weibull").pool()

    def compute_incidence(params):
        intercepts, slopes, log_scales = params.reshape(2, 3).T
        shapes, scales = np.exp(-log_scales), np.exp(intercepts + 0.5 * slopes)

        def compute_density(time):
            hazards = (time / scales) ** shapes
            return shapes[0] * hazards[0] / time * np.exp(-hazards.sum())

        return integrate.quad(compute_density, 0, 0.9)[0]

    params = pooled.params.to_numpy()
    gradient = [
        (compute_incidence(params + step) - compute_incidence(params - step)) / 2e-4
        for step in 1e-4 * np.eye(6)
    ]
    curves = pooled.predict_survival({"x": [0.5]}, 0.9)
    assert curves.params.iloc[0] == pytest.approx(compute_incidence(params), rel=1e-4)
    variance = gradient @ pooled.cov_params().to_numpy() @ gradient
    assert curves.bse.iloc[0] ** 2 == pytest.approx(variance, rel=1e-3)


def test_values_without_an_estimate_are_nan_with_a_warning():
    imputations = get_imputations()
    with pytest.warns(UserWarning, match="2 value.* after the last follow-up"):
        curves = imputations.pool(cause=1).predict_survival(NEW_ROWS, [0.5, 99])
    assert curves.params.isna().tolist() == [False, True, False, True]
    with pytest.warns(UserWarning, match=r"no estimate for site\[T.b\]"):
        absorbed = imputations.pool("x + z + site + strata(site)", cause=1)
    assert_allclose(absorbed.predict_survival(NEW_ROWS, 0.5).params, curves.params.dropna())


def test_saved_imputations_pool_exactly():
    file = io.BytesIO()
    get_imputations().to_parquet(file)
    file.seek(0)
    actual, expected = (
        i.pool(cause=1) for i in (Imputations.from_parquet(file), get_imputations())
    )
    assert_frame_equal(actual.summary(), expected.summary(), check_exact=True)


def test_missing_outcomes_and_new_rows_respect_entry_and_event_codes():
    _, X, y = simulate_cohort(300)
    y = y.assign(status=y.status.replace(2, 5)).mask(X.z > 0.8)[["status", "time"]]
    imputer = InteractionCompatibleImputer(". + strata(site)", entry="entry", random_state=0)
    imputations = imputer.fit_impute(X, y, 2)
    assert list(imputations.pool(cause=5).params.index) == ["x", "z"]
    rows = X.site == "b"
    new = pickle.loads(pickle.dumps(imputer)).impute(X[rows], y[rows], 2)
    for source in (imputations, new):
        assert set(source.outcomes[0].status) == {0, 1, 5}
        assert (source.outcomes[0].time > source[0].entry).all()
    with pytest.raises(ValueError, match="event code 2"):
        imputer.impute(X, y.replace({"status": {5: 2}}))
    baseline = AdditiveBaselineImputer(random_state=0).fit_impute(X, y, 2)
    assert set(baseline.outcomes[0].status) == {0, 1, 5}


def test_analyses_that_the_imputation_model_does_not_span_warn():
    _, X, y = simulate_cohort(200)
    imputations = fit_imputations(X, y, "x + z", 2)
    with pytest.warns(UserWarning, match=r"lacked strata\(site\), entry='entry'"):
        imputations.pool(FORMULA, entry="entry")
    get_imputations().pool("x + site", cause=1)  # strata span the main effect, so no warning


def test_model_comparison_takes_entry_and_cause():
    _, X, y = simulate_cohort(200)
    imputations = fit_imputations(X, y, entry="entry")
    table = compare_imputation_models(X, y, FORMULA, {"own": imputations}, entry="entry", cause=2)
    assert_allclose(table.estimate[:2], imputations.pool(cause=2).params)


def test_nonproportional_term_is_reported_until_it_is_a_stratum():
    rng = np.random.default_rng(0)
    x, is_late = rng.normal(size=800), rng.random(800) < 0.5
    time = (rng.exponential(size=800) / np.exp(0.5 * x)) ** np.where(is_late, 0.5, 1)
    X = pd.DataFrame({"x": np.where(rng.random(800) < 0.3, np.nan, x), "arm": is_late})
    y = pd.DataFrame({"time": np.minimum(time, 2), "event": time < 2})
    for formula, expected in [("x + arm", ["arm"]), ("x + strata(arm)", [])]:
        report = fit_imputations(X, y, formula).diagnose()
        assert "proportional_hazards" in report.checked
        assert [f.column for f in report.findings if f.check == "proportional_hazards"] == expected


def test_plot_draws_each_curve_with_its_values():
    curves = get_imputations().pool().predict_survival(NEW_ROWS.rename({"low": "$a$"}))
    ax = plots.survival(curves)
    assert [line.get_label() for line in ax.lines][:2] == [r"\$a\$, cause 1", r"\$a\$, cause 2"]
    assert_allclose(np.concatenate([line.get_ydata() for line in ax.lines]), curves.params)
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("formula", "options", "changes", "message"),
    [
        ("x * strata(site)", {}, {}, "write the product as x:site"),
        ("x + strata(z > 0)", {}, {}, "takes column names"),
        ("z + strata(x)", {}, {}, r"strata\(\) column 'x' must be complete"),
        ("x + strata(site) + (1 | z)", {}, {}, "cannot be combined with random effects"),
        (FORMULA, {"family": "weibull"}, {}, r"strata\(\) needs .* family in \['cox'\]"),
        ("x", {"entry": "entry"}, {"entry": 99}, "must be less than y's time"),
        ("x", {"entry": "entry"}, {"entry": -1}, "cannot be negative"),
        ("x", {"entry": "site"}, {}, "must hold numbers"),
    ],
)
def test_invalid_models_are_refused(formula, options, changes, message):
    _, X, y = simulate_cohort(60)
    with pytest.raises(ValueError, match=message):
        fit_imputations(X.assign(**changes), y, formula, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda i: i.pool(cause=3), r"cause=3 is not one of y's event codes, \[1, 2\]"),
        (lambda i: i.pool(cause=1).compare("x"), "same strata"),
        (lambda i: i.pool().predict_survival(NEW_ROWS, -1), "times must be"),
        (lambda i: i.pool().predict_survival(NEW_ROWS[["x", "z"]], 1), "lacks the columns"),
    ],
)
def test_invalid_analyses_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(get_imputations()[:2])


def test_unseen_stratum_has_no_curve():
    X, _, y = simulate_cohort(60)
    pooled = fit_imputations(X.assign(site=X.index % 2), y).pool()
    with pytest.raises(ValueError, match="index 1 .* no baseline hazard"):
        pooled.predict_survival(NEW_ROWS.assign(site=[1, 7]), 1)


def test_survival_options_are_refused_for_other_models():
    X, _, y = simulate_cohort(60)
    with pytest.raises(ValueError, match="entry='entry' needs a survival y"):
        fit_imputations(X, y.time, "x", entry="entry")
    imputations = fit_imputations(X, y.time, "x")
    with pytest.raises(ValueError, match="cause applies to a survival outcome"):
        imputations.pool(cause=1)
    with pytest.raises(ValueError, match="needs a survival outcome"):
        imputations.pool().predict_survival(X, 1)
    pooled = fit_imputations(X, y, "x").pool(survey=SurveyDesign(weights="entry"))
    with pytest.raises(ValueError, match="not supported with survey"):
        pooled.predict_survival(X, 1)
