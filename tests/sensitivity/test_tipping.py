import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit

from compatimpute import (
    AdditiveBaselineImputer,
    Imputations,
    InteractionCompatibleImputer,
    pool,
    shift_imputations,
    tipping_point,
)
from tests.tables import make_mixed_table, make_simple_table, mask_at_random


@pytest.fixture(scope="module")
def continuous_case():
    X, y = make_simple_table()
    return X, y, InteractionCompatibleImputer("x * z + w", random_state=0).fit_impute(X, y, 4)


@pytest.fixture(scope="module")
def mixed_case():
    X, y = make_mixed_table(300)
    imputer = InteractionCompatibleImputer(
        "log(lognormal) + normal * binary",
        bounds={"normal": (-5, 6)},
        add_indicator=True,
        random_state=0,
    )
    return X, imputer.fit_impute(X, y, 3)


def test_shifted_and_loaded_imputations_warn_of_an_unspanned_term(continuous_case, tmp_path):
    shifted = shift_imputations(continuous_case[2], "z", 0.7)
    shifted.to_parquet(tmp_path / "shifted.parquet")
    for imputations in (shifted, Imputations.from_parquet(tmp_path / "shifted.parquet")):
        with pytest.warns(UserWarning, match="imputation model lacked x:w"):
            imputations.pool("x * w")


def test_only_selected_missing_values_are_shifted(continuous_case):
    X, y, imputations = continuous_case
    before = imputations[2]
    shifted = shift_imputations(imputations, "z", 0.7, rows=y > 0)
    expected = before.assign(z=before["z"] + 0.7 * (X["z"].isna() & (y > 0)))
    pd.testing.assert_frame_equal(shifted[2], expected)
    pd.testing.assert_frame_equal(imputations[2], before)


def test_the_interval_ends_at_the_null_at_the_tipping_point(continuous_case):
    X, y, imputations = continuous_case
    result = tipping_point(imputations, "x", "z:x", [-6, -3, 3, 6], null=0.3)
    assert result.conclusion == "above"
    assert result.table.index.tolist() == [-6, -3, 0, 3, 6]
    assert result.below < 0 < result.above
    for delta in (result.below, result.above):
        tables = (t.assign(x=t["x"] + delta * X["x"].isna(), y=y) for t in imputations)
        pooled = pool([smf.ols("y ~ x * z + w", table).fit() for table in tables])
        assert pooled.conf_int().loc["x:z", "lower"] == pytest.approx(0.3, abs=1e-4)
    assert f"changes at delta = {result.above:.4g}" in repr(result)


def test_tipping_point_of_interval_that_includes_null(continuous_case):
    imputations = continuous_case[2]
    null = imputations.pool().params["x"]
    result = tipping_point(imputations, "x", "x", [1, 3], null=null)
    assert (result.conclusion, result.below) == ("includes", None)
    upper = shift_imputations(imputations, "x", result.above).pool().conf_int().loc["x", "upper"]
    assert upper == pytest.approx(null, abs=1e-4)


def test_no_tipping_point_in_range_is_none(continuous_case):
    result = tipping_point(continuous_case[2], "x", {"x": 1, "z": 1}, np.linspace(-0.3, 0.3, 7))
    assert (result.below, result.above, len(result.table)) == (None, None, 7)
    assert "holds as far as delta = 0.3" in repr(result)


def test_draws_stay_within_bounds_and_the_formulas_domain(mixed_case):
    X, imputations = mixed_case
    is_missing = X["normal"].isna()
    assert (shift_imputations(imputations, "normal", 50)[0]["normal"][is_missing] == 6).all()
    result = tipping_point(imputations, "lognormal", "log(lognormal)", [-1000, 1])
    assert result.table["held"].tolist() == [1, 0, 0]
    assert result.table["estimate"].notna().all()
    assert "held %" in repr(result)


def test_multiplicative_shift_preserves_zeros_and_indicators(mixed_case):
    X, imputations = mixed_case
    before, name = imputations[0], "semicontinuous"
    after = shift_imputations(imputations, name, 1.1, how="multiply")[0]
    expected = before[name].mask(X[name].isna(), 1.1 * before[name])
    pd.testing.assert_frame_equal(after, before.assign(semicontinuous=expected))


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["binary", "ordinal", "count"]), st.floats(0, 8), st.sampled_from([-1, 1]))
def test_log_odds_shift_is_monotone_and_identity_at_zero(mixed_case, name, size, sign):
    imputations = mixed_case[1]
    none, half, full = (
        shift_imputations(
            imputations, name, sign * size * factor, how="log_odds"
        ).completions.imputed_values
        for factor in (0, 0.5, 1)
    )
    np.testing.assert_array_equal(none, imputations.completions.imputed_values)
    assert (sign * (half - none) >= 0).all() and (sign * (full - half) >= 0).all()


