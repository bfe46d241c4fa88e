"""The models that depend on a column's missing fraction, against known values."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from compatimpute import InteractionCompatibleImputer


def test_a_complete_factor_is_predicted_by_discriminant_analysis():
    rng = np.random.default_rng(0)
    codes = rng.choice(4, 3000, p=[0.1, 0.2, 0.3, 0.4])
    numbers = rng.normal(size=(4, 3))[codes] + rng.normal(size=(3000, 3)) @ np.tri(3)
    X = pd.DataFrame(numbers, columns=list("uvw")).assign(g=np.array(list("abcd"))[codes])
    imputer = InteractionCompatibleImputer("u", predictors="normal", random_state=0)
    imputer.fit(X, rng.normal(size=3000))
    reference = LinearDiscriminantAnalysis().fit(numbers, X["g"])
    new = X.assign(g=X["g"].where(X.index < 1))
    assert np.mean(imputer.transform(new)["g"] == reference.predict(numbers)) > 0.98
    draws = pd.concat(imputer.impute(new.iloc[[0] + [1] * 200]))["g"].drop(0)
    frequencies = [np.mean(draws == level) for level in "abcd"]
    np.testing.assert_allclose(frequencies, reference.predict_proba(numbers[1:2])[0], atol=0.04)


@pytest.mark.parametrize("kind", ["binary", "ordinal", "count", "semicontinuous"])
def test_closed_form_models_predict_the_conditional_mean(kind):
    rng = np.random.default_rng(0)
    z = rng.normal(size=6000)
    x, mean = {
        "binary": (rng.random(6000) < expit(z), expit(z)),
        "ordinal": (rng.binomial(4, expit(z / 2)), 4 * expit(z / 2)),
        "count": (rng.poisson(np.exp(1 + z / 5)), np.exp(1 + z / 5)),
        "semicontinuous": ((rng.random(6000) < 0.5) * rng.normal(9 + z), (9 + z) / 2),
    }[kind]
    X = pd.DataFrame({"x": x.astype(float), "z": z})
    imputer = InteractionCompatibleImputer("z", random_state=0).fit(X, rng.normal(size=6000))
    assert imputer.predictors_["x"] == kind
    draws = np.mean([table["x"] for table in imputer.impute(X.assign(x=np.nan), None, 4)], axis=0)
    errors = pd.Series(draws - mean).groupby(pd.qcut(z, 3, labels=False)).mean()
    assert errors.abs().max() < 0.09 * x.std()


def test_a_factor_with_many_levels_keeps_its_effects():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(40, size=2000), rng.normal(size=(40, 2))
    z, y = (effects[codes] + 0.5 * rng.normal(size=(2000, 2))).T
    is_missing = rng.random(2000) < 0.25
    X = pd.DataFrame({"z": z, "g": pd.Series(codes, dtype="category").mask(is_missing)})
    imputer = InteractionCompatibleImputer("g", robust=False, random_state=0)  # the model alone
    imputed = imputer.fit_transform(X, y)["g"]
    residuals = (np.c_[z, y] - effects[imputed.astype(int)])[is_missing]
    np.testing.assert_allclose(residuals.std(axis=0), 0.5, atol=0.08)


@pytest.mark.parametrize("is_binary", [False, True])
def test_a_mostly_missing_column_converges_quickly_without_bias(is_binary):
    """Missingness depends on y, so neither complete cases nor imputation without y would do."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(8000, 8))).add_prefix("x")
    X["x0"] += 0.5 * X["x1"]
    eta = 0.6 * X["x0"] + 0.5 * X["x1"]
    y = (eta + rng.logistic(size=8000) > 0) * 1 if is_binary else eta + rng.normal(size=8000)
    expected = (smf.logit if is_binary else smf.ols)("y ~ x0 + x1", X.assign(y=y))
    expected = expected.fit(disp=False) if is_binary else expected.fit()
    X["x0"] = X["x0"].mask(rng.random(8000) < np.where(y > y.mean(), 0.9, 0.7))
    imputer = InteractionCompatibleImputer(random_state=0)
    pooled = imputer.fit_impute(X, y, 32).pool("x0 + x1")
    assert imputer.n_iter_ <= 50
    assert (np.abs(pooled.params - expected.params) < 3.5 * pooled.bse).all()
    assert (pooled.bse < 0.12).all()
