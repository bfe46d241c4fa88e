from itertools import product

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from compatimpute import InteractionCompatibleImputer, compare_imputers
from compatimpute.datasets import make_interaction
from compatimpute.estimators.sklearn_adapters import adapt_imputer

X, Y = make_interaction(200, random_state=0)
SIMPLE = {"mean": SimpleImputer(), "knn": KNNImputer()}


def compute_fold_scores(imputer, estimator, y, **options):
    return cross_val_score(make_pipeline(imputer, estimator), X, y, **options)


@pytest.mark.parametrize(
    ("estimator", "y", "scoring"),
    [(Ridge(), Y, None), (LogisticRegression(), np.where(Y > 0, "up", "down"), "roc_auc")],
)
def test_scores_equal_cross_val_score(estimator, y, scoring):
    table = compare_imputers(SIMPLE, X, y, estimator, scoring=scoring)
    mean, knn = (
        compute_fold_scores(imputer, estimator, y, scoring=scoring) for imputer in SIMPLE.values()
    )
    np.testing.assert_allclose(table["score"], [mean.mean(), knn.mean()])
    np.testing.assert_allclose(table["difference"], [0, (knn - mean).mean()])
    corrected = np.sqrt((1 / 5 + 40 / 160) * np.var(knn - mean, ddof=1))
    np.testing.assert_allclose(table["difference_se"], [0, corrected])
    assert (table["seconds"] > 0).all() and table["error"].isna().all()


def test_several_metrics_and_passthrough_equal_cross_validate():
    boosting, metrics = HistGradientBoostingRegressor(max_iter=3), ["r2", "neg_mean_absolute_error"]
    imputers = {"native": "passthrough", "mean": SimpleImputer()}
    table = compare_imputers(imputers, X, Y, boosting, cv=2, scoring=metrics)
    assert table.index.tolist() == list(product(imputers, metrics))
    assert table.index.names == ["imputer", "metric"]
    models = boosting, make_pipeline(SimpleImputer(), boosting)
    results = [cross_validate(model, X, Y, cv=2, scoring=metrics) for model in models]
    expected = np.array([[r[f"test_{name}"].mean() for name in metrics] for r in results])
    np.testing.assert_allclose(table["score"], expected.ravel())
    np.testing.assert_allclose(table["difference"], (expected - expected[0]).ravel())


@pytest.mark.parametrize("routing", [False, True])
def test_params_are_split_with_the_rows_that_have_y(routing):
    weights, fold = 1.0 + np.arange(200) % 7, (np.arange(120), np.arange(120, 200))
    key = "sample_weight" if routing else "ridge__sample_weight"
    with config_context(enable_metadata_routing=routing):
        table = compare_imputers(
            SIMPLE, X, Y.mask(Y.index < 9), Ridge(), cv=[fold], params={"sample_weight": weights}
        )
        expected = compute_fold_scores(
            SimpleImputer(), Ridge(), Y, cv=[(fold[0][9:], fold[1])], params={key: weights}
        )
    assert table.loc["mean", "score"] == pytest.approx(expected[0])


def test_multioutput_y_is_scored_on_its_complete_rows():
    outputs = pd.DataFrame({"a": Y, "b": (Y**2).mask(Y.index < 9)})
    table = compare_imputers(SIMPLE, X, outputs, Ridge(), cv=[(range(120), range(120, 200))])
    fold = np.arange(9, 120), np.arange(120, 200)
    expected = compute_fold_scores(SimpleImputer(), Ridge(), outputs, cv=[fold])
    assert table.loc["mean", "score"] == pytest.approx(expected[0])


def test_unseeded_splitter_gives_all_imputers_same_folds():
    duplicates = {"a": SimpleImputer(), "b": SimpleImputer()}
    with joblib.parallel_config("threading"):
        table = compare_imputers(duplicates, X, Y, Ridge(), cv=KFold(3, shuffle=True), n_jobs=2)
    assert table.loc["b", ["difference", "difference_se"]].tolist() == [0, 0]


