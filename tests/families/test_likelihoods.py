"""Row likelihoods, their derivatives and the probabilities that they imply."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from compatimpute.data import Response
from compatimpute.families import FAMILIES, LINKS, category_probabilities, get_family_class
from tests.families.cases import CASES, compute_eta, draw_parameters, make_case, make_family

STEP = 1e-4
DISCRETE = [case for case, (name, _) in CASES.items() if name.endswith(("nomial", "ordinal"))]


@pytest.mark.parametrize("case", CASES)
def test_derivatives_in_eta_match_differences_for_any_shape(case):
    family, design, y, rng = make_case(case, 60)
    [parameters] = draw_parameters(family, design, y, rng)
    terms = family.compute_row_statistics(y.add_chain_axis(), parameters.nuisance)
    eta, slope = rng.standard_normal((2, family.n_predictors, 4, 60))

    def along(t):
        return family.compute_log_likelihood(eta + t * slope, terms)

    first, second = family.compute_directional_derivatives(eta, slope, terms)
    assert_allclose(first, (along(1e-6) - along(-1e-6)) / 2e-6, rtol=1e-4, atol=1e-6)
    ahead, behind = (
        family.compute_directional_derivatives(eta + t * slope, slope, terms)[0]
        for t in (1e-6, -1e-6)
    )
    assert_allclose(second, (ahead - behind) / 2e-6, rtol=1e-4, atol=1e-6)
    assert not family.is_log_concave or (second <= 0).all()

    flat = tuple(np.broadcast_to(term, (4, 60)).ravel() for term in terms)
    flat_eta, flat_slope = eta.reshape(-1, 240), slope.reshape(-1, 240)
    assert_allclose(family.compute_log_likelihood(flat_eta, flat), along(0).ravel())
    assert_allclose(
        family.compute_directional_derivatives(flat_eta, flat_slope, flat),
        [first.ravel(), second.ravel()],
    )


@pytest.mark.parametrize("case", [case for case in CASES if case != "gaussian"])
def test_score_matches_differences_across_chunks(case):
    family, design, y, rng = make_case(case, 17_000)
    likelihood = family.create_likelihood(design[:, None], y.add_chain_axis())
    best = family.fit(design, y).params
    steps = STEP * np.eye(len(best))[:, None]

    def slope(function, params):
        return [(function(params + h)[0] - function(params - h)[0]) / (2 * STEP) for h in steps]

    nearby = best + 0.01 * rng.standard_normal(len(best))
    assert_allclose(
        likelihood.compute_score(nearby[None])[0][0],
        slope(likelihood.compute_value, nearby),
        atol=0.01,
    )
    curvature = -np.array(slope(lambda params: likelihood.compute_score(params)[0], best))
    information = likelihood.compute_score(best[None])[1][0]
    if case == "negbin":  # it takes theta and the coefficients as independent, as glm.nb does
        curvature[-1, :-1] = curvature[:-1, -1] = 0
    assert_allclose(information, curvature, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_far_tails_give_no_nan_and_no_warning(case):
    family, design, y, rng = make_case(case, 40)
    [parameters] = draw_parameters(family, design, y, rng)
    terms = family.compute_row_statistics(y.add_chain_axis(), parameters.nuisance)
    eta = np.array([-2000, -40, 40, 2000.0])[:, None] + np.zeros((family.n_predictors, 4, 40))
    assert np.isfinite(family.compute_log_likelihood(eta, terms)).all()
    assert np.isfinite(family.compute_directional_derivatives(eta, np.ones_like(eta), terms)).all()


@pytest.mark.parametrize("case", ["poisson", "negbin"])
def test_likelihood_decreases_at_extreme_means(case):
    family = make_family(case)
    terms = family.compute_row_statistics(Response(np.full((1, 1), 50.0)), np.zeros((1, 1)))
    assert (
        np.diff(family.compute_log_likelihood(np.array([[[4, 400, 1e4, 1e9]]]), terms)) <= 0
    ).all()


def test_ordinal_probabilities_match_worked_example():
    family, cutpoints = make_family("ordinal", 3), np.array([[-0.5, 0.8]])
    probabilities = category_probabilities([0, 0.8], cutpoints[0])
    assert_allclose(probabilities[:, 2], [0.3100255, 0.5], atol=5e-8)
    assert_allclose(probabilities[:, 1], [0.3124338, 0.2858350], atol=5e-8)

    def compute_likelihood(code):
        terms = family.compute_row_statistics(Response(np.full((1, 2), code)), cutpoints)
        return np.exp(family.compute_log_likelihood(np.array([[[0, 0.8]]]), terms))[0]

    joint = compute_likelihood(2) * [0.7, 0.3]
    assert joint[1] / joint.sum() == pytest.approx(0.4087, abs=5e-5)
    density = compute_likelihood(1) * stats.norm.pdf([0, 1])
    assert density[1] / density[0] == pytest.approx(0.5549, abs=5e-5)


@pytest.mark.parametrize(
    ("link", "latent"),
    [("logit", stats.logistic), ("probit", stats.norm), ("cloglog", stats.gumbel_l)],
)
def test_probabilities_are_accurate_in_both_tails(link, latent):
    cuts = np.array([-1.0, 0.5, 2.0])
    assert_allclose(category_probabilities(30, cuts, link)[1:3], np.diff(latent.cdf(cuts - 30)))
    far = 4 if link == "cloglog" else 30
    assert_allclose(category_probabilities(-far, cuts, link)[1:3], -np.diff(latent.sf(cuts + far)))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.floats(-1e3, 1e3),
    st.lists(st.floats(-50, 50), min_size=1, max_size=6).map(sorted),
    st.sampled_from(list(LINKS)),
)
def test_probabilities_sum_to_one(eta, cutpoints, link):
    probabilities = category_probabilities(eta, cutpoints, link)
    assert probabilities.shape == (len(cutpoints) + 1,)
    assert probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize("case", DISCRETE)
def test_likelihood_probabilities_and_simulation_agree(case):
    family, design, y, rng = make_case(case, 80)
    [(_, nuisance)] = draw_parameters(family, design, y, rng)
    eta = 2 * rng.standard_normal((family.n_predictors, 4, 80))  # cumulative curves cross here
    logs = family.compute_log_probabilities(eta, nuisance, family.n_levels)
    assert_allclose(np.exp(logs).sum(axis=0), 1)
    own = np.take_along_axis(logs, y.values[None, None].astype(int), axis=0)[0]
    assert_allclose(
        family.compute_log_likelihood(
            eta, family.compute_row_statistics(y.add_chain_axis(), nuisance)
        ),
        own,
    )
    [codes] = family.simulate(
        np.repeat(eta[..., :1], 10_000, axis=2), nuisance, y.take(slice(1)).add_chain_axis(), rng
    )
    proportions = [(codes == code).mean(axis=1) for code in range(family.n_levels)]
    assert_allclose(proportions, np.exp(logs[..., 0]), atol=0.02)


@pytest.mark.parametrize("theta", [0.05, 3, 2e3, 1e6])
def test_negbin_probabilities_equal_scipys(theta):
    logs = make_family("negbin").compute_log_probabilities(np.log([[[4.0]]]), np.log([[theta]]), 30)
    expected = stats.nbinom.logpmf(np.arange(30), theta, theta / (theta + 4))
    assert_allclose(logs.ravel(), expected, atol=1e-8)


@pytest.mark.parametrize("case", ["gaussian", "poisson", "negbin", "cox", "weibull"])
def test_simulated_outcomes_recover_the_parameters(case):
    family, design, y, rng = make_case(case, 4000)
    [parameters] = draw_parameters(family, design, y, rng, n_chains=2)
    new = family.simulate(
        compute_eta(parameters, design), parameters.nuisance, y.add_chain_axis(), rng
    )[:, 0]
    new = Response(*new, exposure=y.exposure)
    fit = family.fit(design, new)
    truth = family.get_monitored_parameters(parameters)[0, : len(fit.params)]
    assert (np.abs(fit.params - truth) < 3.5 * np.sqrt(fit.cov.diagonal())).all()
    if y.event is not None:
        assert_allclose(new.event.mean(), y.event.mean(), atol=0.03)
    else:
        assert_allclose(new.values.mean(), y.values.mean(), atol=0.05 * y.values.std())
    assert_allclose(np.median(new.values), np.median(y.values), rtol=0.1, atol=0.1 * y.values.std())


@pytest.mark.parametrize(
    ("case", "y", "expected"),
    [
        ("gaussian", [[1.5, np.nan]], [[1.5, np.nan]]),
        ("multinomial", [[0, 3, np.nan]], [[0, 0, np.nan], [0, 0, np.nan], [0, 1, np.nan]]),
        ("poisson", [[0, 3, np.nan], [1, 7, 1]], [np.log([0.5, 0.5, np.nan])]),
        ("cox", [[1, 2, 3, np.nan], [1, 0, 1, 0]], [[1, 0, 1, 0], [1 / 3, 1 / 3, 4 / 3, np.nan]]),
    ],
)
def test_summaries_preserve_nan_and_apply_to_single_rows(case, y, expected):
    names = "values", "exposure" if case == "poisson" else "event"
    y = Response(**dict(zip(names, np.array(y, dtype=float), strict=False)))
    summarise = pickle.loads(pickle.dumps(make_family(case).create_summariser(y)))
    assert_allclose(summarise(y), expected)
    assert_allclose(summarise(y.take(slice(1))), np.array(expected)[:, :1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: get_family_class("logistic"), "'binomial'"),
        (lambda: FAMILIES["ordinal"].for_outcome(3, link="log"), "'cloglog'"),
        (lambda: FAMILIES["poisson"].for_outcome(0, link="probit"), "not to poisson"),
        (lambda: FAMILIES["binomial"].for_outcome(2, nonproportional=[1]), "not to binomial"),
        (lambda: category_probabilities(0, [1, 0]), "increasing"),
        (
            lambda: make_family("cox").fit(np.ones((1, 2)), Response(np.ones(2), np.zeros(2))),
            "no events",
        ),
        (lambda: make_family("weibull").fit(np.ones((1, 2)), Response(*np.eye(2))), "above zero"),
    ],
)
def test_invalid_input_raises_specific_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
