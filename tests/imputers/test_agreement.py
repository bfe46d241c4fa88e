"""On real tables, pooled coefficients agree with smcfcs and jomo within Monte Carlo error."""

import pytest
from numpy.testing import assert_allclose

from tests.reference_analyses import ANALYSES, compare_with_r


@pytest.mark.parametrize("name", ANALYSES)
def test_pooled_coefficients_agree_with_r(name):
    comparison = compare_with_r(name, n_imputations=100)
    # Over the 31 terms, 3.5 Monte Carlo errors give a familywise error rate of 1.4%.
    assert_allclose(comparison["distance"], 0, atol=3.5)
    assert_allclose(comparison["std_error"], comparison["std_error_r"], rtol=0.15)
