"""Real, mixed and degenerate tables give complete, valid imputations."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from sklearn.datasets import load_diabetes

from compatimpute import (
    AdditiveBaselineImputer,
    InteractionCompatibleImputer,
    OrdinalOutcomeImputer,
)
from tests.tables import (
    REAL_TABLES,
    load_real_table,
    make_mixed_table,
    make_simple_table,
    mask_at_random,
)


def impute_and_check(X, y, formula=None, **options):
    imputed = InteractionCompatibleImputer(formula, random_state=0, **options).fit_transform(X, y)
    assert_observed_unchanged(X, imputed)
    return imputed


def assert_observed_unchanged(X, imputed):
    assert imputed.notna().all(axis=None)
    assert_frame_equal(imputed.mask(X.isna()), X)


def draw_imputed_values(column, X, y, formula=None, **options):
    imputer = InteractionCompatibleImputer(formula, random_state=0, **options)
    return np.concatenate([t[column][X[column].isna()] for t in imputer.fit_impute(X, y)])


@pytest.mark.parametrize("name", REAL_TABLES)
def test_real_tables_converge_to_values_in_the_support(name):
    X, y, formula = load_real_table(name)
    cls = OrdinalOutcomeImputer if name == "pbc" else InteractionCompatibleImputer
    imputer = cls(formula, random_state=0)
    imputations = imputer.fit_impute(X, y)
    assert imputer.converged_
    assert_observed_unchanged(X, imputations[0])
    assert imputations.outcomes[0].notna().all()
    for column, values in pd.concat(imputations).select_dtypes("number").items():
        assert 0 <= values.min() <= values.max() < 5 * X[column].max()
        assert X[column].nunique() > 25 or values.isin(X[column]).all()


def test_titanic_keeps_the_interaction_that_the_baseline_shrinks():
    X, y, formula = load_real_table("titanic")
    exact, default, baseline = (
        imputer.fit_impute(X, y, 50).pool(formula).params["age:sex[T.male]"]
        for imputer in (
            InteractionCompatibleImputer(formula, robust=False, random_state=0),
            InteractionCompatibleImputer(formula, random_state=0),
            AdditiveBaselineImputer(random_state=0),
        )
    )
    assert exact == pytest.approx(-0.055, abs=0.005)
    assert -0.06 < default < baseline - 0.002  # the formula omits a product, so it is calibrated
    assert baseline == pytest.approx(-0.045, abs=0.003)  # as IterativeImputer gives


def test_every_kind_is_detected_and_imputed_within_its_support():
    X, y = make_mixed_table(1500)
    imputer = InteractionCompatibleImputer("normal * nominal", random_state=0)
    imputed = imputer.fit_transform(X, y)
    assert imputer.predictors_ == {name: name for name in X}
    assert_observed_unchanged(X, imputed)
    assert (
        imputed["observed"].isin(X["observed"]).all() and imputed["ordinal"].isin(range(1, 6)).all()
    )
    draws = imputed["semicontinuous"][X["semicontinuous"].isna()]
    assert draws.min() == 0 and (draws == 0).mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "kind", ["normal", "lognormal", "flexible", "observed", "semicontinuous", "count"]
)
def test_requested_predictor_kind_is_used(kind):
    X, y = make_simple_table()
    X["x"] = np.ceil(5 * np.exp(X["x"] / 2))
    imputer = InteractionCompatibleImputer("x * z", predictors={"x": kind}, random_state=0)
    assert_observed_unchanged(X, imputer.fit_transform(X, y))
    assert imputer.predictors_["x"] == kind


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.convert_dtypes(),
        lambda X: X.astype({"nominal": "category", "binary": "float", "count": "float"}),
        lambda X: X.set_axis(["a"] * len(X)),
        pl.from_pandas,
    ],
)
def test_other_dtypes_give_the_same_imputations(convert):
    X, y = make_mixed_table(200)
    X = X[["normal", "binary", "nominal", "count"]]
    imputed = InteractionCompatibleImputer(random_state=0).fit_transform(convert(X), y)
    assert list(imputed.dtypes) == list(convert(X).dtypes)
    for name, expected in impute_and_check(X, y).items():
        assert list(imputed[name]) == list(expected)


@pytest.mark.parametrize(
    "convert", [list, np.float32, np.bool_, np.vstack, lambda y: np.where(y, "yes", "no")]
)
def test_binary_outcome_encodings_give_the_same_imputations(convert):
    X, y = make_simple_table()
    y = (y > 0).astype(int)
    assert_frame_equal(impute_and_check(X, convert(y)), impute_and_check(X, y))


@pytest.mark.parametrize(("factor", "offset"), [(1e10, 0), (1e-10, 0), (1, 1e7)])
def test_imputations_are_affine_equivariant(factor, offset):
    X, y = make_simple_table()
    rescaled = impute_and_check(X.assign(x=X["x"] * factor + offset), y * factor + offset, "x * z")
    np.testing.assert_allclose(
        (rescaled["x"] - offset) / factor, impute_and_check(X, y, "x * z")["x"], atol=1e-5
    )


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    n=st.integers(30, 200),
    names=st.lists(
        st.sampled_from(list(make_mixed_table(10)[0])), min_size=1, max_size=4, unique=True
    ),
    factor=st.sampled_from([1e-6, 2.54, 1000]),
)
def test_random_frames_keep_observed_values_and_are_scale_equivariant(seed, n, names, factor):
    X, y = make_mixed_table(n, seed)
    X = X[names].set_axis(np.random.default_rng(seed).integers(0, n, n))
    imputed = impute_and_check(X, y)
    for name in X.select_dtypes("number").columns[:1]:
        rescaled = impute_and_check(X.assign(**{name: X[name] * factor}), y)[name]
        np.testing.assert_allclose(
            rescaled.astype(float), imputed[name].astype(float) * factor, rtol=1e-5
        )


def test_empty_rows_and_missing_outcomes_do_not_bias_the_fit():
    X, y = make_simple_table(4000)
    X.iloc[:800], y[400:1600] = np.nan, np.nan
    imputations = InteractionCompatibleImputer("x * z", random_state=0).fit_impute(X, y)
    assert np.isfinite(imputations.outcomes[0]).all()
    np.testing.assert_allclose(imputations.pool().params, [0, 1, 1, 0.5], atol=0.08)


@pytest.mark.parametrize("noise", [0, 1e-3, 0.05])
def test_collinear_columns_agree_and_keep_their_variance(noise):
    X, y = make_simple_table(600)
    rng = np.random.default_rng(1)
    X["collinear"] = mask_at_random(2 * X["w"] + noise * rng.normal(size=len(X)), 0.3, rng)
    X["w"], X["constant"] = (
        mask_at_random(X["w"], 0.3, rng),
        mask_at_random(np.full(len(X), 7.0), 0.3, rng),
    )
    tables = list(InteractionCompatibleImputer("x * z", random_state=0).fit_impute(X, y))
    assert (tables[0]["constant"] == 7).all()
    residuals = np.array([table["collinear"] - 2 * table["w"] for table in tables])
    assert np.abs(residuals).max() < 0.01 + 6 * noise  # of 12,000 values
    assert residuals.std() == pytest.approx(noise, rel=0.25, abs=1e-9)
    jointly_missing = np.array(
        [table["w"][X["w"].isna() & X["collinear"].isna()] for table in tables]
    )
    assert jointly_missing.std(axis=0, ddof=1).mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    "cls", [InteractionCompatibleImputer, OrdinalOutcomeImputer, AdditiveBaselineImputer]
)
@pytest.mark.parametrize(
    "case",
    [
        "separation",
        "singleton category",
        "singleton level",
        "mostly missing",
        "unseen level",
        "wide",
    ],
)
def test_sparse_data_give_bounded_draws(cls, case):
    X, y = make_simple_table(200)
    rng, y = np.random.default_rng(1), np.digitize(y, [-1, 1])
    if case == "separation":
        y = (X["w"] > 0).to_numpy()
    elif case == "singleton category":
        y[0] = 3
    elif case == "singleton level":
        X["g"] = ["singleton", *mask_at_random(rng.choice(["a", "b"], 199), 0.2, rng)]
    elif case == "mostly missing":
        X["w"] = mask_at_random(X["w"], 0.95, rng)
    elif case == "unseen level":
        X["g"] = np.where(X["x"].isna(), "a", rng.choice(["b", "c"], 200))
    else:
        X, y = pd.DataFrame(rng.normal(size=(20, 30))).mask(rng.random((20, 30)) < 0.1), y[:20]
    imputer = cls(random_state=0)
    imputed = imputer.fit_transform(X, y)
    assert_observed_unchanged(X, imputed)
    for table in (imputed, imputer.transform(X)):
        assert table.select_dtypes("number").abs().max(axis=None) < 12


def test_low_outcome_variance_concentrates_draws_at_true_values():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 500))
    y = 2 * x + z + 0.2 * x * z + 0.07 * rng.normal(size=500)
    imputed = impute_and_check(pd.DataFrame({"x": mask_at_random(x, 0.4, rng), "z": z}), y, "x * z")
    assert np.abs(imputed["x"] - x).max() < 0.25


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("x * z", {}),
        ("log(x) * z", {"predictors": "normal"}),
        ("sqrt(x) + I(z / x)", {}),
        ("bs(x, df=4) + x:z:w", {}),
        ("x * z", {"predictors": "normal", "bounds": {"x": (0, None)}}),
    ],
)
def test_positive_columns_stay_positive_without_mass_at_zero(formula, options):
    X, y = make_simple_table()
    draws = draw_imputed_values("x", X.assign(x=X["x"].abs()), y, formula, **options)
    assert draws.min() > 0 and np.sum(draws < 1e-4) < 5


def test_a_term_of_two_columns_stays_defined():
    X, y = make_simple_table()
    X["x"], y[:40] = X["w"] + np.exp(X["x"]), np.nan
    imputed = impute_and_check(X, y, "log(x - w) + z")
    assert (imputed["x"] > imputed["w"]).all()


def test_levels_follow_declared_order_and_exclude_unobserved_levels():
    X, y = make_simple_table()
    codes = np.where(X["x"].isna(), -1, np.digitize(X["x"], [-0.5, 0.5]))
    first, second = (
        impute_and_check(X.assign(x=pd.Categorical.from_codes(codes, labels, ordered=True)), y)[
            "x"
        ].cat.codes
        for labels in (["low", "mid", "high", "none"], ["a", "b", "c", "d"])
    )
    assert first.equals(second) and first.max() == 2


def test_unknown_category_raises_or_is_treated_as_missing():
    X, y = make_mixed_table(200)
    X = X[["normal", "nominal"]]
    imputer = InteractionCompatibleImputer(handle_unknown="error", random_state=0).fit(X, y)
    with pytest.raises(ValueError, match="'nominal'.*'pink'.*handle_unknown"):
        imputer.transform(X.assign(nominal="pink"))
    imputed = imputer.set_params(handle_unknown="missing").transform(X.assign(nominal="pink"))
    assert_frame_equal(imputed, imputer.transform(X.assign(nominal=None)), check_dtype=False)


@pytest.mark.parametrize("cls", [InteractionCompatibleImputer, AdditiveBaselineImputer])
def test_too_many_model_columns_are_refused(cls):
    with pytest.raises(ValueError, match="5,000"):
        cls().fit(np.random.default_rng(0).normal(size=(10, 5100)), np.arange(10) / 3)


def test_nearly_collinear_columns_converge_near_their_range():
    """Total cholesterol is nearly the sum of three other columns, two of them skewed."""
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    incomplete = X.mask(np.random.default_rng(0).random(X.shape) < 0.3)
    draws = pd.concat(InteractionCompatibleImputer(random_state=0).fit_impute(incomplete, y))
    assert (draws.max() < X.max() + 1.5 * (X.max() - X.min())).all()


def test_count_may_exceed_observed_maximum_but_score_may_not():
    rng = np.random.default_rng(0)
    count, score = rng.poisson(2, 2000), rng.integers(0, 8, 2000)
    count[:3] = 9  # one table in nine would otherwise have no count above 7
    X = pd.DataFrame(
        {"count": np.where(count > 7, np.nan, count), "score": mask_at_random(score, 0.3, rng)}
    )
    imputed = impute_and_check(X, count + score + 0.3 * rng.normal(size=2000), "count + score")
    assert imputed["count"].max() > 7 and imputed["score"].max() == 7
