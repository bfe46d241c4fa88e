"""Pooling warns exactly when the imputation model does not span the analysis model."""

import re

import numpy as np
import pandas as pd
import pytest

from compatimpute import Imputations, InteractionCompatibleImputer
from compatimpute.analysis import AnalysisModel, pool_model
from tests.analysis.helpers import make_completions, make_data

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, OUTCOMES = make_data()
EXPOSURE = {"exposure": "weeks"}


def pool_changed_model(outcome, imputation_options, changes):
    completions = make_completions(X, OUTCOMES[outcome])
    model = AnalysisModel(**{"formula": "x * z", "family": outcome} | imputation_options)
    return pool_model(completions, model.with_changes(completions.table, **changes), model)


@pytest.mark.parametrize(
    ("outcome", "imputation_options", "changes", "expected"),
    [
        ("poisson", {"family": "gaussian"}, {"family": "poisson"}, "family='poisson'"),
        ("negbin", {"family": "poisson"}, {"family": "negbin"}, "family='negbin'"),
        ("weibull", {}, {"family": "cox"}, "family='cox' (it used 'weibull')"),
        ("ordinal", {}, {"family": "multinomial"}, "family='multinomial'"),
        ("binomial", {}, {"link": "probit"}, "link='probit' (it used 'logit')"),
        ("poisson", {}, EXPOSURE, "exposure='weeks' (it used None)"),
        ("poisson", EXPOSURE, {"exposure": None}, "exposure=None (it used 'weeks')"),
        ("poisson", EXPOSURE, {"formula": "x + weeks"}, "weeks,"),
        ("ordinal", {}, {"nonproportional": ["x"]}, "nonproportional=['x']"),
        ("ordinal", {"nonproportional": "z"}, {"nonproportional": "x"}, "nonproportional='x'"),
        ("ordinal", {}, {"categories": [1, 0, 2]}, "categories=[1, 0, 2]"),
        ("binomial", {"link": "cloglog"}, {"categories": [1, 0]}, "categories=[1, 0]"),
        ("binomial", {}, {"formula": "x * g", "link": "probit"}, "x:g, link="),
    ],
)
def test_unspanned_model_warns(outcome, imputation_options, changes, expected):
    with pytest.warns(UserWarning, match=re.escape(f"model lacked {expected}")):
        assert expected in repr(pool_changed_model(outcome, imputation_options, changes))


@pytest.mark.parametrize(
    ("outcome", "imputation_options", "changes"),
    [
        ("negbin", {}, {"family": "poisson"}),
        ("cox", {}, {"family": "weibull"}),
        ("binomial", {"family": "ordinal"}, {"family": "binomial"}),
        ("binomial", {}, {"categories": [1, 0]}),
        ("ordinal", {}, {"categories": [2, 1, 0]}),
        ("multinomial", {}, {"categories": [1, 0, 2]}),
        ("ordinal", {"nonproportional": ["x", "x:z"]}, {"nonproportional": "z:x"}),
        ("poisson", {"formula": "x + log(weeks)"}, {"formula": "x", **EXPOSURE}),
        ("poisson", {"family": "gaussian"}, {"formula": "z", "family": "poisson"}),
    ],
)
def test_spanned_model_does_not_warn(outcome, imputation_options, changes):
    assert not pool_changed_model(outcome, imputation_options, changes).notes


@pytest.mark.parametrize("to_array", [False, True])
def test_imputations_pass_their_model_to_the_comparison(to_array):
    incomplete = X[["x", "weeks"]].assign(x=X.x.mask(X.index % 4 == 0))
    imputer = InteractionCompatibleImputer(family="poisson", random_state=0)
    imputations = imputer.fit_impute(
        incomplete.to_numpy() if to_array else incomplete, OUTCOMES["poisson"], 2
    )
    with pytest.warns(UserWarning, match="lacked exposure=") as caught:
        imputations.pool(exposure="x1" if to_array else "weeks")
    assert caught[0].filename == __file__


def test_screened_out_auxiliary_is_not_spanned(tmp_path):
    rng = np.random.default_rng(0)
    x, z, error = rng.standard_normal((3, 400))
    y = x + z + error
    table = pd.DataFrame({"x": np.where(rng.random(400) < 0.3, np.nan, x), "z": z})
    table["informative"] = x + rng.standard_normal(400)
    table["noise"] = np.linalg.qr(np.c_[np.ones(400), x, z, y, rng.standard_normal(400)]).Q[:, -1]
    imputer = InteractionCompatibleImputer("x + z", random_state=0)
    imputations = imputer.fit_impute(table, y, 3)
    assert imputer.auxiliary_ == ["informative"]
    imputations.to_parquet(tmp_path / "imputations.parquet")
    loaded = Imputations.from_parquet(tmp_path / "imputations.parquet")
    assert loaded.model == imputations.model
    for source in (imputations, loaded):
        assert not source.pool("x + z + informative").notes
        with pytest.warns(UserWarning, match="model lacked noise"):
            source.pool("x + z + noise")
