"""Cross-products and conjugate draws, against their closed forms."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from compatimpute.estimation import compute_cross_products, draw_normal_regression
from tests.families.cases import make_case, repeat_over_chains


def test_normal_regression_draws_have_the_textbook_distribution():
    _, design, y, rng = make_case("gaussian", 12)
    moments = compute_cross_products(repeat_over_chains(np.vstack([design, y.values]), 5000))
    coef, variance = draw_normal_regression(moments, 12, 0.0, rng)
    estimate, [squares], *_ = np.linalg.lstsq(design.T, y.values)
    se = np.sqrt(squares / 9 * np.linalg.inv(design @ design.T).diagonal())
    assert stats.kstest(squares / variance, stats.chi2(9).cdf).pvalue > 0.001
    assert stats.kstest((coef - estimate) / se, stats.t(9).cdf).pvalue.min() > 0.001


def test_weighted_cross_products_span_chunks():
    rng = np.random.default_rng(0)
    design, weights = rng.random((3, 2, 20_000)), rng.random((2, 20_000))
    expected = np.einsum("icn,jcn,cn->cij", design, design, weights)
    assert_allclose(compute_cross_products(design, weights), expected)