@pytest.mark.parametrize("imputer", [InteractionCompatibleImputer("g"), AdditiveBaselineImputer()])
def test_a_log_odds_shift_gives_the_known_conditional_with_shifted_odds(imputer):
    rng = np.random.default_rng(0)
    g = rng.random(24_000) < 0.5
    y = 1.5 * g + rng.normal(size=24_000)
    X = pd.DataFrame({"g": mask_at_random(np.where(g, "b", "a"), 0.5, rng)})
    shifted = shift_imputations(imputer.set_params(random_state=0).fit_impute(X, y, 10), "g", 1.0)
    drawn, expected = np.mean([t["g"] == "b" for t in shifted], axis=0), expit(1.5 * y - 1.125 + 1)
    for rows in (X["g"].isna() & (y < 0.5), X["g"].isna() & (y > 0.5)):
        assert drawn[rows].mean() == pytest.approx(expected[rows].mean(), abs=0.025)


def test_log_odds_shift_adds_delta_to_every_cumulative_logit():
    rng = np.random.default_rng(0)
    grade = pd.Categorical.from_codes(
        rng.choice(4, 4000, p=[0.4, 0.3, 0.2, 0.1]), list("dcba"), True
    )
    X, y = pd.DataFrame({"grade": mask_at_random(grade, 0.5, rng)}), rng.normal(size=4000)
    imputations = InteractionCompatibleImputer("grade", random_state=0).fit_impute(X, y, 8)
    before, after = (
        logit([(draws.completions.imputed_values > k).mean() for k in range(3)])
        for draws in (imputations, shift_imputations(imputations, "grade", 1.2))
    )
    np.testing.assert_allclose(after - before, 1.2, atol=0.08)


def test_long_table_supports_additive_but_not_log_odds_shift(mixed_case):
    saved = Imputations.from_long(mixed_case[1].to_long(), "y")
    result = tipping_point(saved, "lognormal", "log(lognormal)", [-9], formula="log(lognormal)")
    assert result.table["estimate"].notna().all()
    with pytest.raises(ValueError, match="needs the fitted models"):
        shift_imputations(saved, "binary", 1)


@pytest.mark.parametrize(
    ("column", "arguments", "message"),
    [
        ("nominal", {}, "no order"),
        ("binary", dict(how="add"), "is categorical"),
        ("normal", dict(how="log_odds"), "is continuous"),
        ("normal", dict(how="multiply"), "no negative value"),
        ("lognormal", dict(how="multiply", deltas=[0, 2]), "must be positive"),
        ("norml", {}, "closest name is 'normal'"),
        ("normal", dict(deltas=[np.nan]), "finite number"),
        ("normal", dict(deltas=[0]), "other than 0"),
        ("normal", dict(rows=[1, 2]), "True or False"),
        ("normal", dict(rows=np.zeros(300, bool)), "no missing value in `rows`"),
        ("normal", dict(rows=pd.Series(True, range(300)[::-1])), "different index"),
    ],
)
def test_invalid_argument_raises(mixed_case, column, arguments, message):
    with pytest.raises(ValueError, match=message):
        tipping_point(mixed_case[1], column, "normal", **arguments)


def fit_without_x(X, y):
    return smf.ols("y ~ z", X.assign(y=y)).fit()


@pytest.mark.parametrize(
    ("formula", "cause"), [("z + w", "does not use it"), (fit_without_x, "does not depend on")]
)
def test_column_outside_the_analysis_raises(continuous_case, formula, cause):
    with pytest.raises(ValueError, match=f"column='x' cannot change the estimate of z: .*{cause}"):
        tipping_point(continuous_case[2], "x", "z", [-1, 1], formula=formula)


def test_shift_in_rows_that_the_analysis_excludes_raises(continuous_case):
    X, _, imputations = continuous_case

    def fit_subgroup(X, y):
        return smf.ols("y ~ x + z", X.assign(y=y).query("w > 0")).fit()

    options = dict(formula=fit_subgroup, deltas=[-1, 1])
    with pytest.raises(ValueError, match="in the selected rows"):
        tipping_point(imputations, "x", "z", rows=X["w"] <= 0, **options)
    result = tipping_point(imputations, "x", "z", rows=X["w"] > 0, **options)
    assert result.table["estimate"].nunique() == 3


def test_deltas_that_change_no_imputed_value_raise(mixed_case):
    with pytest.raises(ValueError, match="no delta changes an imputed value"):
        tipping_point(mixed_case[1], "binary", "normal", [1e-12])


def test_names_are_escaped_in_html():
    X, y = make_simple_table(100)
    X = X.rename(columns={"x": "<b>x"})
    imputations = InteractionCompatibleImputer("`<b>x` + z", random_state=0).fit_impute(X, y, 2)
    html = tipping_point(imputations, "<b>x", "z", [1])._repr_html_()
    assert "&lt;b&gt;x" in html and "<b>" not in html
