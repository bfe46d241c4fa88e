"""The tilt's features and its fit, against finite differences and a known tilt."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from compatimpute.calibration import ConditionalLogit, build_basis, select_tilt_spec


def build_model(observed, z, rng):
    """Return the conditional logit of `observed` against standard normal proposals."""
    is_missing = rng.random(len(z)) < 0.3
    spec = select_tilt_spec(build_basis(observed), observed, is_missing, z[None], np.zeros(1))
    candidates = np.vstack([observed, rng.normal(size=(12, len(z)))])
    features = spec.build_features(candidates, z[None], [(candidates.clip(-3, 3), z[None])])
    return spec, ConditionalLogit(features, np.zeros_like(candidates))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**31), st.integers(2, 400), st.sampled_from([0, 1, 6]))
def test_basis_is_finite_and_constant_outside_the_observed_range(seed, row_count, digits):
    x = np.random.default_rng(seed).lognormal(0, 2, row_count).round(digits)
    basis = build_basis(x)
    assert np.isfinite(basis.values).all()
    assert len(basis.values) == min(4, len(np.unique(x)) - 1)
    np.testing.assert_array_equal(basis(np.array([-1e9, 1e300])), basis(basis.knots[[0, -1]]))


def test_score_and_information_equal_finite_differences():
    rng = np.random.default_rng(0)
    z = rng.normal(size=80)
    _, model = build_model(z + rng.normal(size=80), z, rng)
    point = rng.normal(0, 0.1, len(model.start))
    (gradient,), (information,) = model.compute_score(point[None])
    expected = approx_fprime(point, lambda p: model.compute_value(p[None])[0], 1e-7)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=2e-3)
    hessian = approx_fprime(point, lambda p: model.compute_score(p[None])[0][0], 1e-7)
    np.testing.assert_allclose(information, -hessian, rtol=1e-4, atol=2e-3)


def test_fit_recovers_a_known_conditional():
    rng = np.random.default_rng(1)
    z = rng.normal(size=4000)
    spec, model = build_model(0.5 * z + 0.7 * rng.normal(size=4000), z, rng)
    grid, at = np.linspace(-6, 6, 601)[:, None], np.array([[-1.0, 0.0, 1.0]])
    features = spec.build_features(grid, at, [(grid.clip(-3, 3), at)])
    density = np.exp(features.compute_tilt(model.fit().mode) - grid**2 / 2)
    mean = np.average(grid + 0 * at, weights=density, axis=0)
    assert model.compute_log_odds() > 0
    assert mean == pytest.approx(0.5 * at[0], abs=0.08)
    assert np.average((grid - mean) ** 2, weights=density, axis=0) == pytest.approx(0.49, abs=0.08)


def test_correct_model_is_seldom_rejected():
    rng = np.random.default_rng(2)
    models = [build_model(*rng.normal(size=(2, 200)), rng)[1] for _ in range(100)]
    rejection_count = sum(model.compute_log_odds() > 0 for model in models)
    assert rejection_count <= 12  # 99.9% limit at a rate of 4.5%
