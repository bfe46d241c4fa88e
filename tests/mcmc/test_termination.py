"""Every sampler ends in a bounded number of steps, and keeps its target distribution."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression

from compatimpute import (
    AdditiveBaselineImputer,
    InteractionCompatibleImputer,
    MultipleImputationRegressor,
)
from compatimpute.estimation.elliptical_slice import run_elliptical_slice
from compatimpute.mcmc.samplers import sample_cells, tangent
from tests.mcmc.cells import N, build_likelihood, build_mixture, compute_ks_distance


@pytest.mark.parametrize("count", [1e6, 1e13, 1e17])
def test_poisson_conditional_matches_normal_limit(count):
    likelihood = build_likelihood("x", lambda x, z: np.log(count) + x - 2, "poisson", count)
    draws = sample_cells(
        build_mixture([0], [1]), [likelihood], np.zeros(N), np.random.default_rng(0)
    )
    assert stats.kstest((draws - 2) * np.sqrt(count), "norm").pvalue > 0.001


def test_poisson_conditional_at_a_bound_is_exponential():
    likelihood = build_likelihood("x", lambda x, z: 25 + x, "poisson", 2 * np.exp(26))
    prior = build_mixture([0], [1], high=1.0)
    draws = sample_cells(prior, [likelihood], np.zeros(N), np.random.default_rng(0))
    assert stats.kstest((1 - draws) * np.exp(26), "expon").pvalue > 0.001


def test_one_rejection_round_keeps_the_conditional(monkeypatch):
    monkeypatch.setattr(tangent, "MAX_ROUNDS", 1)
    likelihood = build_likelihood("x", lambda x, z: 2 * x, "poisson", 2)
    draws = sample_cells(
        build_mixture([1], [1]), [likelihood], np.full(N, 9.0), np.random.default_rng(0)
    )
    grid = np.linspace(-5, 5, 10001)
    log_density = stats.norm.logpdf(grid, 1) + stats.poisson.logpmf(2, np.exp(2 * grid))
    assert compute_ks_distance(draws, grid, log_density) < 2


@dataclass(frozen=True)
class InconsistentFactor:
    """A subset's log-likelihood is lower than the full set's, as rounding can make it at 1e20."""

    offset: float = 0.0

    def __call__(self, x):
        return np.full(len(x), self.offset)

    def take(self, cells):
        return replace(self, offset=-1e4)


def test_cell_slice_keeps_current_value_if_all_proposals_are_rejected():
    current = np.array([0.5, -1.0])
    prior, rng = build_mixture([0], [1], n=2), np.random.default_rng(0)
    np.testing.assert_array_equal(
        sample_cells(prior, [InconsistentFactor()], current, rng), current
    )


def test_parameter_slice_keeps_current_point_if_all_trials_are_rejected():
    point, heights = np.ones((2, 3)), iter([0.0])
    moved = run_elliptical_slice(
        lambda trial: np.full(2, next(heights, -1e4)), point, 1, np.random.default_rng(0)
    )
    np.testing.assert_array_equal(moved, point)


@pytest.mark.parametrize(("family", "tolerance"), [("poisson", 1e-5), ("negbin", 1e-2)])
def test_counts_near_1e13_determine_the_missing_values(family, tolerance):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 100))
    frailty = rng.gamma(1e6, 1e-6, 100) if family == "negbin" else 1
    y = rng.poisson(np.exp(30 + 0.5 * x + 0.3 * z) * frailty)
    X = pd.DataFrame({"x": np.where(rng.random(100) < 0.2, np.nan, x), "z": z})
    imputer = InteractionCompatibleImputer("x + z", family=family, random_state=0)
    np.testing.assert_allclose(imputer.fit_transform(X, y)["x"], x, atol=tolerance)


@pytest.mark.parametrize("outcome", ["auto", "none", "products"])
def test_baseline_imputes_its_only_incomplete_column_if_constant(outcome):
    z, y = np.random.default_rng(0).normal(size=(2, 40))
    X = pd.DataFrame({"constant": np.tile([2.0, np.nan], 20), "z": z})
    imputer = AdditiveBaselineImputer(outcome=outcome, random_state=0)
    assert all((table["constant"] == 2).all() for table in imputer.fit_impute(X, y, 25))
    assert imputer.converged_


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(2, 100))
    X = pd.DataFrame({"x": 1e-3 * z + 1e-3 * rng.normal(size=100), "z": 1e-3 * z})
    return InteractionCompatibleImputer("x + z", random_state=0).fit(X, y), X, y


def test_n_imputations_above_the_limit_is_refused(fitted):
    imputer, X, y = fitted
    message = "n_imputations must be at most 100,000"
    for method, arguments in [("fit_impute", (X, y)), ("impute", (X, y)), ("transform_draws", [X])]:
        with pytest.raises(ValueError, match=message):
            getattr(imputer, method)(*arguments, n_imputations=10**12)
    with pytest.raises(ValueError, match=message):
        MultipleImputationRegressor(imputer, LinearRegression(), n_imputations=10**12).fit(X, y)


@pytest.mark.parametrize("method", ["transform", "transform_draws"])
def test_overflowing_new_row_is_refused(fitted, method):
    with np.errstate(all="ignore"), pytest.raises(ValueError, match="index 0 overflow"):
        getattr(fitted[0], method)(pd.DataFrame({"x": [np.nan], "z": [1e308]}))
