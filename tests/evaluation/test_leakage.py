import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

from compatimpute import (
    AdditiveBaselineImputer,
    InteractionCompatibleImputer,
    MultipleImputationClassifier,
    MultipleImputationRegressor,
    OrdinalOutcomeImputer,
    ampute,
    compare_imputers,
)

RNG = np.random.default_rng(0)
COMPLETE = pd.DataFrame(RNG.normal(size=(300, 3)), columns=list("abc"))
X = ampute(COMPLETE, fraction=0.4, mechanism="mcar", random_state=0)
NOISE = RNG.normal(size=300)
COMPATIBLE = InteractionCompatibleImputer(random_state=0)
ORDINAL = OrdinalOutcomeImputer(random_state=0)


def test_no_configuration_predicts_numeric_noise():
    imputers = {
        "draw": COMPATIBLE,
        "means": clone(COMPATIBLE).set_params(sample_posterior=False),
        "indicators": clone(COMPATIBLE).set_params(add_indicator=True),
        "baseline": AdditiveBaselineImputer(random_state=0),
        "averaged": MultipleImputationRegressor(COMPATIBLE, Ridge(), 3),
    }
    assert (compare_imputers(imputers, X, NOISE, Ridge(), cv=2)["score"] < 0.01).all()


def test_no_configuration_classifies_noise():
    estimator = LogisticRegression()
    imputers = {"draw": ORDINAL, "averaged": MultipleImputationClassifier(ORDINAL, estimator, 3)}
    table = compare_imputers(imputers, X, NOISE > 0, estimator, cv=2, scoring="roc_auc")
    assert (table["score"] < 0.5 + 2 * np.sqrt(1 / (3 * len(X)))).all()


@pytest.mark.parametrize(
    "model",
    [COMPATIBLE, MultipleImputationRegressor(COMPATIBLE, Ridge(), 2)],
    ids=["imputer", "ensemble"],
)
def test_held_out_outcomes_do_not_change_held_out_predictions(model):
    predictions = []

    def record_predictions(fitted, X_test, y_test):
        predictions.append(fitted.predict(X_test))
        return 0.0

    y, first_half = COMPLETE["a"].to_numpy() + NOISE, np.arange(300) < 150
    for outcome in (y, np.where(first_half, -y, y)):
        compare_imputers({"model": model}, X, outcome, Ridge(), cv=2, scoring=record_predictions)
    np.testing.assert_array_equal(predictions[0], predictions[2])
    assert not np.allclose(predictions[1], predictions[3])


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (make_pipeline(COMPATIBLE, Ridge()), "predict"),
        (MultipleImputationRegressor(COMPATIBLE, Ridge(), 2), "predict"),
        (MultipleImputationClassifier(ORDINAL, LogisticRegression(), 2), "predict_proba"),
    ],
)
def test_prediction_of_training_rows_does_not_use_their_outcomes(model, method):
    # The columns are independent, so only y has information on a missing value of "a".
    y, is_missing = 3 * COMPLETE["a"] + NOISE, X["a"].isna()
    y = y > 0 if method == "predict_proba" else y
    predictions = getattr(clone(model).fit(X, y), method)(X).reshape(len(X), -1)[:, -1]
    assert abs(np.corrcoef(predictions[is_missing], y[is_missing])[0, 1]) < 0.35
    imputed_with_y = clone(COMPATIBLE).fit_impute(X, y, 1)[0]["a"]
    assert np.corrcoef(imputed_with_y[is_missing], y[is_missing])[0, 1] > 0.5
