import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel

from compatimpute.datasets import make_interaction, make_ordinal

parametrize_generators = pytest.mark.parametrize("make", [make_interaction, make_ordinal])


def add_product(X):
    return X.assign(product=X["x"] * X["z"])


@pytest.mark.parametrize(
    ("options", "expected", "noise"),
    [
        ({}, [0, 1, 1, 0.5], 1),
        ({"coef": (2, -1, 0), "intercept": 3, "noise": 0.3}, [3, 2, -1, 0], 0.3),
    ],
)
def test_least_squares_recovers_documented_coefficients(options, expected, noise):
    _, y, complete = make_interaction(20_000, return_complete=True, random_state=0, **options)
    fit = sm.OLS(y, sm.add_constant(add_product(complete))).fit()
    np.testing.assert_allclose(fit.params, expected, atol=0.025)
    assert fit.scale**0.5 == pytest.approx(noise, rel=0.02)
    assert complete["x"].corr(complete["z"]) == pytest.approx(0.3, abs=0.02)


def test_proportional_odds_recovers_documented_coefficients():
    _, y, complete = make_ordinal(10_000, return_complete=True, random_state=0)
    model = OrderedModel(y, add_product(complete), distr="logit")
    params = model.fit(method="bfgs", disp=False).params.to_numpy()
    np.testing.assert_allclose(params[:3], 1, atol=0.08)
    cutpoints = model.transform_threshold_params(params)[1:-1]
    np.testing.assert_allclose(cutpoints, [-1.5, 0, 1.5], atol=0.08)


@parametrize_generators
def test_missingness_depends_only_on_y(make):
    X, y, complete = make(20_000, missing_fraction=0.3, return_complete=True, random_state=1)
    is_missing, score = X["x"].isna(), y.astype(float)
    predictors = complete.assign(y=score / score.std())
    fit = sm.Logit(is_missing, sm.add_constant(predictors)).fit(disp=False)
    np.testing.assert_allclose(fit.params[["x", "z", "y"]], [0, 0, 1], atol=0.08)
    assert is_missing.mean() == pytest.approx(0.3, abs=0.01)
    pd.testing.assert_frame_equal(X.fillna(complete), complete)


@parametrize_generators
def test_complete_data_is_independent_of_missing_fraction(make):
    _, y, complete = make(50, return_complete=True, random_state=2)
    X_again, y_again = make(50, missing_fraction=0, random_state=2)
    pd.testing.assert_frame_equal(X_again, complete)
    pd.testing.assert_series_equal(y_again, y)


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (make_interaction, "n_samples", 0),
        (make_interaction, "missing_fraction", 40),
        (make_interaction, "noise", -1),
        (make_interaction, "coef", (1, 2)),
        (make_ordinal, "correlation", 1),
        (make_ordinal, "cutpoints", (1, 0)),
    ],
)
def test_invalid_parameter_is_named_in_error(make, name, value):
    with pytest.raises(ValueError, match=name):
        make(**{name: value})
