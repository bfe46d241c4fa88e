"""Maximum likelihood on ill-conditioned designs, and the names of its parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from compatimpute.data import Response
from tests.families.cases import CASES, make_case, make_family


@pytest.mark.parametrize("case", CASES)
def test_fit_ignores_the_units_and_origin_of_columns(case):
    family, design, y, _ = make_case(case, 200)
    moved = design * [[1], [1e-9], [1e7]] + [[0], [1e-3], [-1e12]]
    fit, other = family.fit(design, y), family.fit(moved, y)
    assert other.log_likelihood == pytest.approx(fit.log_likelihood)
    first = family.get_parameter_term_indices(["Intercept", "x", "z"]) == 1
    assert_allclose(other.params[first] * 1e-9, fit.params[first], rtol=1e-5)
    assert_allclose(other.cov.diagonal()[first] * 1e-18, fit.cov.diagonal()[first], rtol=1e-5)
    assert not other.diverged.any()


@pytest.mark.parametrize("case", [case for case in CASES if case != "nonproportional"])
def test_fit_with_only_a_constant(case):
    family, design, y, _ = make_case(case, 200)
    fit = family.fit(design[:1], y)
    assert len(fit.params) == len(family.get_parameter_names(["Intercept"]))
    assert fit.log_likelihood == pytest.approx(
        family.compute_total_log_likelihood(fit.params, design[:1], y)
    )
    assert fit.log_likelihood < family.fit(design, y).log_likelihood


@pytest.mark.parametrize("case", ["ordinal", "cox"])
def test_a_family_without_an_intercept_needs_no_constant(case):
    family, design, y, _ = make_case(case, 100)
    fit = family.fit(design[1:], y, has_intercept=False)
    assert_allclose(fit.params, family.fit(design, y).params)
    assert_allclose(family.predict(fit.params, design[1:]), family.predict(fit.params, design))
    assert family.get_parameter_names(["x", "z"]) == family.get_parameter_names(
        ["Intercept", "x", "z"]
    )
    assert list(family.get_parameter_term_indices(["x", "z"])[:2]) == [0, 1]


@pytest.mark.parametrize("n_rows", [60, 5000])
@pytest.mark.parametrize("case", [case for case in CASES if case != "gaussian"])
def test_only_the_separated_coefficient_diverges(case, n_rows):
    family, design, y, _ = make_case(case, n_rows)
    design[2] = np.arange(n_rows) < 3
    (y.values if y.event is None else y.event)[:3] = 0
    separated = family.get_parameter_term_indices(["Intercept", "x", "group"]) == 2
    assert_array_equal(family.fit(design, y).diverged, separated)


@pytest.mark.parametrize("case", [c for c in CASES if c.startswith(("binomial", "ordinal", "mul"))])
def test_complete_separation_diverges(case):
    family, design, _, _ = make_case(case, 80)
    y = Response(np.digitize(design[1], [0, 0.5, 1][: family.n_levels - 1]).astype(float))
    fit = family.fit(design, y)
    assert fit.diverged[family.get_parameter_term_indices(["Intercept", "x", "z"]) == 1].all()
    assert fit.log_likelihood == pytest.approx(0, abs=1e-6)


def test_negbin_on_underdispersed_counts_is_poisson():
    family, design, _, rng = make_case("negbin", 300)
    y = Response(rng.binomial(10, 1 / (1 + np.exp(-0.3 * design[1]))).astype(float))
    fit, poisson = family.fit(design, y), make_family("poisson").fit(design, y)
    assert_allclose(fit.params[:-1], poisson.params, atol=1e-8)
    assert_allclose(fit.cov[:-1, :-1], poisson.cov, rtol=1e-5)
    assert list(fit.diverged) == [False, False, False, True]


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_two_ordered_categories_are_a_binary_model(link):
    suffix = "" if link == "logit" else f"-{link}"
    binary, design, y, _ = make_case(f"binomial{suffix}", 200)
    intercept, *slopes = binary.fit(design, y).params
    assert_allclose(make_family(f"ordinal{suffix}", 2).fit(design, y).params, [*slopes, -intercept])


def test_predictions_are_valid_where_nonproportional_curves_cross():
    family, design, y, _ = make_case("nonproportional", 200)
    probabilities = family.predict(family.fit(design, y).params, design * [[1], [1], [100]])
    assert probabilities.min() >= 0
    assert_allclose(probabilities.sum(axis=0), 1)


@pytest.mark.parametrize(
    ("case", "names", "terms", "ratio"),
    [
        ("gaussian", "Intercept x z", [0, 1, 2], None),
        ("binomial-probit", "Intercept x z", [0, 1, 2], None),
        ("ordinal", "x z a|b b|c", [1, 2, -1, -1], "odds ratio"),
        ("nonproportional", "x z[a|b] z[b|c] a|b b|c", [1, 2, 2, -1, -1], "odds ratio"),
        (
            "multinomial",
            "Intercept[b] x[b] z[b] Intercept[c] x[c] z[c]",
            [0, 1, 2] * 2,
            "odds ratio",
        ),
        ("negbin", "Intercept x z log(theta)", [0, 1, 2, -1], "rate ratio"),
        ("cox", "x z", [1, 2], "hazard ratio"),
        ("weibull", "Intercept x z log(scale)", [0, 1, 2, -1], "time ratio"),
    ],
)
def test_parameters_are_named(case, names, terms, ratio):
    family, design_names = make_family(case, 3), ["Intercept", "x", "z"]
    assert family.get_parameter_names(design_names, "abc") == names.split()
    assert list(family.get_parameter_term_indices(design_names)) == terms
    assert family.ratio_name == ratio


@pytest.mark.parametrize("seed", range(4))
def test_nonproportional_fit_reaches_a_maximum_that_lies_where_curves_meet(seed):
    family, design, y, _ = make_case("nonproportional", 60, seed=seed)
    design[2] = np.arange(60) < 6
    y.values[:6] = [0, 0, 2, 3, 3, 3]  # without level 1 in the group, its first two curves coincide
    fit = family.fit(design, y)
    merged = optimize.minimize(
        lambda free: (
            -family.compute_total_log_likelihood(
                np.insert(free, 2, free[1] + free[4] - free[3]), design, y
            )
        ),
        [0, 0, 0, -1, 0, 1],
        method="SLSQP",
        tol=1e-10,
    )
    assert fit.log_likelihood == pytest.approx(-merged.fun, abs=1e-5)


@pytest.mark.parametrize("case", ["poisson", "negbin"])
def test_counts_that_span_many_orders_of_magnitude(case):
    family, design, _, rng = make_case(case, 300)
    design[2] = np.arange(300) < 2
    y = Response(rng.poisson(np.exp(1 + 4 * design[1]) * rng.gamma(50, 1 / 50, 300)).astype(float))
    assert family.fit(design, y).params[1] == pytest.approx(4, abs=0.2)
