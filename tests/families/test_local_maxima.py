"""The partial proportional-odds fit reaches the global maximum where its curves nearly cross."""

import numpy as np
import pytest
import statsmodels.api as sm

from compatimpute.data import Response
from compatimpute.families import get_family_class


@pytest.mark.parametrize("seed", range(4))
def test_slopes_match_separate_logistic_fits(seed):
    rng = np.random.default_rng(seed)
    z = rng.uniform(-1.7, 1.7, 1000)
    cutpoints = np.array([-1.2, 0.0, 1.2]) - np.outer(z, [-0.3, 0.4, 1.1])
    y = (rng.logistic(size=(1000, 1)) > cutpoints).sum(axis=1)
    design, response = np.array([np.ones(1000), z]), Response(y.astype(float))
    family = get_family_class("ordinal").for_outcome(4, nonproportional=[1])
    fit = family.fit(design, response)
    expected = [sm.Logit(y > cut, design.T).fit(disp=0).params[1] for cut in range(3)]
    assert fit.params[:3] == pytest.approx(expected, abs=0.1)
    true_params = np.array([-0.3, 0.4, 1.1, -1.2, 0.0, 1.2])
    assert fit.log_likelihood > family.compute_total_log_likelihood(true_params, design, response)
