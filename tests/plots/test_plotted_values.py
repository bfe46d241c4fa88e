import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from compatimpute import AdditiveBaselineImputer, InteractionCompatibleImputer
from compatimpute.data.variables import list_variables
from compatimpute.datasets import make_interaction
from compatimpute.plots.cell_conditional import ADDITIVE, PRIOR, PRODUCT, tabulate_cell
from compatimpute.plots.grouping import compute_residual_sds, group_values
from tests.tables import mask_at_random


@pytest.fixture(scope="module")
def interaction_case():
    X, y = make_interaction(10_000, random_state=0)
    return X, y, InteractionCompatibleImputer("x * z", random_state=0).fit_impute(X, y, 3)


def test_cell_curves_match_true_conditional(interaction_case):
    X, y, imputations = interaction_case
    row = int(np.flatnonzero(X["x"].isna() & (X["z"] > 2))[0])
    z, curves = X["z"][row], tabulate_cell(imputations, 0, row, additive=True)
    slope, x = 1 + 0.5 * z, curves[PRIOR].x
    variance = 1 / (1 / 0.91 + slope**2)
    expected = norm(variance * (0.3 * z / 0.91 + slope * (y[row] - z)), variance**0.5).pdf(x)
    np.testing.assert_allclose(curves[PRIOR].density, norm(0.3 * z, 0.91**0.5).pdf(x), atol=0.03)
    np.testing.assert_allclose(curves[PRODUCT].density, expected, atol=0.1 * expected.max())
    assert curves[ADDITIVE].density.max() < 0.75 * expected.max()


@pytest.mark.parametrize("kind", ["lognormal", "semicontinuous", "ordinal"])
def test_cell_product_curve_matches_sampler_draws(kind):
    rng = np.random.default_rng(0)
    x = np.exp(0.5 * rng.normal(size=3000))
    x = {"semicontinuous": x * (rng.random(3000) < 0.6), "ordinal": x.round().clip(1, 4)}.get(
        kind, x
    )
    X, y = pd.DataFrame({"x": mask_at_random(x, 0.2, rng)}), x + 0.7 * rng.normal(size=3000)
    imputer = InteractionCompatibleImputer("x", predictors={"x": kind}, random_state=0).fit(X, y)
    copies = imputer.impute(pd.DataFrame({"x": [np.nan] * 1000}), np.full(1000, 1.2), 10)
    curve, draws = (
        tabulate_cell(copies, 0, 0, additive=False)[PRODUCT],
        copies.completions.imputed_values,
    )
    for cut in (0.01, 0.8, 1.5):
        below = curve.x <= cut
        probability = curve.mass[curve.atoms <= cut].sum() + np.trapezoid(
            curve.density[below], curve.x[below]
        )
        assert probability == pytest.approx((draws <= cut).mean(), abs=0.02)


def test_outcome_groups_partition_values(interaction_case):
    X, y, imputations = interaction_case
    groups = group_values(imputations, list_variables(imputations.completions)[0], None)[1]
    bands = pd.qcut(y, 4, labels=False)
    assert len(groups) == 4
    for band, group in enumerate(groups):
        rows = bands == band
        np.testing.assert_array_equal(group.observed, X["x"][rows].dropna())
        np.testing.assert_array_equal(group.imputed[1], imputations[1]["x"][rows & X["x"].isna()])


def test_residual_sd_is_one_only_for_correctly_specified_model(interaction_case):
    X, y, imputations = interaction_case
    np.testing.assert_allclose(compute_residual_sds(imputations, 0, 1)["all"], 1, atol=0.06)
    additive = compute_residual_sds(
        AdditiveBaselineImputer(random_state=0).fit_impute(X, y, 2), 0, 1
    )
    assert additive["observed"].iloc[0] > 1.25 * additive["observed"].iloc[-2]
