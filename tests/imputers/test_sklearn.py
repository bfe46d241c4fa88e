"""The imputers as scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from compatimpute import (
    AdditiveBaselineImputer,
    InteractionCompatibleImputer,
    OrdinalOutcomeImputer,
)
from tests.tables import make_mixed_table, make_simple_table

CLASSES = [InteractionCompatibleImputer, OrdinalOutcomeImputer, AdditiveBaselineImputer]


@pytest.fixture(params=CLASSES)
def imputer(request):
    return request.param(random_state=0)


@pytest.fixture
def data():
    X, y = make_simple_table()
    return X, np.digitize(y, [-1, 1])


@parametrize_with_checks([cls() for cls in CLASSES])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_in_parallel(imputer, data):
    pipeline = make_pipeline(imputer, LogisticRegression())
    grid = {f"{pipeline.steps[0][0]}__add_indicator": [False, True]}
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2, error_score="raise").fit(*data)
    assert search.best_score_ > 0.5


def test_column_transformer_passes_y_and_names(imputer, data):
    columns = ColumnTransformer([("i", imputer, ["x", "z"])], remainder="passthrough")
    imputed = columns.set_output(transform="pandas").fit_transform(*data)
    assert list(imputed) == ["i__x", "i__z", "remainder__w"]
    assert imputed.notna().all(axis=None)


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_set_output_names_the_indicators(imputer, data, container):
    imputer.set_params(add_indicator=True).set_output(transform=container)
    imputed = imputer.fit_transform(data[0].to_numpy(), data[1])
    assert list(imputed.columns) == ["x0", "x1", "x2", "missingindicator_x0", "missingindicator_x1"]
    np.testing.assert_array_equal(imputed["missingindicator_x0"], data[0]["x"].isna())


def test_clone_and_pickle_reproduce_the_results(imputer, data):
    imputed = imputer.fit_transform(*data)
    assert_frame_equal(clone(imputer).fit_transform(*data), imputed)
    copy = pickle.loads(pickle.dumps(imputer))
    assert_frame_equal(copy.transform(data[0]), imputer.transform(data[0]))
    imputations = imputer.impute(*data, n_imputations=3)
    assert_frame_equal(copy.impute(*data, n_imputations=3)[2], imputations[2])
    assert_frame_equal(pickle.loads(pickle.dumps(imputations))[1], imputations[1])


@pytest.mark.parametrize("seed", [np.random.RandomState, np.random.default_rng, int])
def test_every_random_state_type_is_reproducible(imputer, data, seed):
    first, again, other = (
        imputer.set_params(random_state=seed(number)).fit_transform(*data) for number in (1, 1, 2)
    )
    assert first.equals(again) and not first.equals(other)


def test_single_row_is_imputed_as_in_a_batch():
    X, y = make_mixed_table()
    imputer = InteractionCompatibleImputer("normal * lognormal", random_state=0).fit(X, y)
    for impute in (imputer.transform, lambda rows: imputer.transform_draws(rows, 2)[1]):
        single_rows = pd.concat([impute(X.iloc[[i]]) for i in range(20)])
        assert_frame_equal(single_rows, impute(X).iloc[:20], check_dtype=False, rtol=1e-10)


def test_without_sampling_fit_transform_is_transform(imputer, data):
    imputer.set_params(sample_posterior=False)
    assert_frame_equal(imputer.fit_transform(*data), imputer.transform(data[0]))


def test_fit_keeps_no_training_rows():
    sizes = [
        len(
            pickle.dumps(
                InteractionCompatibleImputer("x * z", random_state=0).fit(*make_simple_table(n))
            )
        )
        for n in (3000, 30_000)
    ]
    assert sizes[1] < sizes[0] * 1.2 < 30_000


def test_inputs_are_not_modified(imputer, data):
    X, y = data[0].to_numpy().copy(), data[1].astype(float)
    y[:5] = np.nan
    before = X.copy(), y.copy()
    imputer.fit_impute(X, y, 2)[0][:] = 0
    imputer.transform(X)[:] = 0
    imputer.impute(X, y, 2).outcomes[0][:] = 0
    np.testing.assert_array_equal(X, before[0])
    np.testing.assert_array_equal(y, before[1])


def test_reaching_max_iter_is_reported(imputer, data):
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        imputations = imputer.set_params(max_iter=3).fit_impute(*data)
    assert (imputer.converged_, imputer.n_iter_, len(imputations)) == (False, 3, 20)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_iter": 0}, "max_iter must be a whole number"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"verbose": "loud"}, "verbose must be"),
        ({"random_state": "a"}, "random_state must be"),
        ({"add_indicator": "yes"}, "add_indicator must be"),
        ({"predictors": "gamma"}, "'normal', 'lognormal'"),
        ({"predictors": {"xx": "normal"}}, "closest name is 'x'"),
        ({"predictors": {"x": "lognormal"}}, "'x'.*not positive"),
        ({"predictors": {"x": "binary"}}, "'x'.*distinct values"),
        ({"predictors": {"x": "count"}}, "'x'.*non-negative integers"),
        ({"bounds": (0, 1)}, "bounds must be a dict"),
        ({"bounds": {"x": (1, 0)}}, "low below high"),
        ({"bounds": {"x": (0, None)}}, "'x' has observed values outside"),
    ],
)
def test_invalid_parameters_raise_with_the_valid_values(imputer, data, parameters, message):
    with pytest.raises(ValueError, match=message):
        imputer.set_params(**parameters).fit(*data)


def test_invalid_calls_raise_descriptive_errors(imputer, data):
    with pytest.raises(NotFittedError):
        imputer.transform(data[0])
    if not isinstance(imputer, AdditiveBaselineImputer):
        with pytest.raises(ValueError, match="Pass the outcome"):
            imputer.fit(data[0])
    with pytest.raises(ValueError, match="n_imputations"):
        imputer.fit_impute(*data, n_imputations=0)


@pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 2], [0, "b", 2]])
def test_reordered_columns_raise(imputer, data, names):
    X = data[0].set_axis(names, axis=1)
    assert list(imputer.fit_transform(X, data[1])) == names
    with pytest.raises(ValueError, match="same order|fit saw"):
        imputer.transform(X[names[::-1]])
