"""The Cox model's baseline hazard, and its likelihood and draws under tied event times."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from compatimpute import InteractionCompatibleImputer
from compatimpute.data import Response
from compatimpute.families import Cox
from compatimpute.families.cox import CoxBaseline
from tests.families.cases import draw_parameters, make_case, make_design


def simulate_grouped_times(eta, n_periods, rng):
    time = rng.exponential(size=len(eta)) / np.exp(eta)
    return Response(np.ceil(np.minimum(time / 2, 1) * n_periods), (time <= 2) * 1.0)


def test_baseline_without_ties_has_nelson_aalen_mean_and_variance():
    y = Response(*np.array([[1, 2, 2.5, 3, 5, 8], [1, 1, 1, 0, 1, 0.0]]))
    [(_, baseline)] = draw_parameters(Cox(), np.ones((1, 6)), y, np.random.default_rng(0), 20_000)
    _, hazard, _ = Cox().compute_row_statistics(
        Response(*np.array([[[0.5, 1, 2, 4.9, 99]], [[0] * 5]])), baseline
    )
    increments = np.array([0, 1 / 6, 1 / 5, 1 / 4, 1 / 2])
    assert_allclose(hazard.mean(axis=0), increments.cumsum(), rtol=0.03)
    assert_allclose(hazard.var(axis=0), np.cumsum(increments**2), rtol=0.08)
    assert not baseline.tied_hazard.any()


def test_draws_with_different_knots_can_be_stacked():
    family, design, y, rng = make_case("cox", 50)
    baselines = [
        draw_parameters(family, design, Response(y.values * unit, y.event), rng, 1)[0].nuisance
        for unit in (1, 2)
    ]
    stacked = CoxBaseline(*map(np.vstack, zip(*baselines, strict=True)))
    expected = [
        family.compute_row_statistics(y.add_chain_axis(), baseline)[1] for baseline in baselines
    ]
    assert_array_equal(
        family.compute_row_statistics(y.add_chain_axis(), stacked)[1], np.vstack(expected)
    )


def test_likelihood_of_tied_event_is_difference_of_survival_probabilities():
    baseline = CoxBaseline(*np.array([[[1, 2]], [[0.5, 2]], [[0.4, 1.2]], [[9, 9]]]))
    eta = np.linspace(-4, 3, 15)
    terms = Cox().compute_row_statistics(Response(*np.array([[[2.0]], [[1.0]]])), baseline)
    expected = (np.exp(-0.8 * np.exp(eta)) - np.exp(-2 * np.exp(eta))) / 1.2
    assert_allclose(np.exp(Cox().compute_log_likelihood(eta[None, None], terms))[0], expected)


@pytest.mark.parametrize("n_periods", [1, 3, 10])
def test_first_draw_recovers_coefficients_and_hazard_from_grouped_times(n_periods):
    rng = np.random.default_rng(0)
    design = make_design(rng, 10_000)
    y = simulate_grouped_times(design[1] - 0.5 * design[2], n_periods, rng)
    [(coef, baseline)] = draw_parameters(Cox(), design, y, rng, n_chains=2)
    assert_allclose(coef.mean(axis=0)[0], [0, 1, -0.5], atol=0.09)
    assert baseline.cumulative_hazard[:, -1].mean() == pytest.approx(2, rel=0.1)


def test_pooled_estimate_with_three_periods_matches_full_data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    y = simulate_grouped_times(x, 3, rng)
    X = pd.DataFrame({"x": np.where(rng.random(5000) < 0.4, np.nan, x)})
    imputer = InteractionCompatibleImputer("x", family="cox", random_state=0)
    pooled = imputer.fit_impute(
        X, pd.DataFrame({"time": y.values, "event": y.event == 1}), 5
    ).pool()
    expected = Cox().fit(x[None], y, has_intercept=False).params[0]
    assert pooled.params["x"] == pytest.approx(expected, abs=0.05)
