"""A fitted pipeline survives skops.io, which stores no code and no pickles."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.impute import IterativeImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from compatimpute import (
    AdditiveBaselineImputer,
    InteractionCompatibleImputer,
    MultipleImputationRegressor,
    OrdinalOutcomeImputer,
    OrdinalRegression,
    SurveyDesign,
)
from tests.tables import make_mixed_table, make_simple_table

X, Y = make_simple_table(150)
GRADES = np.digitize(Y, [-1, 1])
SURVIVAL = np.column_stack([np.exp(-Y / 3), np.arange(150) % 3])
EXTENDED = X.assign(
    group=np.arange(150) % 10,
    site=np.array(["a", "b", "c"])[np.arange(150) % 3],
    day=pd.Series(pd.date_range("2020", periods=150, tz="Europe/Oslo")).mask(X.index % 9 == 0),
    id=[f"P{k}" for k in range(150)],
)


def save_and_load(model):
    data = skops.io.dumps(model)
    untrusted = skops.io.get_untrusted_types(data=data)
    return skops.io.loads(data, trusted=untrusted)


@pytest.mark.parametrize(
    ("imputer", "X", "y"),
    [
        (InteractionCompatibleImputer("normal * log(lognormal)"), *make_mixed_table(100)),
        (InteractionCompatibleImputer("ns(x, df=3) + I(z > 0)"), X, np.column_stack([Y, Y**2])),
        (InteractionCompatibleImputer("x + z + strata(site)"), EXTENDED, SURVIVAL),
        (InteractionCompatibleImputer("x + (1 + x | group)"), EXTENDED[["x", "group"]], Y),
        (
            InteractionCompatibleImputer(
                "x", survey=SurveyDesign(strata="site"), derived={"total": "x + w"}
            ),
            EXTENDED[["x", "w", "site"]].assign(total=X["x"] + X["w"]),
            Y,
        ),
        (OrdinalOutcomeImputer("x + z", link="probit", nonproportional="z"), X, GRADES),
        (AdditiveBaselineImputer(add_indicator=True), X, GRADES),
    ],
)
def test_imputer_gives_the_same_results(imputer, X, y):
    imputer.set_params(random_state=0).fit(X, y).transform(X)  # Cached state is saved too.
    loaded = save_and_load(imputer)
    assert loaded.transform(X).equals(imputer.transform(X))
    assert loaded.impute(X, y, 1)[0].equals(imputer.impute(X, y, 1)[0])


def test_calibrated_imputer_gives_the_same_imputations():
    X, y = make_simple_table(1000)
    y = np.maximum(y, 0)
    y[:100] = np.nan
    imputer = InteractionCompatibleImputer("x * z", random_state=0).fit(X, y)
    loaded = save_and_load(imputer)
    assert "x" in loaded.calibrated_
    actual, expected = loaded.impute(X, y, 1), imputer.impute(X, y, 1)
    assert actual[0].equals(expected[0])
    np.testing.assert_array_equal(actual.outcomes[0], expected.outcomes[0])


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(OrdinalOutcomeImputer(random_state=0), OrdinalRegression("x * z")),
        MultipleImputationRegressor(InteractionCompatibleImputer(random_state=0), Ridge(), 2),
        MultipleImputationRegressor(
            IterativeImputer(sample_posterior=True, max_iter=2), Ridge(), 2
        ),
    ],
)
def test_predictor_gives_the_same_predictions(model):
    expected = model.fit(X, GRADES).predict(X)
    np.testing.assert_array_equal(save_and_load(model).predict(X), expected)
