"""Features that each work alone also work together."""

import numpy as np
import pandas as pd
import pytest

from compatimpute import InteractionCompatibleImputer, SurveyDesign


def test_clustered_rows_accept_a_mostly_missing_nominal_auxiliary_column():
    rng = np.random.default_rng(0)
    group = np.arange(200) % 10
    preferred = np.array(list("abc"))[group % 3]
    labels = np.where(rng.random(200) < 0.9, preferred, rng.choice(list("abc"), 200))
    X = pd.DataFrame({"x": rng.normal(size=200), "label": labels, "group": group})
    X["label"] = X["label"].mask(is_missing := rng.random(200) < 0.6)
    imputer = InteractionCompatibleImputer("x + (1 | group)", random_state=0)
    completed = imputer.fit_transform(X, X["x"] + rng.normal(size=200))
    assert (completed["label"] == preferred)[is_missing].mean() > 0.6  # 1/3 without the clusters


@pytest.mark.parametrize("is_cluster_level", [False, True])
def test_column_missing_in_whole_survey_clusters_follows_a_multinomial_outcome(is_cluster_level):
    rng = np.random.default_rng(0)
    psu = np.arange(400) % 40
    x = rng.normal(size=40)[psu] + (0 if is_cluster_level else 0.5 * rng.normal(size=400))
    y = np.array(list("abc"))[(np.outer(x, [-2, 0, 2]) + rng.gumbel(size=(400, 3))).argmax(axis=1)]
    is_missing = psu < 12
    X = pd.DataFrame({"x": np.where(is_missing, np.nan, x), "psu": psu})
    imputer = InteractionCompatibleImputer("x", survey=SurveyDesign(cluster="psu"), random_state=0)
    mean = np.mean([table["x"] for table in imputer.fit_impute(X, y, 4)], axis=0)
    assert np.corrcoef(mean[is_missing], x[is_missing])[0, 1] > 0.5


@pytest.mark.parametrize("observed_count", [3, 12])
@pytest.mark.parametrize("is_nominal", [False, True])
def test_almost_empty_auxiliary_column_does_not_delay_convergence(observed_count, is_nominal):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1000, 3)), columns=["x", "z", "sparse"])
    y = X["x"] + X["z"] + rng.normal(size=1000)
    if is_nominal:
        X["sparse"] = np.resize(list("aabc"), 1000)
    X["sparse"] = X["sparse"].where(X.index < observed_count)
    imputer = InteractionCompatibleImputer("x + z", random_state=0)
    completed = imputer.fit_transform(X, y)
    assert imputer.n_iter_ < 100
    assert is_nominal or completed["sparse"].abs().max() < 30


def test_skipped_column_outside_the_formula_is_drawn_directly_below_half_missing():
    rng = np.random.default_rng(0)
    x, count = rng.normal(size=600), rng.choice(3, 600, p=[0.4, 0.4, 0.2])
    X = pd.DataFrame({"x": x, "count": count, "size": x + 0.5 * rng.normal(size=600)})
    imputer = InteractionCompatibleImputer("x", random_state=0)
    incomplete = X.assign(size=X["size"].mask(count == 0))
    completed = imputer.fit_transform(incomplete, x + rng.normal(size=600))
    assert imputer._fitted.spec.direct_columns == {2}
    assert (completed["size"] - x)[count == 0].std() == pytest.approx(0.5, abs=0.12)


def test_residual_finding_mentions_auxiliary_columns_only_if_there_are_any():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    y = 10 + x + rng.exponential(size=600)
    X = pd.DataFrame({"x": np.where(rng.random(600) < 0.1, np.nan, x), "log_y": np.log(y)})
    for columns in (["x"], ["x", "log_y"]):
        imputer = InteractionCompatibleImputer("x", robust=False, random_state=0)  # no screening
        imputations = imputer.fit_impute(X[columns], y, 4)
        text = " ".join(str(imputations.diagnose()).split())
        assert "residuals:" in text
        assert ("drop any computed from y" in text) == ("log_y" in columns)
