"""Count likelihoods and fits keep their precision at very large counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from compatimpute.data import Response
from tests.families.cases import draw_parameters, make_case, make_family


@pytest.mark.parametrize("count", [1e13, 1e16])
@pytest.mark.parametrize("case", ["poisson", "negbin"])
def test_log_likelihood_matches_normal_limit(case, count):
    family, theta = make_family(case), 1e8
    terms = family.compute_row_statistics(Response(np.full((1, 1), count)), np.log([[theta]]))
    z = np.linspace(-3, 3, 13)
    eta = np.log(count) + z * np.sqrt(1 / count + (case == "negbin") / theta)
    [values] = family.compute_log_likelihood(eta[None, None], terms)
    assert_allclose(values - values[6], -(z**2) / 2, atol=1e-3)


@pytest.mark.parametrize(("case", "theta"), [("poisson", np.inf), ("negbin", 5), ("negbin", 1e6)])
def test_fit_and_draws_recover_coefficients(case, theta):
    family, design, _, rng = make_case(case, 300)
    frailty = rng.gamma(theta, 1 / theta, 300) if case == "negbin" else 1
    y = Response(rng.poisson(np.exp(30 + 0.5 * design[1]) * frailty).astype(float))
    standard_error = np.sqrt((1e-13 + 1 / theta) / 300)
    estimates = [
        family.fit(design, y).params[:3],
        draw_parameters(family, design, y, rng)[0].coef[0, 0],
    ]
    assert_allclose(estimates, [[30, 0.5, 0]] * 2, rtol=0, atol=6 * standard_error)
