import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import check_estimator
from statsmodels.miscmodels.ordinal_model import OrderedModel

from compatimpute.estimators.ordinal_regression import OrdinalRegression
from tests.analysis.helpers import make_data

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GRADES = ["low", "mid", "high"]


@pytest.fixture(scope="module")
def data():
    X, outcomes = make_data(n=1000)
    return X[["x", "z", "g"]], outcomes["ordinal"]


def test_check_estimator():
    # Its tables are separable, and its labels have no order.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Separation|The data contradict|y's labels|Skipping")
        check_estimator(OrdinalRegression())


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_equals_statsmodels(data, link):
    X, y = data
    model = OrdinalRegression("x0 * x1", link=link).fit(X[["x", "z"]].to_numpy(), y)
    exog = np.column_stack([X.x, X.z, X.x * X.z])
    reference = OrderedModel(y, exog, distr=link).fit(method="newton", disp=False)
    assert_array_equal(model.coef_names_, ["x0", "x1", "x0:x1"])
    assert_allclose(model.coef_, reference.params[:3], atol=1e-5)
    cutpoints = reference.model.transform_threshold_params(reference.params)[1:-1]
    assert_allclose(model.cutpoints_, cutpoints, atol=1e-5)
    assert_allclose(model.predict_proba(exog[:, :2]), reference.predict(), atol=1e-5)


@pytest.mark.parametrize("declared_by", ["argument", "dtype"])
def test_probabilities_follow_the_sorted_classes(data, declared_by):
    X, codes = data
    y, categories = np.array(GRADES)[codes], GRADES
    if declared_by == "dtype":
        y, categories = pd.Series(pd.Categorical(y, GRADES, ordered=True)), None
    model = pickle.loads(pickle.dumps(OrdinalRegression(categories=categories).fit(X, y)))
    by_code = OrdinalRegression().fit(X, codes)
    assert model.classes_.tolist() == sorted(GRADES)
    assert model.categories_.tolist() == GRADES
    assert_allclose(log_loss(y, model.predict_proba(X)), log_loss(codes, by_code.predict_proba(X)))
    assert_array_equal(model.predict(X), np.array(GRADES)[by_code.predict(X)])


def test_text_labels_without_an_order_are_never_sorted_alphabetically(data):
    X, codes = data
    with pytest.warns(UserWarning, match="categories="):
        model = OrdinalRegression().fit(X, np.array(GRADES)[codes])
    assert model.categories_.tolist() in (GRADES, GRADES[::-1])


def test_recoded_labels_raise_or_warn(data):
    X, codes = data
    y = np.array(GRADES)[codes]
    with pytest.raises(ValueError, match="does not list"):
        cross_val_predict(OrdinalRegression(categories=GRADES), X, y, method="predict_proba")
    with pytest.warns(UserWarning, match="contradict the category order"):
        cross_val_predict(OrdinalRegression(), X, y, method="predict_proba")


def test_nonproportional_terms_get_a_coefficient_for_each_cutpoint(data):
    X, y = data
    model = OrdinalRegression("g", nonproportional="g").fit(X, y)
    assert model.coef_.shape == (2, 2)
    proportions = pd.crosstab(X.g, y, normalize="index")
    assert_allclose(model.predict_proba(X), proportions.loc[X.g], atol=1e-6)


@pytest.mark.parametrize("nonproportional", [None, "x0"])
def test_separation_gives_moderate_coefficients(nonproportional):
    X, y = 1e3 + np.arange(30.0)[:, None], np.repeat([0, 1, 2], 10)
    with pytest.warns(UserWarning, match="Separation: x0"):
        model = OrdinalRegression(nonproportional=nonproportional).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert model.predict_proba(X)[9].max() < 0.9


def test_collinear_and_constant_columns_do_not_change_predictions(data):
    X, y = data
    wider = X.assign(copy=2 * X.x - X.z, constant=0.1)
    model = OrdinalRegression().fit(wider, y)
    assert_array_equal(model.coef_[-2:], 0)
    assert_allclose(model.predict_proba(wider), OrdinalRegression().fit(X, y).predict_proba(X))


def test_missing_values_and_reordered_columns_raise(data):
    X, y = data
    with pytest.raises(ValueError, match="'z' has missing values"):
        OrdinalRegression().fit(X.assign(z=X.z.mask(X.z > 2)), y)
    with pytest.raises(ValueError, match="y has missing values"):
        OrdinalRegression().fit(X, np.where(X.z > 2, np.nan, y))
    with pytest.raises(ValueError, match="feature names"):
        OrdinalRegression().fit(X, y).predict(X[["z", "x", "g"]])
