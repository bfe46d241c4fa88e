"""The weighted likelihood bootstrap, against maximum likelihood and known frequencies."""

import numpy as np
import statsmodels.api as sm
from scipy.special import softmax

from compatimpute.estimation import MultinomialBootstrap, sample_categorical


def sample_coefficients(design, codes, level_count, draw_count, rng):
    bootstrap = MultinomialBootstrap(design[:, None], codes[None], level_count, len(codes))
    return np.vstack([bootstrap.draw(design[:, None], codes[None], rng) for _ in range(draw_count)])


def test_draws_match_the_estimates_and_standard_errors_of_statsmodels():
    rng = np.random.default_rng(0)
    design = np.vstack([np.ones(2000), rng.normal(size=(2, 2000)), (rng.random(2000) < 0.2) - 0.2])
    codes = sample_categorical(0.7 * rng.normal(size=(5, 4)) @ design, rng.random(2000))
    draws = sample_coefficients(design, codes, 5, 200, rng)
    contrasts = (draws[:, 1:] - draws[:, :1]).mT
    expected = sm.MNLogit(codes, design.T).fit(disp=False)
    assert (np.abs(contrasts.mean(axis=0) - expected.params) < 0.6 * expected.bse).all()
    np.testing.assert_allclose(contrasts.std(axis=0), expected.bse, rtol=0.3)


def test_rare_levels_keep_their_frequency():
    rng = np.random.default_rng(0)
    design = np.vstack([np.ones(1000), rng.normal(size=(15, 1000))])
    codes = np.r_[np.repeat(np.arange(2, 12), 2), rng.integers(2, size=980)]
    probabilities = softmax(sample_coefficients(design, codes, 12, 30, rng) @ design, axis=1)
    assert 15 < probabilities[:, 2:].sum(axis=(1, 2)).mean() < 32  # 20 rows, and the prior's
