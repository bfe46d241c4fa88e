"""Derived and collinear columns must not bias the analysis or slow convergence."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from compatimpute import InteractionCompatibleImputer
from tests.scenarios import mask_by_driver

ROW_COUNT = 3000
DERIVATIONS = {
    "band": lambda x, z: pd.cut(x, [-9, -1, -0.3, 0.3, 1, 9]),
    "decile": lambda x, z: pd.qcut(x, 10, labels=False),
    "flag": lambda x, z: pd.array(x > 0),
    "square": lambda x, z: x**2,
    "exponential": lambda x, z: np.exp(x),
    "product": lambda x, z: x * z,
    "sum": lambda x, z: x + z,
}


def simulate_derived_column(derive):
    rng = np.random.default_rng(0)
    z = rng.normal(size=ROW_COUNT)
    x = 0.5 * z + rng.normal(size=ROW_COUNT)
    y = x + z + 0.5 * x * z + rng.normal(size=ROW_COUNT)
    X = pd.DataFrame({"d": derive(x, z), "x": mask_by_driver(x, y, 0.4, rng), "z": z})
    return X.assign(d=X["d"].mask(X["x"].isna())), y


@cache
def impute_derived_column(name):
    X, y = simulate_derived_column(DERIVATIONS[name])
    imputer = InteractionCompatibleImputer("x * z", random_state=0)
    return X, y, imputer, imputer.fit_impute(X, y)


@pytest.fixture(scope="module")
def estimates_without_derived_column():
    X, y = simulate_derived_column(DERIVATIONS["sum"])
    imputer = InteractionCompatibleImputer("x * z", random_state=0)
    return imputer.fit_impute(X[["x", "z"]], y).pool().params


@pytest.mark.parametrize("name", DERIVATIONS)
def test_derived_column_does_not_change_the_estimates(name, estimates_without_derived_column):
    *_, imputer, imputations = impute_derived_column(name)
    expected = estimates_without_derived_column
    assert imputer.derived_ == ["d"] and imputations[0]["d"].notna().all()
    np.testing.assert_allclose(imputations.pool().params, expected, atol=0.02)
    assert not imputations.diagnose().findings


@pytest.mark.parametrize("name", ["decile", "square", "exponential", "product", "sum"])
def test_a_derived_column_follows_the_draws_of_its_source(name):
    X, y, imputer, imputations = impute_derived_column(name)
    for table in (imputations[0], imputer.impute(X, y, 1)[0]):
        error = (table["d"] - DERIVATIONS[name](table["x"], table["z"]))[X["x"].isna()]
        assert error.abs().mean() < 0.1 * X["d"].std()


def test_pooling_a_derived_column_warns():
    *_, imputations = impute_derived_column("square")
    with pytest.warns(UserWarning, match="lacked d"):
        imputations.pool("x * z + d")


def test_a_column_that_adds_information_is_not_derived():
    noisy, y = simulate_derived_column(
        lambda x, z: x + np.random.default_rng(1).normal(size=ROW_COUNT)
    )
    observed_without_source, _ = simulate_derived_column(DERIVATIONS["flag"])
    observed_without_source.loc[observed_without_source["x"].isna().idxmax(), "d"] = True
    unrelated, _ = simulate_derived_column(
        lambda x, z: np.arange(ROW_COUNT) // 100
    )  # as in a table sorted by it
    for X in (noisy, observed_without_source, unrelated.assign(x=np.sign(unrelated["x"]))):
        assert InteractionCompatibleImputer("x * z", random_state=0).fit(X, y).derived_ == []


@pytest.mark.parametrize("relation", ["weight", "copy"])
def test_collinear_columns_are_drawn_jointly_and_preserve_a_quadratic_term(relation):
    rng = np.random.default_rng(0)
    height, bmi = rng.normal(1.7, 0.09, ROW_COUNT), rng.lognormal(3.3, 0.18, ROW_COUNT)
    y = 0.02 * (bmi - 27) ** 2 + rng.normal(size=ROW_COUNT)
    other = {"weight": (bmi * height**2).round(1), "copy": 2 * bmi}[relation]
    X = pd.DataFrame({"bmi": bmi, "other": other, "height": height})
    full = smf.ols("y ~ bmi + I(bmi**2)", X.assign(y=y)).fit().params.iloc[-1]
    X[["bmi", "other"]] = X[["bmi", "other"]].mask(rng.random((ROW_COUNT, 1)) < [0.42, 0.4])
    imputer = InteractionCompatibleImputer("bmi + I(bmi**2)", random_state=0)
    for imputations in (imputer.fit_impute(X, y), imputer.impute(X, y)):
        assert imputer.derived_ == []
        assert imputations.pool().params.iloc[-1] == pytest.approx(full, rel=0.05)
        assert imputations[0][["bmi", "other"]].corr().iloc[0, 1] > 0.8


def test_code_and_its_label_are_drawn_jointly():
    rng = np.random.default_rng(0)
    code = rng.integers(3, size=ROW_COUNT)
    y = code + rng.normal(size=ROW_COUNT)
    X = pd.DataFrame({"code": code, "label": np.array(["b", "c", "a"])[code]})
    X = X.mask(rng.random((ROW_COUNT, 1)) < [0.42, 0.4])
    imputations = InteractionCompatibleImputer("code", random_state=0).fit_impute(X, y)
    assert imputations.pool().params["code"] == pytest.approx(np.polyfit(code, y, 1)[0], abs=0.04)
