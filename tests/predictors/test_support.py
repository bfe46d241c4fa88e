"""The limits and rounding of a column's support."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compatimpute.predictors.support import Support


def test_bounds_intersect_the_limits():
    support = Support().restrict((0, np.inf), "sign").restrict((-5, 10), "user")
    assert support.bounds == support.draw_bounds == (0, 10)
    assert [limit.reason for limit in support.limits] == ["sign", "user"]


def test_limit_before_rounding_restricts_only_the_draws():
    support = Support(1.0).restrict((0, 10), "user").restrict((0, np.inf), "formula", True)
    assert support.bounds == (0, 10)
    assert support.draw_bounds == pytest.approx((0, 10.5), abs=1e-3)


@pytest.mark.parametrize(
    ("step", "expected"), [(0, [0.31, -0.04, 7.6]), (0.1, [0.3, 0, 7.6]), (5, [0, 0, 10])]
)
def test_rounded_values_equal_their_decimal_literals(step, expected):
    rounded = Support(step).round_values(np.array([0.31, -0.04, 7.6]))
    assert rounded.tolist() == expected
    assert not np.signbit(rounded[rounded == 0]).any()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from([0.01, 0.1, 0.25, 1.0, 5.0]), st.integers(-500, 500), st.integers(4, 40))
def test_uniform_draws_round_to_each_allowed_value_equally_often(step, start, width):
    # The limits are multiples of a quarter step, so most are not on the grid.
    support = Support(step).restrict((start * step / 4, (start + width) * step / 4), "user")
    expected = [k // 4 for k in range(start, start + width + 1) if k % 4 == 0]
    draws = np.linspace(*support.draw_bounds, 100 * len(expected))
    values, counts = np.unique(support.round_values(draws), return_counts=True)
    np.testing.assert_allclose(values, np.multiply(expected, step), atol=1e-12)
    assert np.ptp(counts) <= 2
