import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator

from compatimpute import (
    AdditiveBaselineImputer,
    InteractionCompatibleImputer,
    MultipleImputationClassifier,
    MultipleImputationRegressor,
)
from compatimpute.datasets import make_interaction, make_ordinal

COMPATIBLE = InteractionCompatibleImputer("x * z", random_state=0)
ITERATIVE = IterativeImputer(sample_posterior=True, max_iter=2, random_state=0)
PRODUCTS = make_pipeline(PolynomialFeatures(interaction_only=True), LinearRegression())
X, Y = make_interaction(300, random_state=0)
parametrize_imputers = pytest.mark.parametrize(
    "imputer", [COMPATIBLE, ITERATIVE], ids=["compatible", "iterative"]
)


@pytest.mark.parametrize(
    "model",
    [
        MultipleImputationRegressor(InteractionCompatibleImputer(), Ridge(), 2),
        MultipleImputationClassifier(AdditiveBaselineImputer(), LogisticRegression(tol=1e-8), 2),
    ],
    ids=["regressor", "classifier"],
)
def test_scikit_learn_conventions(model):
    results = check_estimator(model, on_skip=None, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_mean_and_std_match_true_model():
    # Given z, x is normal with mean 0.3 z and variance 0.91, and y's slope in x is 1 + 0.5 z.
    model = MultipleImputationRegressor(COMPATIBLE, PRODUCTS, 30)
    model.fit(*make_interaction(5000, random_state=1))
    z = np.array([-1.0, 0.0, 1.5])
    mean, std = model.predict(pd.DataFrame({"x": np.nan, "z": z}), return_std=True)
    np.testing.assert_allclose(mean, z + 0.3 * z * (1 + 0.5 * z), atol=0.12)
    np.testing.assert_allclose(std, np.sqrt(0.91) * (1 + 0.5 * z), rtol=0.12)


@parametrize_imputers
def test_a_prediction_depends_only_on_its_row(imputer):
    model = MultipleImputationRegressor(imputer, PRODUCTS, 3).fit(X, Y)
    mean, std = model.predict(X, return_std=True)
    np.testing.assert_array_equal(std > 0, X["x"].isna())
    np.testing.assert_array_equal(model.predict(X, return_std=True), (mean, std))
    np.testing.assert_allclose(model.predict(X[::-1])[::-1], mean)
    row = np.flatnonzero(X["x"].isna())[5]
    np.testing.assert_allclose(model.predict(X.iloc[[row]]), mean[row])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), mean)


@parametrize_imputers
def test_imputations_are_distinct_and_reproducible(imputer):
    def fit_slopes(**options):
        model = MultipleImputationRegressor(imputer, Ridge(), 3, **options).fit(X, Y)
        return [estimator.coef_[0] for estimator in model.estimators_]

    first = fit_slopes()
    assert len(set(first)) == 3
    assert fit_slopes() == first
    assert fit_slopes(random_state=1) != first


def test_return_std_raises_for_deterministic_imputer():
    model = MultipleImputationRegressor(SimpleImputer(), Ridge(), 2).fit(X, Y)
    plain = make_pipeline(SimpleImputer(), Ridge()).fit(X, Y)
    np.testing.assert_allclose(model.predict(X), plain.predict(X))
    with pytest.raises(ValueError, match="sample_posterior=True"):
        model.predict(X, return_std=True)


@parametrize_imputers
def test_sample_weight_stays_aligned_when_y_is_missing(imputer):
    complete, y = make_interaction(100, missing_fraction=0, random_state=0)
    weights = np.arange(100) % 4
    model = MultipleImputationRegressor(imputer, PRODUCTS, 2)
    model.fit(complete, y.mask(y.index < 30), sample_weight=weights)
    design = PolynomialFeatures(interaction_only=True).fit_transform(complete)
    expected = LinearRegression().fit(design[30:], y[30:], weights[30:]).predict(design)
    np.testing.assert_allclose(model.predict(complete), expected)


def test_classes_are_sorted_for_ordered_categorical_y():
    X, y = make_ordinal(300, cutpoints=(-1, 1), random_state=0)
    y = y.cat.rename_categories(["low", "mid", "high"]).mask(y.index < 10)
    model = MultipleImputationClassifier(COMPATIBLE, LogisticRegression(), 3).fit(X, y)
    assert model.classes_.tolist() == ["high", "low", "mid"]
    extremes = pd.DataFrame({"x": [3, -2], "z": [3, -2]})
    assert model.predict_proba(extremes).argmax(axis=1).tolist() == [0, 1]
    assert model.predict(extremes).tolist() == ["high", "low"]


@pytest.mark.parametrize(("family", "expected"), [("auto", "multinomial"), ("poisson", "poisson")])
def test_many_integer_classes_are_treated_as_categorical(family, expected):
    rng = np.random.default_rng(0)
    y = rng.integers(12, size=600)
    X = pd.DataFrame({"x": rng.normal(y % 2, 1)}).mask(rng.random((600, 1)) < 0.3)
    imputer = InteractionCompatibleImputer(family=family, random_state=0)
    model = MultipleImputationClassifier(imputer, LogisticRegression(), 2).fit(X, y)
    assert model.imputers_[0].family_ == expected
    assert model.classes_.tolist() == list(range(12))


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, lambda y: pd.array(y)])
def test_classifiers_without_predict_proba_use_majority_vote(container):
    y = container([None, *(Y[1:] > 0).tolist()])
    model = MultipleImputationClassifier(ITERATIVE, RidgeClassifier(), 3).fit(pl.from_pandas(X), y)
    assert not hasattr(model, "predict_proba")
    assert np.mean(model.predict(pl.from_pandas(X)) == (Y > 0)) > 0.7


def test_nested_parameters_are_tuned():
    grid = {"imputer__formula": ["x * z"], "estimator__alpha": [1e6, 1.0]}
    model = MultipleImputationRegressor(InteractionCompatibleImputer(), Ridge(), 2, random_state=0)
    best = GridSearchCV(model, grid, cv=2).fit(X, Y).best_estimator_
    assert best.estimators_[0].alpha == 1.0 and best.imputers_[0].formula == "x * z"


def test_swapped_arguments_and_misaligned_y_raise():
    with pytest.raises(ValueError, match="imputer must have a transform"):
        MultipleImputationRegressor(Ridge(), COMPATIBLE).fit(X, Y)
    with pytest.raises(ValueError, match="another order"):
        MultipleImputationRegressor(ITERATIVE, Ridge()).fit(X, Y[::-1])
