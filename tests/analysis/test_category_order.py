import numpy as np
import pytest
from scipy.special import expit, logit

from compatimpute.analysis.category_order import find_conflicting_order
from tests.diagnostics.scenarios import simulate as simulate_study


def draw_ordinal_codes(rng, eta, n_levels):
    """Draw from a cumulative logit model; eta is (rows,) or (cut-points, rows)."""
    cutpoints = logit(np.arange(1, n_levels) / n_levels)[:, None]
    return (rng.random(eta.shape[-1]) > expit(cutpoints - eta)).sum(axis=0)


def simulate_no_signal(rng):
    x = rng.normal(size=(20, 200))
    return x, draw_ordinal_codes(rng, np.zeros(200), 6), 6


def simulate_weak_signal(rng):
    x = rng.normal(size=(10, 300))
    return x, draw_ordinal_codes(rng, 0.7 * x[0], 5), 5


def simulate_heavy_tails(rng):
    x = rng.lognormal(sigma=1.5, size=(4, 300))
    return x, draw_ordinal_codes(rng, 0.05 * x[0], 7), 7


def simulate_unequal_slopes(rng):
    x = np.array([rng.normal(size=1000), rng.random(1000) < 0.5])
    return x, draw_ordinal_codes(rng, 0.5 * x[0] + np.outer([1.0, 0.2, -0.6], x[1]), 4), 4


def simulate_one_cutpoint(rng):
    x = rng.uniform(-1, 1, size=(1, 1000))
    return x, draw_ordinal_codes(rng, np.outer([0.7, 0.0], x[0]), 3), 3


@pytest.mark.parametrize(
    "simulate",
    [
        simulate_no_signal,
        simulate_weak_signal,
        simulate_heavy_tails,
        simulate_unequal_slopes,
        simulate_one_cutpoint,
    ],
)
def test_correct_order_has_low_false_positive_rate(simulate):
    rng = np.random.default_rng(0)
    assert sum(find_conflicting_order(*simulate(rng)) is not None for _ in range(300)) < 3


@pytest.mark.parametrize(("row_count", "slope_shift"), [(6000, 0.5), (1000, 0.8), (1000, -0.8)])
@pytest.mark.parametrize("seed", [0, 1000])
def test_unequal_slopes_with_non_monotonic_means_keep_the_order(row_count, slope_shift, seed):
    X, y = simulate_study(row_count, seed, "ordinal", interaction=0, slope_shift=slope_shift)
    assert find_conflicting_order(X[["z"]].to_numpy().T, y, 4) is None


@pytest.mark.parametrize("n_levels", [3, 4, 5, 7])
def test_permuted_labels_are_detected(n_levels):
    rng, found = np.random.default_rng(1), []
    while len(found) < 50:
        labels = rng.permutation(n_levels)
        if (np.abs(np.diff(labels)) == 1).all():
            continue
        x = rng.normal(size=(3, 1000))
        codes = labels[draw_ordinal_codes(rng, x[0] + 0.5 * x[1], n_levels)]
        found.append(find_conflicting_order(x, codes, n_levels) is not None)
    assert np.mean(found) > 0.8


def test_order_is_invariant_to_scale_and_collinearity():
    rng = np.random.default_rng(2)
    x = rng.normal(size=2000)
    codes = np.array([0, 2, 1, 3])[draw_ordinal_codes(rng, 2 * x, 4)]
    regressors = np.array([np.full(2000, 0.1), 1e-10 * x, 1e10 + x])
    assert find_conflicting_order(regressors, codes, 4) == [0, 2, 1, 3]
    assert find_conflicting_order(regressors[:1], codes, 4) is None
    assert find_conflicting_order(regressors[:0], codes, 4) is None