def test_groups_are_not_split_across_folds():
    groups = np.arange(200) % 20
    table = compare_imputers(SIMPLE, X, Y, Ridge(), cv=4, groups=groups)
    expected = compute_fold_scores(SimpleImputer(), Ridge(), Y, cv=GroupKFold(4), groups=groups)
    assert table.loc["mean", "score"] == pytest.approx(expected.mean())
    with pytest.raises(ValueError, match="both training and test"):
        compare_imputers(SIMPLE, X, Y, Ridge(), cv=list(KFold().split(X)), groups=groups)


def test_failed_imputer_is_reported_and_isolated(capsys):
    imputers = {"broken": InteractionCompatibleImputer("x * typo"), **SIMPLE}
    with pytest.warns(FitFailedWarning, match="'broken' failed in 5 of 5 folds.*typo"):
        table = compare_imputers(imputers, X, Y, Ridge(), verbose=True)
    assert "Comparing" in capsys.readouterr().err
    assert np.isnan(table.loc["broken", "score"]) and "typo" in table.loc["broken", "error"]
    alone = compare_imputers(SIMPLE, X, Y, Ridge())
    pd.testing.assert_frame_equal(table.iloc[1:, :4], alone.iloc[:, :4])


def test_rows_with_missing_y_are_dropped_from_explicit_folds():
    train, test = np.arange(120), np.arange(120, 200)
    table = compare_imputers(SIMPLE, X, Y.mask(Y.index % 2 == 1), Ridge(), cv=[(train, test)])
    expected = compute_fold_scores(SimpleImputer(), Ridge(), Y, cv=[(train[::2], test[::2])])
    assert table.loc["mean", "score"] == pytest.approx(expected[0])


def make_frame_with_strings():
    return X.assign(side=pd.Series(np.where(X["z"] > 0.3, "up", "down")).mask(X.index % 5 == 0))


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_estimator_can_select_string_columns_by_name(container):
    encode = make_column_transformer((OneHotEncoder(), ["side"]), remainder=StandardScaler())
    imputers = {"compatible": InteractionCompatibleImputer("x * z", random_state=0), **SIMPLE}
    table = compare_imputers(
        imputers, container(make_frame_with_strings()), Y, make_pipeline(encode, Ridge()), cv=2
    )
    assert (table["score"] > 0.3).all()


def test_singleton_category_fails_no_fold():
    table = make_frame_with_strings()
    table.loc[1, "side"] = "sideways"
    imputers = {"compatible": InteractionCompatibleImputer("x * z", random_state=0), **SIMPLE}
    assert compare_imputers(imputers, table, Y, cv=2)["score"].notna().all()
    assert imputers["compatible"].handle_unknown == "ignore"


def test_default_estimator_matches_target_type():
    mean = {"mean": SimpleImputer()}
    accuracy = compare_imputers(mean, make_frame_with_strings(), np.where(Y > 0, "a", "b"), cv=2)[
        "score"
    ]
    r_squared = compare_imputers(mean, make_frame_with_strings(), Y, cv=2)["score"]
    assert accuracy.item() > 0.7 and r_squared.item() > 0.3


@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent"])
def test_simple_imputer_imputes_mode_of_categorical_column(strategy):
    table = pd.DataFrame({"c": pd.Categorical([*"aabbbcc", None]), "n": [1.0] * 7 + [np.nan]})
    imputed = adapt_imputer(
        SimpleImputer(strategy=strategy, add_indicator=True), table
    ).fit_transform(table)
    pd.testing.assert_frame_equal(imputed[["c", "n"]], table.fillna({"c": "b", "n": 1.0}))
    assert imputed.iloc[:, 2].tolist() == [False] * 7 + [True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"imputers": [SimpleImputer()]}, "must be a dict"),
        ({"imputers": {"mean": SimpleImputer}}, "must be a scikit-learn estimator"),
        ({"scoring": ["r2", "rsquared"]}, "rsquared"),
        ({"scoring": "rsquared"}, "scoring"),
        ({"groups": [1, 2]}, "each of the 200 rows"),
        ({"y": Y[::-1]}, "another order"),
    ],
)
def test_invalid_argument_raises(options, message):
    with pytest.raises(ValueError, match=message):
        compare_imputers(**{"imputers": SIMPLE, "X": X, "y": Y, "estimator": Ridge(), **options})
