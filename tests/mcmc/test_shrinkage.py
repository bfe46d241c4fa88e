"""The outcome model's shrinkage, against statsmodels and scikit-learn."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import BayesianRidge

from compatimpute import InteractionCompatibleImputer
from compatimpute.mcmc import pilot, runner
from compatimpute.mcmc.shrinkage import UNSHRUNK_Z, OutcomeFit


def fit_outcome(X, y, formula, monkeypatch):
    """Return the `OutcomeFit` of a complete table, at its least-squares estimate."""
    groups = []
    monkeypatch.setattr(pilot, "_truncate_draws", groups.append)
    InteractionCompatibleImputer(formula, robust=False, random_state=0).fit(X, y)
    state, parameters = groups[0].state, groups[0].draws.outcome
    coef = np.linalg.lstsq(state.design[:, 0].T, y)[0]
    return OutcomeFit(state, parameters._replace(coef=coef[None, None]))


@pytest.mark.parametrize("product", [0.1, 0.3, 2.0])
def test_product_is_shrunk_by_its_sandwich_z_statistic(product, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = X.sum(axis=1) + product * X.prod(axis=1) + np.exp(X[:, 0] / 2) * rng.normal(size=1000)
    fit = fit_outcome(X, y, "x0 * x1", monkeypatch)
    reference = sm.OLS(y, fit.design.T).fit(cov_type="HC0")
    shrunk = reference.params @ fit.shrink_products([3])[1]
    factor = min(abs(reference.tvalues[3]) / UNSHRUNK_Z, 1)
    assert shrunk[3] == pytest.approx(factor * reference.params[3], rel=0.01)
    # The other coefficients are the best fit given that one.
    others = sm.OLS(y - shrunk[3] * fit.design[3], fit.design[:3].T).fit().params
    np.testing.assert_allclose(shrunk[:3], others, atol=1e-3)


@pytest.mark.parametrize("signal", [0.03, 0.1, 1.0])
def test_slopes_are_shrunk_as_by_bayesian_ridge(signal, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 20)) + rng.normal(size=(300, 1))
    y = X @ rng.normal(0, signal, 20) + rng.normal(size=300)
    fit = fit_outcome(X, y, ".", monkeypatch)
    expected = BayesianRidge().fit(fit.design[1:].T, y).coef_
    actual = (fit.estimate @ fit.shrink_slopes())[0, 1:]
    assert np.linalg.norm(actual - expected) < 0.12 * np.linalg.norm(expected)


@pytest.mark.filterwarnings("ignore:Columns .* are observed together in too few rows")
@pytest.mark.parametrize(("missing_fraction", "limit"), [(0.45, 0.048), (0.85, 0.12)])
def test_draws_for_prediction_do_not_copy_an_overfitted_model(missing_fraction, limit):
    """y is noise. Its R² is 0.027 on complete tables, and 0.06 and 0.4 on unshrunk draws."""
    values = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(300, 8)), rng.normal(size=300)
        X[:, :4][rng.random((300, 4)) < missing_fraction] = np.nan
        completed = InteractionCompatibleImputer(random_state=seed).fit_transform(X, y)
        values.append(sm.OLS(y, sm.add_constant(completed)).fit().rsquared)
    assert np.mean(values) < limit


def test_product_is_judged_by_all_rows_and_not_by_the_pilot_sample(monkeypatch):
    """Its z statistic is about 5 in the pilot's rows, and 16 in the table."""
    monkeypatch.setattr(runner, "MIN_PILOT_ROWS", 1000)
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 10_000))
    y = x + z + 0.25 * x * z + np.abs(x) * (z**2 > 1) + rng.normal(size=10_000)
    X = np.c_[np.where(rng.random(10_000) < 0.4, np.nan, x), z]
    imputer = InteractionCompatibleImputer("x0 * x1", random_state=0)
    pooled = imputer.fit_impute(X, y, 2).pool()
    expected = sm.OLS(y, np.c_[np.ones(10_000), x, z, x * z]).fit().params[3]
    assert imputer.calibrated_ == ["x0"]
    np.testing.assert_array_equal(imputer._fitted.spec.shrinkage, np.eye(4))
    assert pooled.params["x0:x1"] == pytest.approx(expected, abs=0.03)
