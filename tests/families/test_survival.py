"""Risk sets, likelihoods and simulation under strata, delayed entry and competing risks."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from compatimpute.analysis.incidence import compute_incidence
from compatimpute.data import Response
from compatimpute.families import CauseSpecificHazards, Cox, Weibull, risk_sets
from compatimpute.families.survival import Hazard
from tests.families.cases import compute_eta, draw_parameters, make_design


def simulate_response(design, rng, has_strata=True):
    """Return two causes with delayed entry; the second stratum's hazards are five times higher."""
    row_count = design.shape[1]
    stratum, entry = rng.integers(1 + has_strata, size=row_count), rng.uniform(0, 1, row_count)
    rates = np.exp([0.7 * design[1], -0.5 * design[1] + 0.4 * design[2]]) * (1 + 4 * stratum)
    times = np.sqrt(entry**2 + rng.exponential(size=rates.shape) / rates)
    times = np.vstack([entry + rng.exponential(1.5, row_count), times])
    event = times.argmin(axis=0).astype(float)
    return Response(times.min(axis=0), event, entry=entry, stratum=stratum if has_strata else None)


ROWS = st.tuples(st.integers(0, 4), st.integers(1, 4), st.booleans(), st.integers(0, 2))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(ROWS, min_size=1, max_size=12))
def test_risk_set_sums_equal_their_definition(rows):
    entry, duration, event, stratum = np.array(rows, dtype=float).T
    y = Response(entry + duration, event, entry=entry, stratum=stratum)
    knots, values = risk_sets.select_event_knots(y), 2.0 ** np.arange(len(rows))
    times, strata = knots.imag[:, None], knots.real[:, None]
    is_at_risk = (entry < times) & (times <= y.values) & (stratum == strata)
    sets = risk_sets.RiskSets(y.add_chain_axis(), knots, 1)
    assert_allclose(sets.sum_at_risk(values[None])[0], is_at_risk @ values)
    increments = values[: len(knots)]
    assert_allclose(sets.accumulate_hazard(increments[None])[0], increments @ is_at_risk)


@pytest.mark.parametrize(("family", "max_knots"), [(Cox(), 4096), (Cox(), 64), (Weibull(), 0)])
def test_draws_match_fit_and_simulation_recovers_them(family, max_knots, monkeypatch):
    monkeypatch.setattr(risk_sets, "MAX_TRUNCATED_KNOTS", max_knots)
    rng, family = np.random.default_rng(0), CauseSpecificHazards(family, [1, 2])
    design = make_design(rng, 1000)
    y = simulate_response(design, rng, "stratum" in family.row_metadata)
    draws, fit = draw_parameters(family, design, y, rng, 20, 10), family.fit(design, y)
    sample = np.vstack([family.get_monitored_parameters(draw) for draw in draws])
    errors = np.sqrt(fit.cov.diagonal())
    assert_allclose((sample.mean(axis=0) - fit.params) / errors, 0, atol=0.6)
    assert_allclose(sample.std(axis=0) / errors, 1, atol=0.2)

    eta = compute_eta(draws[-1], design)
    times, events = family.simulate(eta, draws[-1].nuisance, y.add_chain_axis(), rng)
    assert (times > y.entry).all()
    for code in range(3):
        assert (events == code).mean() == pytest.approx((y.event == code).mean(), abs=0.03)
    refit = family.fit(design, replace(y, values=times[-1], event=events[-1]))
    assert_allclose((refit.params - sample[-1]) / errors, 0, atol=4)


def test_weibull_with_entry_equals_numerical_maximum_and_curvature():
    rng = np.random.default_rng(1)
    design = make_design(rng, 300)
    y = simulate_response(design, rng, has_strata=False)
    y = replace(y, event=np.sign(y.event), entry=np.where(y.entry < 0.2, 0, y.entry))

    def compute_rows(params):
        law = stats.weibull_min(np.exp(-params[-1]), scale=np.exp(params[:-1] @ design))
        return np.where(y.event, law.logpdf(y.values), law.logsf(y.values)) - law.logsf(y.entry)

    def compute_scores(params):
        steps = 1e-5 * np.eye(4)
        return np.array([compute_rows(params + s) - compute_rows(params - s) for s in steps]) / 2e-5

    fit = Weibull().fit(design, y)
    scores = compute_scores(fit.params)
    steps = 1e-3 * np.eye(4)
    changes = [compute_scores(fit.params + s) - compute_scores(fit.params - s) for s in steps]
    hessian = np.sum(changes, axis=2) / 2e-3
    assert fit.log_likelihood == pytest.approx(compute_rows(fit.params).sum())
    assert_allclose(scores.sum(axis=1), 0, atol=1e-4)
    assert_allclose(np.linalg.inv(fit.cov), -hessian, rtol=1e-3)
    assert_allclose(Weibull().compute_row_scores(fit.params, design, y).scores, scores, atol=1e-6)


def test_incidence_derivatives_equal_numerical_ones():
    rng = np.random.default_rng(0)
    baselines, covariates = rng.uniform(0, 0.6, (2, 5)), rng.normal(size=(3, 1))
    slopes, ends = rng.normal(size=(5, 1)), np.array([0, 2, 5])

    def compute_results(point):
        coef, shifts = point[:2], point[2:].reshape(2, 5)
        hazards = [
            Hazard(
                np.exp(b * covariates[:, 0]), covariates, h + b * slopes[:, 0], slopes, np.ones(5)
            )
            for b, h in zip(coef, baselines + shifts, strict=True)
        ]
        return compute_incidence(hazards, [0, 1], ends)

    values, *derivatives = compute_results(np.zeros(12))
    expected = optimize.approx_fprime(np.zeros(12), lambda p: compute_results(p)[0].ravel())
    assert_allclose(np.concatenate(derivatives, axis=-1).reshape(-1, 12), expected, atol=1e-6)
    assert_allclose(values[..., -1].sum(axis=1), 1 - np.exp(-baselines.sum()))
