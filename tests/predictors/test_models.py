"""Each predictor model recovers the conditional distribution that generated its column."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

from compatimpute.predictors import RowSubset
from tests.sampler_states import build_spec, build_state

ROW_COUNT = 4000


def simulate_column(kind, z, rng):
    """Return x given z, and its true conditional CDF."""
    match kind:
        case "normal" | "lognormal" | "count" | "binary":
            distribution = {
                "normal": stats.norm(1 + z, 2),
                "lognormal": stats.lognorm(0.5, scale=np.exp(0.4 * z)),
                "count": stats.nbinom(3, 3 / (3 + np.exp(0.7 + 0.5 * z))),
                "binary": stats.bernoulli(expit(z - 0.5)),
            }[kind]
            return distribution.rvs(random_state=rng).astype(float), distribution.cdf
        case "flexible":
            x = rng.normal(z + rng.choice([-1.0, 3.0], len(z), p=[0.7, 0.3]), 0.7)
            return (
                x,
                lambda x: 0.7 * stats.norm.cdf(x, z - 1, 0.7) + 0.3 * stats.norm.cdf(x, z + 3, 0.7),
            )
        case "semicontinuous":
            positive, probability = stats.lognorm(0.6, scale=np.exp(0.3 * z)), expit(0.5 + z)
            x = positive.rvs(random_state=rng) * (rng.random(len(z)) < probability)
            return x, lambda x: 1 - probability * positive.sf(x)
        case "ordinal" | "observed":
            cumulative = expit(np.c_[[-1.0, 0.5, 2.0, np.inf]] - z)
        case _:
            cumulative = softmax([0 * z, z, -z, 0.5 + 0 * z], axis=0).cumsum(axis=0)
    return (rng.random(len(z)) > cumulative).sum(axis=0).astype(float), lambda x: cumulative[int(x)]


@pytest.mark.parametrize(
    "kind",
    [
        "normal",
        "lognormal",
        "flexible",
        "binary",
        "nominal",
        "ordinal",
        "observed",
        "count",
        "semicontinuous",
    ],
)
def test_model_recovers_the_conditional_cdf(kind):
    rng = np.random.default_rng(0)
    z = rng.normal(size=ROW_COUNT)
    x, compute_true_cdf = simulate_column(kind, z, rng)
    table = np.array([x, z])
    spec = build_spec(table, kinds=[kind, "normal"])
    state, model = build_state(spec, table), spec.models[0]
    sampler = model.create_sampler(state.completed)
    for _ in range(40 if kind in ("flexible", "semicontinuous") else 1):
        draw = sampler(state.completed, rng)
    distribution = model.get_distribution(draw, RowSubset(state.matrix, np.arange(ROW_COUNT)))
    for point in np.quantile(x, [0.2, 0.5, 0.8], method="lower"):
        errors = distribution.cdf(np.full(ROW_COUNT, point))[1] - compute_true_cdf(point)
        assert np.abs(errors).mean() < 0.035


def test_count_model_excludes_values_outside_its_bounds():
    rng = np.random.default_rng(1)
    table = np.array([rng.poisson(3, 500), rng.normal(size=500)])
    spec = build_spec(table, kinds=["count"])
    column = replace(spec.columns[0], support=spec.columns[0].support.restrict((1, 4), "user"))
    spec = replace(spec, columns=(column, spec.columns[1]))
    state, model = build_state(spec, table), spec.models[0]
    draw = model.create_sampler(state.completed)(state.completed, rng)
    draws = model.get_distribution(draw, RowSubset(state.matrix, np.arange(500))).sample(rng)
    assert set(draws) == {1, 2, 3, 4}
