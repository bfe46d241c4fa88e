"""The kind, transform, recording step and bounds inferred from data of a known distribution."""

import numpy as np
import pytest
from scipy.special import expit

from tests.sampler_states import build_spec

ROW_COUNT = 1000

# Each function maps a standard normal latent variable, correlated with z, to the column.
KINDS = {
    "continuous": (lambda u, rng: u, "normal"),
    "age in years": (lambda u, rng: np.rint(50 + 12 * u), "normal"),
    "indicator": (lambda u, rng: u > 0.5, "binary"),
    "rating": (lambda u, rng: 1 + np.digitize(u, [-1, -0.3, 0.3, 1]), "ordinal"),
    "count": (lambda u, rng: rng.poisson(3 * np.exp(0.4 * u)), "count"),
    "dose levels": (lambda u, rng: 2.0 ** np.digitize(u, np.linspace(-1.5, 1.5, 13)), "observed"),
    "spending": (lambda u, rng: np.exp(u) * (rng.random(len(u)) < 0.6), "semicontinuous"),
}
TRANSFORMS = {
    "symmetric": (lambda u: 100 + u, "identity"),
    "lognormal": (np.exp, "log"),
    "proportion": (lambda u: expit(1.5 * u), "logit"),
    "left-skewed": (lambda u: 5 - np.exp(u), "asinh"),
}


def infer_spec(generate, seed):
    rng = np.random.default_rng(seed)
    z, error = rng.normal(size=(2, ROW_COUNT))
    table = np.array([generate(0.6 * z + 0.8 * error, rng), z], dtype=float)
    table[0, rng.random(ROW_COUNT) < 0.2] = np.nan
    return build_spec(table).columns[0]


@pytest.mark.parametrize("name", KINDS)
def test_kind_is_detected(name):
    generate, expected = KINDS[name]
    assert {infer_spec(generate, seed).kind for seed in range(3)} == {expected}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_inverts_the_generating_function(name):
    generate, expected = TRANSFORMS[name]
    for seed in range(3):
        transform, latent = (
            infer_spec(lambda u, rng: generate(u), seed).transform,
            np.linspace(-2, 2),
        )
        assert transform.name == expected
        assert abs(np.corrcoef(transform.to_latent(generate(latent)), latent)[0, 1]) > 0.99


@pytest.mark.parametrize("step", [0.01, 0.25, 1, 5])
def test_recording_step_is_inferred(step):
    spec = infer_spec(lambda u, rng: np.rint(20 * u) * step, 0)
    assert spec.support.step == pytest.approx(step)


def test_recording_step_ignores_floating_point_error():
    def add_two_recorded_values(u, rng):
        return np.rint(20 * u) * 0.1 + rng.integers(30, size=len(u)) * 0.1

    assert infer_spec(add_two_recorded_values, 0).support.step == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("generate", "expected"),
    [
        (lambda u, rng: u, (-np.inf, np.inf)),
        (lambda u, rng: expit(u), (0, 1)),
        (lambda u, rng: np.minimum(np.rint(85 + 10 * u), 100), (0, 100)),
    ],
)
def test_natural_bounds_are_inferred(generate, expected):
    assert infer_spec(generate, 0).support.bounds == pytest.approx(expected, abs=0.01)
