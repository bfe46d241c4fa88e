import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.compose import make_column_transformer
from sklearn.exceptions import FitFailedWarning
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from compatimpute import InteractionCompatibleImputer, compare_coefficients
from compatimpute.datasets import make_interaction

X, Y = make_interaction(1500, missing_fraction=0, random_state=0)
MEAN = {"mean": SimpleImputer()}


def test_only_compatible_imputer_preserves_interaction():
    imputers = {
        "compatible": InteractionCompatibleImputer("x * z"),
        "iterative": IterativeImputer(sample_posterior=True, max_iter=1),
    }
    table = compare_coefficients(imputers, X, Y, "x * z", columns="x", n_repeats=6, random_state=0)
    shifts = table["shift_in_se"].xs("x:z", level="term")
    assert abs(shifts["compatible"]) < 0.7 and shifts["iterative"] < -3


def test_reference_equals_complete_case_fit():
    X, y = make_interaction(400, random_state=0)
    y = (y > 0).astype(float).mask(y.index < 20)
    table = compare_coefficients(MEAN, X, y, "x * z", fraction=0, n_repeats=2).loc["mean"]
    fit = smf.logit("y ~ x * z", X.assign(y=y)).fit(disp=False)
    np.testing.assert_allclose(table["reference"], fit.params[table.index], rtol=1e-5)
    np.testing.assert_allclose(table["reference_se"], fit.bse[table.index], rtol=1e-5)
    np.testing.assert_allclose(table["shift"], 0, atol=1e-10)


def test_zero_imputation_matches_analytic_shift_and_monte_carlo_error():
    # With y = 2 x and x missing completely at random, imputing zero shifts only the intercept.
    x = pd.DataFrame({"x": np.linspace(-1, 1, 200)})
    zero = {"zero": SimpleImputer(strategy="constant", fill_value=0)}
    y = 2 * x["x"] + 0.01 * (-1) ** np.arange(200)
    table = compare_coefficients(
        zero, x, y, "x", mechanism="mcar", fraction=0.5, n_repeats=100, random_state=0
    )
    row = table.loc[("zero", "Intercept")]
    expected_sd = np.sqrt(100 * y.var() * 0.5) / 200
    assert row["mc_error"] == pytest.approx(expected_sd / 10, rel=0.2)
    assert abs(row["shift"]) < 3 * row["mc_error"]
    assert row["rmse_in_se"] * row["reference_se"] == pytest.approx(expected_sd, rel=0.2)


def test_scaled_term_uses_reference_scale():
    plain, scaled = (
        compare_coefficients(MEAN, X, Y, formula, mechanism="mnar", n_repeats=2, random_state=0)
        for formula in ("x + z", "scale(x) + z")
    )
    np.testing.assert_allclose(plain["shift_in_se"][1:], scaled["shift_in_se"][1:])


def test_result_is_invariant_to_string_dtype_and_n_jobs():
    text = X[:200].assign(z=np.where(X["z"][:200] > 0, "up", "down"))
    imputers = {"knn": KNNImputer(), "compatible": InteractionCompatibleImputer("x * z")}
    options = {"formula": "x * z", "n_repeats": 2, "n_imputations": 2, "random_state": 0}
    table = compare_coefficients(imputers, text, Y[:200], **options)
    with joblib.parallel_config("threading"):
        again = compare_coefficients(
            imputers, text.astype({"z": "category"}), Y[:200], n_jobs=2, **options
        )
    assert table["shift"].notna().all() and ("knn", "x:z[T.up]") in table.index
    pd.testing.assert_frame_equal(table, again)


def test_output_columns_are_matched_by_name_or_rejected():
    swap = [(SimpleImputer(), ["z", "x"])]
    named = make_column_transformer(*swap, verbose_feature_names_out=False)
    imputers = {
        **MEAN,
        "named": named.set_output(transform="pandas"),
        "swapped": make_column_transformer(*swap),
        "scaled": make_pipeline(StandardScaler(), SimpleImputer()),
    }
    with pytest.warns(FitFailedWarning, match="changed observed values"):
        table = compare_coefficients(imputers, X, Y, "x * z", n_repeats=2, random_state=0)
    np.testing.assert_allclose(table.loc["named", "shift"], table.loc["mean", "shift"])
    assert table.loc[["swapped", "scaled"], "shift"].isna().all()
    assert table["error"].notna().sum() == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_repeats": 1}, "at least 2"),
        ({"fraction": 30}, "between 0 and 1"),
        ({"formula": "x + I(2 * x)"}, "do not determine"),
        ({"X": X.assign(x=X["x"][:9], z=X["z"][9:])}, "No row has"),
    ],
)
def test_invalid_argument_raises(options, message):
    with pytest.raises(ValueError, match=message):
        compare_coefficients(**{"imputers": MEAN, "X": X, "y": Y, "formula": "x * z", **options})
