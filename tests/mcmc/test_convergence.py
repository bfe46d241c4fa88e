"""The stopping rule, on autoregressive traces whose behaviour is known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from compatimpute.mcmc.convergence import (
    compute_thinning_interval,
    has_converged,
    has_separate_modes,
)


def trace(memory, n_sweeps, n_chains=4, n_quantities=10, start=0.0, seed=0):
    noise = np.random.default_rng(seed).normal(size=(n_sweeps, n_chains, n_quantities))
    noise[1:] *= np.sqrt(1 - memory**2)
    noise[0] += start
    return lfilter([1], [1, -memory], noise, axis=0)


@pytest.mark.parametrize("n_quantities", [3, 300])
def test_quick_chains_are_seldom_held_up(n_quantities):
    stops = [has_converged(trace(0.2, 24, 4, n_quantities, seed=seed)) for seed in range(100)]
    assert np.mean(stops) > 0.8


@pytest.mark.parametrize("n_chains", [2, 10])
@pytest.mark.parametrize("memory", [0.6, 0.9, 0.98])
def test_chains_that_drift_alike_stop_only_when_the_start_is_forgotten(memory, n_chains):
    for seed in range(20):
        values = trace(memory, 3000, n_chains, start=30, seed=seed)
        stop = next(n for n in np.geomspace(16, 3000, 40).astype(int) if has_converged(values[:n]))
        assert 30 * memory**stop < 0.1


def test_one_stuck_chain_is_noticed():
    values = trace(0.0, 200)
    values[:, 0, 3] += 2
    assert not has_converged(values)


@pytest.mark.parametrize("memory", [0.0, 0.7, 0.95])
def test_spacing_leaves_little_correlation(memory):
    lag = compute_thinning_interval(trace(memory, 1000))
    assert memory**lag < 0.2 and (lag == 1 or memory ** (lag / 2) > 0.1)


def test_chains_that_settled_apart_are_told_from_slow_ones():
    apart = trace(0.5, 400)
    apart[:, :2, 3] += 4
    assert has_separate_modes(apart)
    assert not any(has_separate_modes(trace(0.995, 400, seed=seed)) for seed in range(20))


def test_slow_mixing_under_noise_is_accepted_once_the_chains_are_long():
    stops = []
    for seed in range(30):
        noise = np.random.default_rng(seed + 100).normal(size=(800, 4, 10))
        stops.append(has_converged(trace(0.95, 800, seed=seed) + noise))
    assert np.mean(stops) > 0.7
