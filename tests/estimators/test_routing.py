"""Metadata routing, fit parameters and callbacks in every estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.callback import AutoPropagatedCallbackMixin, FitCallback, ScoringMonitor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import accuracy_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from compatimpute import (
    AdditiveBaselineImputer,
    InteractionCompatibleImputer,
    MultipleImputationClassifier,
    MultipleImputationRegressor,
    OrdinalOutcomeImputer,
    OrdinalRegression,
)
from compatimpute.datasets import make_interaction

X, Y = make_interaction(120, random_state=0)
COMPLETE, _ = make_interaction(120, missing_fraction=0, random_state=0)
GRADES = np.digitize(Y, [-1, 1])
WEIGHTS = np.arange(120) % 4
FOLD = np.arange(80), np.arange(80, 120)
IMPUTER = InteractionCompatibleImputer("x * z", random_state=0)
ESTIMATORS = [
    IMPUTER,
    OrdinalOutcomeImputer(random_state=0),
    AdditiveBaselineImputer(random_state=0),
    OrdinalRegression(),
    MultipleImputationRegressor(IMPUTER, Ridge(), 2),
    MultipleImputationClassifier(IMPUTER, LogisticRegression(), 2),
]


class Recorder(FitCallback):
    def __init__(self):
        self.events = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.estimator_name}")

    def on_fit_task_end(self, estimator, context, *, tag=None):
        self.events.append(f"end {context.estimator_name} {tag}")

    def teardown(self, estimator, context):
        self.events.append("teardown")


class PropagatedRecorder(AutoPropagatedCallbackMixin, Recorder):
    max_propagation_depth = 1


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda x: type(x).__name__)
def test_callbacks_receive_routed_metadata(estimator, routing):
    recorder, name = Recorder().set_on_fit_task_end_request(tag=True), type(estimator).__name__
    clone(estimator).set_callbacks(recorder).fit(COMPLETE, GRADES, tag="a")
    assert recorder.events[:2] == ["setup", f"begin {name}"]
    assert recorder.events[-2:] == [f"end {name} a", "teardown"]
    with pytest.raises(TypeError, match="typo"):
        clone(estimator).fit(COMPLETE, GRADES, typo=1)


def test_pipeline_routes_metadata_to_the_callback_of_an_imputer(routing):
    recorder = Recorder().set_on_fit_task_end_request(tag=True)
    make_pipeline(clone(IMPUTER).set_callbacks(recorder), Ridge()).fit(X, Y, tag="a")
    assert "end InteractionCompatibleImputer a" in recorder.events


def test_ensemble_propagates_callbacks_to_imputer_and_estimators():
    recorder = PropagatedRecorder()
    model = MultipleImputationClassifier(IMPUTER, OrdinalRegression(), 2)
    model.set_callbacks(recorder).fit(COMPLETE, GRADES)
    names = [event.split()[1] for event in recorder.events if event.startswith("begin")]
    assert names == [type(x).__name__ for x in (model, IMPUTER, *model.estimators_)]


def test_scoring_monitor_scores_the_fitted_model():
    monitor = ScoringMonitor(scoring_train="accuracy")
    model = OrdinalRegression().set_callbacks(monitor).fit(COMPLETE, GRADES)
    assert monitor.get_logs().train_scores[-1]["accuracy"] == model.score(COMPLETE, GRADES)


@pytest.mark.parametrize("scoring", [None, "accuracy"])
@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(OrdinalOutcomeImputer(random_state=0), OrdinalRegression()),
        MultipleImputationClassifier(IMPUTER, OrdinalRegression(), 2),
    ],
)
def test_routed_weights_equal_repeated_rows(model, scoring, routing):
    (train, test), params = FOLD, {"sample_weight": WEIGHTS}
    scores = cross_val_score(
        model, COMPLETE, GRADES, cv=[FOLD], scoring=scoring, params=params, error_score="raise"
    )
    repeated = np.repeat(train, WEIGHTS[train])
    reference = OrdinalRegression().fit(COMPLETE.iloc[repeated], GRADES[repeated])
    predicted = reference.predict(COMPLETE.iloc[test])
    assert_allclose(scores, accuracy_score(GRADES[test], predicted, sample_weight=WEIGHTS[test]))
    fitted = clone(model).fit(COMPLETE[:80], GRADES[:80], sample_weight=WEIGHTS[:80])
    assert_allclose(fitted.predict_proba(COMPLETE), reference.predict_proba(COMPLETE), atol=1e-5)


def test_ensemble_routes_aliased_weights(routing):
    estimator = LinearRegression().set_fit_request(sample_weight="w")
    model = MultipleImputationRegressor(IMPUTER, estimator, 2)
    model.fit(COMPLETE, Y.mask(Y.index < 9), w=WEIGHTS)
    expected = LinearRegression().fit(COMPLETE[9:], Y[9:], WEIGHTS[9:])
    assert_allclose(model.predict(COMPLETE), expected.predict(COMPLETE))


def test_ensemble_passes_parameters_and_imputes_validation_rows():
    class Boosting(HistGradientBoostingRegressor):
        def fit(self, X, y, X_val=None, y_val=None):
            self.validation_ = X_val
            return super().fit(X, y, X_val=X_val, y_val=y_val)

    model = MultipleImputationRegressor(IMPUTER, Boosting(max_iter=2, early_stopping=True), 2)
    model.fit(X, Y.mask(Y.index < 9), X_val=X, y_val=Y)
    for estimator, expected in zip(
        model.estimators_, model.imputers_[0].transform_draws(X, 2), strict=True
    ):
        assert estimator.validation_.equals(expected)


def test_unconsumed_parameters_raise_without_routing():
    with pytest.raises(ValueError, match="sample_weight"):
        clone(IMPUTER).fit(X, Y, sample_weight=WEIGHTS)
