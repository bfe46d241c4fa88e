import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.exceptions import FitFailedWarning
from sklearn.impute import SimpleImputer

from compatimpute import (
    AdditiveBaselineImputer,
    Imputations,
    InteractionCompatibleImputer,
    compare_imputation_models,
)
from compatimpute.datasets import make_interaction
from tests.tables import make_simple_table, mask_at_random

FACTOR, SCORE = "additive, factor", "additive, score"


def make_outcomes(latent):
    rng, codes = np.random.default_rng(1), np.digitize(latent, [-1, 1])
    labels = np.array(["low", "mid", "high"])[codes]
    counts = rng.poisson(np.exp(1 + 0.25 * latent.clip(-4, 4)) * rng.gamma(4, 1 / 4, len(latent)))
    times = pd.DataFrame({"time": rng.exponential(np.exp(-latent / 3)), "event": latent % 1 < 0.8})
    order = ["low", "mid", "high"]
    return {
        "binomial": (latent > 0, {}, [FACTOR]),
        "probit": (latent > 0, dict(link="probit"), [FACTOR]),
        "ordinal": (
            mask_at_random(labels, 0.05, rng),
            dict(family="ordinal", categories=order),
            [FACTOR, SCORE],
        ),
        "partial": (codes, dict(nonproportional=["z"]), [FACTOR, SCORE]),
        "labels": (labels, {}, [FACTOR]),
        "codes": (codes, dict(categories=[2, 0, 1], family="multinomial"), [FACTOR, SCORE]),
        "few_values": (codes, dict(family="gaussian"), [SCORE]),
        "poisson": (mask_at_random(counts, 0.05, rng), dict(family="poisson"), [SCORE]),
        "negbin": (counts, dict(family="negbin", exposure="w"), [SCORE]),
        "cox": (times, {}, [SCORE]),
        "weibull": (times, dict(family="weibull"), [SCORE]),
    }


@pytest.mark.parametrize("case", make_outcomes(np.zeros(3)))
def test_default_imputers_match_family(case):
    X, latent = make_simple_table(250)
    y, options, baselines = make_outcomes(latent)[case]
    X = X.assign(w=np.exp(X["w"] / 5))
    table = compare_imputation_models(X, y, "x * z", n_imputations=4, random_state=0, **options)
    expected = ["compatible", "compatible, normal", *baselines, "complete cases"]
    assert table["imputer"].unique().tolist() == expected
    assert (table["term"].value_counts() == len(expected)).all()
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()


def test_compatible_model_recovers_interaction_that_additive_model_attenuates():
    X, y = make_interaction(4000, random_state=0)
    table = compare_imputation_models(X, y, "x * z", n_imputations=5, random_state=0)
    product = table[table["term"] == "x:z"].set_index("imputer")
    assert product.loc["compatible", "estimate"] == pytest.approx(0.5, abs=0.05)
    assert product.loc[SCORE, "upper"] < 0.45


def test_complete_cases_use_only_formula_columns_and_match_statsmodels():
    X, y = make_simple_table()
    table = compare_imputation_models(X, y, "x * w", n_imputations=2, alpha=0.1, random_state=0)
    rows = table[table["imputer"] == "complete cases"]
    fit = smf.ols("y ~ x * w", X.assign(y=y)).fit()
    reference = np.column_stack([fit.params, fit.bse, fit.conf_int(0.1), fit.pvalues])
    actual = rows[["estimate", "std_error", "lower", "upper", "p_value"]]
    np.testing.assert_allclose(actual, reference, rtol=1e-6)
    assert (rows["n_rows"] == X["x"].notna().sum()).all()


def test_custom_imputers_and_saved_imputations_match_direct_pooling():
    X, y = make_simple_table()
    imputer = InteractionCompatibleImputer("x * z", random_state=3)
    imputations = InteractionCompatibleImputer("x * z", random_state=3).fit_impute(X, y, 5)
    saved = Imputations.from_long(
        pd.read_csv(io.StringIO(imputations.to_long().to_csv(index=False))), "y"
    )
    sources = {"imputer": imputer, "ready": imputations, "saved": saved}
    table = compare_imputation_models(X, y, "x * z", sources, n_imputations=5, complete_cases=False)
    np.testing.assert_allclose(table["estimate"], np.tile(imputations.pool().params, 3))
    assert not hasattr(imputer, "formula_")
    for other in [(X, -y), (X.assign(z=-X["z"]), y), (X[:50], y[:50])]:
        with pytest.raises(ValueError, match="another X or y"):
            compare_imputation_models(*other, "x * z", {"ready": imputations})


def test_failed_imputer_is_reported_and_isolated():
    X, y = make_simple_table()
    sources = {
        "bad": AdditiveBaselineImputer(bounds={"x": (0, 1)}),
        "good": AdditiveBaselineImputer(),
    }
    with pytest.warns(FitFailedWarning, match="'bad'.*outside its bounds"):
        table = compare_imputation_models(X, y, "x * z", sources, n_imputations=2, random_state=0)
    assert (table["estimate"].isna() == (table["imputer"] == "bad")).all()
    assert "bounds" in table["note"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(imputers={"mean": SimpleImputer()}), "from_long"),
        (dict(imputers=[]), "must be a dict"),
        (dict(imputers={"complete cases": AdditiveBaselineImputer()}), "is reserved"),
        (dict(alpha=5), "alpha"),
        (dict(n_imputations=1), "at least 2"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare_imputation_models(*make_simple_table(), "x * z", **arguments)
