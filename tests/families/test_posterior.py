"""Parameter draws, against maximum likelihood, numerical integration and known truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from compatimpute.data import Response
from compatimpute.estimation import compute_ridge_penalty
from compatimpute.families import multinomial
from compatimpute.families.iterative import RowLikelihood
from tests.families.cases import (
    CASES,
    compute_eta,
    draw_parameters,
    make_case,
    make_design,
    make_family,
    make_outcome,
    repeat_over_chains,
)


def assert_draws_match_fit(sample, fit):
    se = np.sqrt(fit.cov.diagonal())
    assert_allclose((sample.mean(axis=0) - fit.params) / se, 0, atol=0.3)
    assert_allclose(sample.std(axis=0) / se, 1, atol=0.15)


@pytest.mark.parametrize("case", CASES)
def test_draws_follow_the_likelihood_at_large_row_count(case):
    family, design, y, rng = make_case(case, 700)
    sweeps = draw_parameters(family, design, y, rng, n_chains=20, n_sweeps=20)
    fit = family.fit(design, y)
    sample = np.vstack([family.get_monitored_parameters(parameters) for parameters in sweeps])
    assert_draws_match_fit(sample[:, : len(fit.params)], fit)


@pytest.mark.parametrize("case", CASES)
def test_each_chain_follows_its_own_changing_rows(case):
    family, design, y, rng = make_case(case, 1500)
    designs = repeat_over_chains(design, 2)
    outcomes = y.map_arrays(lambda array: repeat_over_chains(array, 2))
    posterior = family.create_posterior(designs, outcomes, n_changing=1000, n_informative=1500)
    posterior.draw(designs, outcomes, rng)
    designs[1, 0, :1000] *= -1
    for name, array in vars(make_outcome(family, design[[0, 2], :1000], rng)).items():
        if array is not None:
            getattr(outcomes, name)[1, :1000] = array
    sample = family.get_monitored_parameters(posterior.draw(designs, outcomes, rng))
    for chain in range(2):
        fit = family.fit(designs[:, chain], outcomes.select_chain(chain))
        errors = (sample[chain, : len(fit.params)] - fit.params) / np.sqrt(fit.cov.diagonal())
        assert np.abs(errors).max() < 4


@pytest.mark.parametrize("case", ["binomial", "ordinal", "multinomial", "negbin", "weibull"])
def test_warm_started_draw_evaluates_the_score_once(case, monkeypatch):
    family, design, y, rng = make_case(case, 2000)
    designs, passes = repeat_over_chains(design, 4), []
    posterior = family.create_posterior(
        designs, y.add_chain_axis(), n_changing=600, n_informative=2000
    )
    posterior.draw(designs, y.add_chain_axis(), rng)
    score = RowLikelihood.compute_score
    monkeypatch.setattr(
        RowLikelihood, "compute_score", lambda *args: passes.append(1) or score(*args)
    )
    monkeypatch.setattr(RowLikelihood, "compute_value", None)
    designs[2, :, :600] = rng.standard_normal((4, 600))
    posterior.draw(designs, y.add_chain_axis(), rng)
    assert len(passes) == 1


def assert_matches_grid(sample, grid, log_density):
    weights = special.softmax(log_density)
    for drawn, values in zip(sample.T, grid, strict=True):
        for proportion in (0.05, 0.5, 0.95):
            assert weights[values < np.quantile(drawn, proportion)].sum() == pytest.approx(
                proportion, abs=0.03
            )


@pytest.mark.parametrize("threshold", [0.0, 1.4])
def test_separated_draws_match_numerical_integration(threshold):
    x = np.linspace(-1.7, 1.7, 30)
    x /= x.std()
    y, family = Response((x > threshold) * 1.0), make_family("binomial")
    sweeps = draw_parameters(
        family, np.vstack([np.ones(30), x]), y, np.random.default_rng(0), 500, 6
    )
    a, b = grid = np.meshgrid(np.linspace(-22, 6, 561), np.linspace(-2, 20, 441))
    centre = special.logit((y.values.sum() + 0.5) / 31)
    precision = 0.1 + 4 * 2 / 30
    log_density = -0.5 * (
        precision * (a - centre) ** 2 + (precision + compute_ridge_penalty(30, 2)) * b**2
    )
    for value, sign in zip(x, 2 * y.values - 1, strict=True):
        log_density -= np.log1p(np.exp(-sign * (a + b * value)))
    assert_matches_grid(np.vstack([p.coef[:, 0] for p in sweeps]), grid, log_density)


@pytest.mark.parametrize("n_middle", [0, 2])
def test_a_sparse_category_matches_numerical_integration(n_middle):
    y = Response(np.repeat([0.0, 1, 2], [25, n_middle, 5]))
    family, rng = make_family("ordinal", 3), np.random.default_rng(0)
    cuts = np.vstack(
        [p.nuisance for p in draw_parameters(family, np.ones((1, y.row_count)), y, rng, 500, 6)]
    )
    low, log_width = grid = np.meshgrid(np.linspace(-2, 5, 500), np.linspace(-22, 2, 900))
    high = low + np.exp(log_width)
    centre = special.logit(np.cumsum([25.5, n_middle + 0.5]) / (31.5 + n_middle))
    log_density = (
        25 * special.log_expit(low)
        + n_middle * np.log(special.expit(high) - special.expit(low))
        + 5 * special.log_expit(-high)
        + 0.5 * log_width
        - (0.1 + 4 / y.row_count) / 4 * ((low - centre[0]) ** 2 + (high - centre[1]) ** 2)
    )
    assert_matches_grid(np.c_[cuts[:, 0], np.log(np.diff(cuts))], grid, log_density)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("degeneracy", ["wide", "aliased", "constant y", "separated", "two rows"])
def test_degenerate_data_give_finite_distinct_draws(case, degeneracy):
    n_rows, n_terms = {"wide": (10, 25), "two rows": (2, 3)}.get(degeneracy, (30, 4))
    family, design, y, rng = make_case(case, n_rows, n_terms)
    if degeneracy == "aliased":
        design[2], design[3] = design[1], 0
    elif degeneracy == "constant y":
        y = y.map_arrays(np.ones_like)
    elif degeneracy == "separated":
        design[1] = (y.values - y.values.mean()) / y.values.std()
    before, after = draw_parameters(family, design, y, rng, n_sweeps=2)
    assert (family.get_monitored_parameters(before) != family.get_monitored_parameters(after)).all()
    terms = family.compute_row_statistics(y.add_chain_axis(), after.nuisance)
    assert np.isfinite(family.compute_log_likelihood(compute_eta(after, design), terms)).all()
    assert np.isfinite(
        family.simulate(compute_eta(after, design), after.nuisance, y.add_chain_axis(), rng)
    ).all()


@pytest.mark.parametrize("case", ["ordinal", "multinomial"])
@pytest.mark.parametrize("level", [0, 1, 3])
def test_a_level_without_rows_in_one_chain_stays_rare_there(case, level):
    family, design, y, rng = make_case(case, 300)
    designs = repeat_over_chains(design, 2)
    outcomes = y.map_arrays(lambda array: repeat_over_chains(array, 2))
    outcomes.values[1, y.values == level] = 2
    posterior = family.create_posterior(designs, outcomes, n_changing=300, n_informative=300)
    sweeps = [posterior.draw(designs, outcomes, rng) for _ in range(20)]
    rows = np.mean(
        [family.compute_probabilities(compute_eta(p, design), p.nuisance)[level] for p in sweeps],
        axis=0,
    )
    assert rows[0].sum() == pytest.approx((y.values == level).sum(), rel=0.15)
    assert rows[1].sum() < 1.5


@pytest.mark.parametrize("case", ["gaussian", "binomial", "ordinal", "cox"])
def test_prior_does_not_shrink_nearly_collinear_terms(case):
    family, rng = make_family(case), np.random.default_rng(0)
    year = rng.uniform(1990, 2020, 3000)
    design = np.vstack([np.ones(3000), stats.zscore(year), stats.zscore(year**2)])
    y = make_outcome(family, np.vstack([design[0], design[1] ** 2 - 1]), rng)
    sweeps = draw_parameters(family, design, y, rng, n_chains=10, n_sweeps=30)
    fit = family.fit(design, y)
    sample = np.vstack([family.get_monitored_parameters(parameters) for parameters in sweeps])
    assert_draws_match_fit(sample[:, : len(fit.params)], fit)


@pytest.mark.parametrize("mean", [3, 1e4])
@pytest.mark.parametrize("dispersion", [1, 0.5])
def test_negbin_adds_little_variance_to_poisson_and_tighter_counts(mean, dispersion):
    rng = np.random.default_rng(0)
    counts = rng.poisson(mean, 500) if dispersion == 1 else rng.binomial(int(2 * mean), 0.5, 500)
    sweeps = draw_parameters(
        make_family("negbin"), make_design(rng, 500), Response(counts * 1.0), rng, 4, 10
    )
    assert_allclose([np.exp(p.coef[:, 0, 0]) for p in sweeps], mean, rtol=0.12)
    assert np.mean([mean / np.exp(p.nuisance) for p in sweeps]) < 0.15


def test_level_wise_gibbs_matches_joint_posterior(monkeypatch):
    monkeypatch.setattr(multinomial, "MAX_JOINT_PARAMETERS", 0)
    family, design, y, rng = make_case("multinomial", 700)
    sweeps = draw_parameters(family, design, y, rng, n_chains=20, n_sweeps=30)
    sample = np.vstack([family.get_monitored_parameters(parameters) for parameters in sweeps])
    assert_draws_match_fit(sample, family.fit(design, y))


@pytest.mark.parametrize(("scale", "offset"), [(1e10, 0), (1e-10, 0), (1, 1e10)])
def test_gaussian_draws_follow_the_units_of_y(scale, offset):
    family, design, y, _ = make_case("gaussian", 50)
    [plain], [moved] = (
        draw_parameters(family, design, outcome, np.random.default_rng(1))
        for outcome in (y, Response(scale * y.values + offset))
    )
    assert_allclose((moved.coef - [offset, 0, 0]) / scale, plain.coef, atol=1e-4)
    assert_allclose(moved.nuisance / scale**2, plain.nuisance, rtol=1e-4)


@pytest.mark.parametrize("noise", [0.03, 0])
def test_gaussian_variance_is_not_inflated_by_a_near_perfect_fit(noise):
    family, design, _, rng = make_case("gaussian", 200)
    y = Response(design[1] + noise * stats.zscore(rng.standard_normal(200)))
    [parameters] = draw_parameters(family, design, y, rng, n_chains=200)
    assert np.sqrt(parameters.nuisance.mean()) == pytest.approx(noise, rel=0.03, abs=5e-4)
