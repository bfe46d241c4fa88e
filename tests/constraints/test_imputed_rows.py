"""Every imputed row satisfies the rules, and is drawn from the right conditional."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from compatimpute import AdditiveBaselineImputer, InteractionCompatibleImputer

ROW_COUNT = 250


def plant_total(z, rng):
    step = rng.choice([1, 0.1, 0])
    parts = np.exp(1.5 + 0.3 * z + 0.4 * rng.normal(size=(3, len(z))))
    a, b, c = np.rint(parts / step) * step if step else parts
    X = pd.DataFrame({"x": a, "b": b, "c": c, "subtotal": a + b, "total": a + b + c})
    return (
        X,
        {},
        lambda d: (
            np.isclose(d.x + d.b, d.subtotal)
            & np.isclose(d.subtotal + d.c, d.total)
            & (d[["x", "b", "c"]].min(axis=1) >= 0)
        ),
    )


def plant_indicators(z, rng):
    level = np.digitize(z + rng.normal(size=len(z)), [-0.6, 0.6])
    X = pd.DataFrame({name: level == k for k, name in enumerate(["x", "b", "c"])}, dtype=float)
    return X, {}, lambda d: (d.x + d.b + d.c == 1) & d[["x", "b", "c"]].isin([0, 1]).all(axis=1)


def plant_band(z, rng):
    edges, right = [-np.inf, 40, 49, 53, np.inf], bool(rng.integers(2))
    age = np.rint(48 + 4 * z + rng.normal(0, 5, len(z)))
    age[:6] = 39, 40, 41, 52, 53, 54
    X = pd.DataFrame({"x": age, "band": pd.cut(age, edges, right=right, labels=list("wxyz"))})
    return X, {}, lambda d: pd.cut(d.x, edges, right=right, labels=list("wxyz")) == d.band


def plant_ratio(z, rng):
    weight, height = np.exp([[4.3], [0.5]] + [[0.15], [0.05]] * (z + rng.normal(size=(2, len(z)))))
    X = pd.DataFrame({"x": weight / height**2, "weight": weight, "height": height})
    options = {"derived": {"x": "weight / height**2"}}
    return X, options, lambda d: np.isclose(d.x, d.weight / d.height**2, rtol=1e-9)


def plant_ordered_columns(z, rng):
    first, second, third = np.cumsum(rng.exponential(2, (3, len(z))), axis=0).round(rng.integers(3))
    X = pd.DataFrame({"x": first, "second": second, "third": third})
    options = {"bounds": {"x": (0, "second"), "third": ("second", None)}}
    return X, options, lambda d: (d.x >= 0) & (d.x <= d.second) & (d.second <= d.third)


def plant_nested_skip_patterns(z, rng):
    status = np.array(["never", "former", "current"])[
        np.digitize(z + rng.normal(size=len(z)), [-0.5, 0.3])
    ]
    daily = (status == "current") * np.ceil(rng.lognormal(2.3, 0.6, len(z)))
    brand = np.where(daily > 0, rng.choice(["red", "blue"], len(z)), "no brand")
    X = pd.DataFrame({"x": daily, "status": status, "brand": brand})
    patterns = {"x": ("status != 'current'", 0), "brand": ("x == 0", "no brand")}
    return (
        X,
        {"skip_patterns": patterns},
        lambda d: ((d.status != "current") == (d.x == 0)) & ((d.x == 0) == (d.brand == "no brand")),
    )


@pytest.mark.parametrize(
    "plant",
    [
        plant_total,
        plant_indicators,
        plant_band,
        plant_ratio,
        plant_ordered_columns,
        plant_nested_skip_patterns,
    ],
)
@settings(max_examples=2, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(seed=st.integers(0, 2**20), rate=st.floats(0.1, 0.3), is_baseline=st.booleans())
def test_no_completion_violates_a_planted_relation(plant, seed, rate, is_baseline):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=ROW_COUNT)
    full, options, is_valid = plant(z, rng)
    y = z + (full["x"] / full["x"].std()).to_numpy() + rng.normal(size=ROW_COUNT)
    y[-10:] = np.nan
    mask = rng.random(full.shape) < rate
    mask[:6] = False
    X, new = full.mask(mask).assign(z=z), full.mask(rng.random(full.shape) < 0.5).assign(z=z)[:40]
    imputer = AdditiveBaselineImputer() if is_baseline else InteractionCompatibleImputer("x + z")
    imputations = imputer.set_params(random_state=seed, **options).fit_impute(X, y, 2)
    imputer = pickle.loads(pickle.dumps(imputer))
    completions = [
        imputer.transform(new),
        *imputer.transform_draws(new, 2),
        imputer.impute(new, y[:40], 1)[0],
    ]
    for incomplete, tables in [(X, imputations), (new, completions)]:
        for table in tables:
            assert table.notna().all(axis=None) and is_valid(table).all()
            pd.testing.assert_frame_equal(table.mask(incomplete.isna()), incomplete)
    pd.testing.assert_frame_equal(imputer.transform(new[5:9]), completions[0][5:9])


def test_relations_extrapolate_and_yield_to_observed_values():
    rng = np.random.default_rng(0)
    a, b, age = *rng.poisson(3, (2, ROW_COUNT)), rng.integers(20, 80, ROW_COUNT)
    X = pd.DataFrame({"a": a, "b": b, "total": a + b, "age": age, "decade": age // 10}, dtype=float)
    imputer = AdditiveBaselineImputer(random_state=0).fit(X)
    new = pd.DataFrame(
        [[500, np.nan, 1200, 104, np.nan], [np.nan, np.nan, 900, np.nan, 3], [1, 1, 7, 25, 6]],
        columns=X.columns,
    )
    for table in imputer.transform(new), imputer.transform_draws(new, 1)[0], imputer.impute(new)[0]:
        assert table.iloc[0].tolist() == [500, 700, 1200, 104, 10]
        assert table.a[1] + table.b[1] == pytest.approx(900) and 30 <= table.age[1] < 40
        assert table.iloc[2].tolist() == [1, 1, 7, 25, 6]


def test_parts_given_their_total_have_the_exact_conditional():
    """Given a + b = t and y = a + e, all standard normal, a is N((t + y) / 3, 1 / 3)."""
    a, b, error = np.random.default_rng(0).normal(size=(3, 2000))
    X, y = pd.DataFrame({"a": a, "b": b, "t": a + b}), a + error
    X.loc[:499, ["a", "b"]] = np.nan
    imputations = InteractionCompatibleImputer("a + b", random_state=0).fit_impute(X, y, 8)
    residuals = np.array([(table.a - (table.t + y) / 3)[:500] for table in imputations])
    assert residuals.var() == pytest.approx(1 / 3, rel=0.12)
    assert abs(np.corrcoef(residuals.mean(axis=0), y[:500])[0, 1]) < 0.25


def test_parts_with_point_masses_keep_their_proportion_of_zeros():
    rng = np.random.default_rng(0)
    a, b = (rng.random((2, 1200)) < 0.6) * rng.lognormal(3, 0.5, (2, 1200)).round(2)
    X = pd.DataFrame({"a": a, "b": b, "total": a + b})
    X.loc[:399, ["a", "b"]] = np.nan
    imputations = AdditiveBaselineImputer(random_state=0).fit_impute(X, n_imputations=4)
    both_positive = np.mean([(table.a * table.b > 0)[:400] for table in imputations])
    assert both_positive == pytest.approx((a * b > 0)[:400].mean(), abs=0.06)


def test_censored_values_follow_the_truncated_distribution():
    rng = np.random.default_rng(0)
    log_x, limit = rng.normal(size=3000), rng.choice([0.5, 0.8], 3000)
    y = log_x + rng.normal(size=3000)
    is_censored = np.exp(log_x) < limit
    X = pd.DataFrame({"x": np.where(is_censored, np.nan, np.exp(log_x)), "lod": limit})
    imputer = InteractionCompatibleImputer(
        "log(x)", missing_bounds={"x": (0, "lod")}, random_state=0
    )
    imputations = imputer.fit_impute(X, y, 8)
    assert imputer.predictors_["x"] == "lognormal"
    assert imputations.pool().params["log(x)"] == pytest.approx(
        np.polyfit(log_x, y, 1)[0], abs=0.04
    )
    for table in imputations[0], imputer.transform(X):
        assert (table.x < limit)[is_censored].all()
        assert table.x[is_censored].mean() == pytest.approx(
            np.exp(log_x[is_censored]).mean(), rel=0.05
        )


def simulate_smoking(row_count):
    rng = np.random.default_rng(0)
    smokes = (rng.random(row_count) < 0.4).astype(float)
    daily = smokes * np.ceil(rng.lognormal(2.6, 0.4, row_count))
    y = 1.2 * smokes + 0.05 * daily + rng.normal(size=row_count)
    return pd.DataFrame({"smokes": smokes, "daily": daily}), y


def test_skip_pattern_with_an_incomplete_condition_recovers_the_coefficients():
    full, y = simulate_smoking(3000)
    X = full.mask(np.random.default_rng(1).random(full.shape) < np.where(y > 1, 0.4, 0.1)[:, None])
    X["daily"] = X["daily"].where(X["smokes"] == 1)
    imputer = InteractionCompatibleImputer(
        "smokes + daily", skip_patterns={"daily": ("smokes == 0", 0)}, random_state=0
    )
    imputations = imputer.fit_impute(X, y, 8)
    expected = np.linalg.lstsq(np.c_[np.ones(3000), full], y)[0]
    pooled = imputations.pool()
    assert (np.abs(pooled.params - expected) < 2.5 * pooled.bse).all()
    assert imputations[0]["smokes"].mean() == pytest.approx(full["smokes"].mean(), abs=0.02)
    assert imputer.constraints_ == ["daily = 0 where smokes == 0"]


def test_undeclared_skip_pattern_warns():
    X, y = simulate_smoking(300)
    X["daily"] = X["daily"].where(X["smokes"] == 1)
    with pytest.warns(UserWarning, match="'daily' wherever smokes == 0.*skip_patterns="):
        InteractionCompatibleImputer("smokes + daily", random_state=0).fit_impute(X, y, 2)


def test_undeclared_skip_pattern_converges_quickly():
    X, y = simulate_smoking(1500)
    keep = (X["smokes"] == 1) & (X.index % 4 == 0) | (X["smokes"] == 0)
    X["daily"] = X["daily"].where(X["smokes"] == 1)
    imputer = InteractionCompatibleImputer("smokes + daily", random_state=0).fit(X[keep], y[keep])
    assert imputer.n_iter_ < 80


def test_clustered_rows_satisfy_the_rules():
    rng = np.random.default_rng(0)
    school = np.arange(200) // 10
    a, b, y = rng.normal(size=(3, 200)) + rng.normal(size=(3, 20))[:, school]
    X = pd.DataFrame({"a": a, "b": b, "total": a + b}).mask(rng.random((200, 3)) < 0.25)
    imputer = InteractionCompatibleImputer("total + (1 | school)", random_state=0)
    for table in imputer.fit_transform(X := X.assign(school=school), y), imputer.transform(X):
        np.testing.assert_allclose(table.a + table.b, table.total, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"a": (None, "b")}}, r"'a <= b' cannot hold in 1 row\(s\), at indices 3,"),
        ({"derived": {"c": "a + b"}}, r"'c = a \+ b' cannot hold in 1 row\(s\), at indices 5,"),
        ({"skip_patterns": {"a": ("b > 48", 0)}}, "'a = 0 where b > 48' cannot hold.*indices 39,"),
        (
            {"missing_bounds": {"a": ("b + 1", None)}, "bounds": {"a": (None, "b + 0.5")}},
            "indices 7, given their observed values and the rules 'a ",
        ),
        ({"derived": {"a": "c - b", "c": "a + b"}}, "depend on each other in a cycle"),
        ({"derived": {"c": "a + c"}}, "must be an expression of other columns"),
        ({"derived": {"c": "__import__('os').getcwd()"}}, "not an allowed function"),
        ({"bounds": {"a": (0, "bb")}}, r"In bounds\['a'\]"),
        ({"missing_bounds": {"a": (2, 1)}}, "low below high"),
        ({"skip_patterns": {"a": "b == 0"}}, r"must be a pair \(condition, value\)"),
        ({"skip_patterns": {"a": ("b == 0", None)}}, "needs a finite number"),
    ],
)
def test_invalid_rule_is_refused(options, message):
    X = pd.DataFrame({"a": np.arange(40.0) % 7, "b": np.arange(40.0) + 10})
    X.loc[3, "a"] = 13.5
    X["c"] = X["a"] + X["b"] + 9 * (X.index == 5)
    X.loc[7, "a"] = np.nan
    with pytest.raises(ValueError, match=message):
        AdditiveBaselineImputer(**options).fit(X)


@pytest.mark.parametrize("decimals", [1, 12])
def test_positive_parts_of_a_total_leave_their_initial_bound(decimals):
    rng = np.random.default_rng(0)
    z = rng.normal(size=400)
    a, b = np.exp(1.5 + 0.5 * z + 0.5 * rng.normal(size=(2, 400))).round(decimals)
    full = pd.DataFrame({"a": a, "b": b, "total": a + b})
    X = full.mask(rng.random(full.shape) < 0.3).assign(z=z)
    for table in InteractionCompatibleImputer("a + z", random_state=0).fit_impute(X, a + z, 4):
        assert (table[["a", "b"]] > 0).all(axis=None)
        np.testing.assert_allclose(table.a, table.a.round(decimals), atol=1e-9)
