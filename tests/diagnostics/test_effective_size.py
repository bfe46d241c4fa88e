"""The effective sample size, against stored values of arviz-stats' bulk estimator."""

import numpy as np
import pytest
from scipy.signal import lfilter

from compatimpute.diagnostics.effective_size import compute_effective_size


# Each expected value is arviz_stats.base.array_stats.ess(draws.T, method="bulk").
@pytest.mark.parametrize(
    ("correlation", "sweep_count", "chain_offset", "expected"),
    [
        (0, 400, 0, 1567.5686),
        (0.9, 400, 0, 82.2271),
        (-0.4, 101, 0, 1040.824),
        (0.5, 200, 1, 8.5259),
        (0.5, 12, 0, 23.6102),
    ],
)
def test_effective_size_matches_arviz(correlation, sweep_count, chain_offset, expected):
    innovations = np.random.default_rng(0).normal(size=(sweep_count, 4))
    draws = lfilter([1], [1, -correlation], innovations, axis=0) + chain_offset * np.arange(4)
    sizes = compute_effective_size(np.stack([draws, np.exp(draws), 0 * draws], axis=2))
    assert sizes == pytest.approx([expected, expected, sweep_count // 2 * 8], rel=1e-4)
