"""Imputation under a survey design."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from compatimpute import (
    Imputations,
    InteractionCompatibleImputer,
    OrdinalOutcomeImputer,
    SurveyDesign,
)

DESIGN = SurveyDesign("w", "stratum", "psu")


def make_survey(row_count=240, seed=0):
    """Return X with 4 strata of 3 clusters, whose labels repeat between strata, and y."""
    rng = np.random.default_rng(seed)
    cluster = np.arange(row_count) % 12
    x = rng.normal(size=row_count)
    y = pd.Series(x + 2 * rng.normal(size=12)[cluster] + rng.normal(size=row_count))
    X = pd.DataFrame({"x": x, "w": rng.lognormal(size=row_count), "stratum": cluster // 3})
    X["psu"] = np.array(list("abc"))[cluster % 3]
    X.loc[::5, "x"], X.loc[::7, "w"] = np.nan, 0
    return X, y


def impute(X, y, formula="x", **options):
    imputer = InteractionCompatibleImputer(formula, random_state=0, **{"survey": DESIGN} | options)
    return imputer.fit_impute(X, y, 4)


def test_informative_weights_do_not_bias_the_slope():
    rng = np.random.default_rng(0)
    x, is_oversampled = rng.normal(size=3000), np.arange(3000) < 2400
    # The weighted groups are equally large, so the population slope is 1; the sample's is 0.4.
    y = pd.Series(np.where(is_oversampled, 0, 2) * x + rng.normal(size=3000))
    X = pd.DataFrame({"x": x, "w": np.where(is_oversampled, 1.0, 4.0)})
    X.loc[::2, "x"] = np.nan
    pooled = impute(X, y, survey=SurveyDesign("w")).pool()
    assert_allclose(pooled.params["x"], 1, atol=0.15)
    ignored = impute(X, y, survey=None, robust=False)
    with pytest.warns(UserWarning, match="lacked survey="):
        assert ignored.pool(survey=SurveyDesign("w")).params["x"] < pooled.params["x"] - 0.15


def test_imputed_outcomes_keep_their_cluster_means():
    X, y = make_survey()
    is_missing = np.random.default_rng(1).random(len(X)) < 0.4
    imputed = np.mean(impute(X, y.mask(is_missing)).outcomes, axis=0)
    errors = (imputed - y)[is_missing].groupby([X["stratum"], X["psu"]]).mean()
    assert errors.std() < 0.4 * y.groupby([X["stratum"], X["psu"]]).mean().std()


def test_design_columns_are_returned_unchanged_and_the_design_is_saved():
    X, y = make_survey()
    imputer = clone(OrdinalOutcomeImputer("x", survey=DESIGN, random_state=0))
    imputations = imputer.fit_impute(X, pd.qcut(y, 3, labels=False), 3)
    new = X.assign(psu="new", w=1e6)
    for completed, given in [
        (imputations[0], X),
        (pickle.loads(pickle.dumps(imputer)).transform(new), new),
    ]:
        pd.testing.assert_frame_equal(completed.drop(columns="x"), given.drop(columns="x"))
        assert completed["x"].notna().all()
    imputations.to_parquet(file := io.BytesIO())
    assert repr(Imputations.from_parquet(file).pool()) == repr(imputations.pool())
    assert "8 design degrees of freedom" in repr(imputations.pool())
    complete_cases = imputations.diagnose().estimates["complete_case_se"]
    assert_allclose(complete_cases, imputations.pool(rows=X["x"].notna()).bse)
    with pytest.raises(ValueError, match="weights='w' must be complete"):
        imputer.transform(X.assign(w=X["w"].mask(X.index == 0)))


@pytest.mark.parametrize("family", ["multinomial", "cox"])
def test_family_without_random_effects_is_imputed(family):
    X, y = make_survey()
    time = np.exp(-y / 4)
    outcomes = {
        "multinomial": pd.qcut(y, 3, labels=False),
        "cox": np.column_stack([time, time < 2]),
    }
    pooled = impute(X, outcomes[family], family=family).pool()
    assert (pooled.params.filter(like="x") > 0).all()


def test_small_strata_and_design_columns_in_the_formula_are_supported():
    X, y = make_survey()
    pairs = impute(
        X.assign(stratum=np.arange(len(X)) // 4).drop(columns="psu"),
        y,
        survey=SurveyDesign("w", "stratum"),
    )
    assert pairs.pool().df.min() > 5
    assert list(impute(X, y, "x + w + stratum").pool().params.index) == [
        "Intercept",
        "x",
        "w",
        "stratum",
    ]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"formula": "x + (1 | psu)"}, ValueError, "cannot be combined with random effects"),
        ({"survey": SurveyDesign("x")}, ValueError, "weights='x' must be complete"),
        ({"survey": SurveyDesign(strata="psu", cluster="psu")}, ValueError, "only one cluster"),
        ({"survey": "w"}, TypeError, "must be None or a SurveyDesign"),
    ],
)
def test_invalid_design_raises_before_sampling(options, error, message):
    with pytest.raises(error, match=message):
        impute(*make_survey(), **options)


def test_case_control_design_leaves_the_draws_unchanged():
    X, y = make_survey()
    X, y = X[["x"]], y > 0
    design = SurveyDesign("w", "stratum")
    weighted = impute(X.assign(w=np.where(y, 2, 20), stratum=y * 1), y, survey=design)
    constant = impute(X.assign(w=1, stratum=1), y, survey=design)
    assert_allclose(weighted[0]["x"], constant[0]["x"])


def test_predictor_model_is_extended_under_a_clustered_design():
    X, y = make_survey()
    z = np.random.default_rng(1).normal(size=len(X))
    X = X.assign(z=z, x=0.3 * X["x"] + z**2)
    is_missing = X["x"].isna()
    assert np.corrcoef(impute(X, y)[0]["x"][is_missing], z[is_missing] ** 2)[0, 1] > 0.8
