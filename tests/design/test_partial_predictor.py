"""The design as a function of one column."""

from math import inf

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.design.example import COLUMNS, OBSERVED, fit_analysis, fit_imputation

CHAINS, ROWS = 3, 7


@pytest.mark.parametrize("build", [fit_analysis, fit_imputation])
@pytest.mark.parametrize(
    "text",
    [
        "x",
        "x * z * g + h:b",
        "log(x) * h + I(x/z):w + x:I(x**2) + I(g == 'a'):z",
        "bs(x, df=4) * g + cr(z, 3):x + poly(w, 2):C(k)",
    ],
)
def test_partial_predictor_and_dependent_terms_agree_with_the_matrix(build, text):
    rng = np.random.default_rng(0)
    design = build(text)
    values = [rng.choice(OBSERVED[:, j], (ROWS,) if j % 2 else (CHAINS, ROWS)) for j in range(9)]
    coef = rng.normal(size=(CHAINS, 2, len(design.names)))
    for j in range(len(COLUMNS)):
        x = rng.choice(OBSERVED[:, j], (CHAINS, ROWS))
        matrix, indices = (
            design.compute_matrix([*values[:j], x, *values[j + 1 :]]),
            design.get_dependent_term_indices(j),
        )
        assert_array_equal(
            np.delete(matrix, indices, 0), np.delete(design.compute_matrix(values), indices, 0)
        )
        partners = {k: values[k] for k in design.get_partner_indices(j)}
        assert_array_equal(design.compute_dependent_terms(j, {**partners, j: x}), matrix[indices])
        expected = np.einsum("cjp,pcm->jcm", coef[..., indices], matrix[indices]).reshape(2, -1)
        predictor = design.build_partial_predictor(j, partners, coef, n_rows=ROWS)
        for cells in [slice(None), slice(4, 9), rng.integers(CHAINS * ROWS, size=40), np.arange(0)]:
            assert_allclose(predictor(x.ravel()[cells], cells), expected[:, cells], atol=1e-10)


def test_outside_the_domain_there_is_no_warning():
    design = fit_analysis("log(x) + I(1/x)")
    predictor = design.build_partial_predictor(0, OBSERVED[:2].T, np.ones((1, 1, 3)))
    assert not np.isfinite(predictor(np.array([-1.0, 0.0]))).any()


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        *[(t, "identity") for t in ["z", "x * g", "x:z:w", "scale(x)", "I(x*z)", "poly(x, 1)"]],
        *[(t, "identity") for t in ["I(x/z) + log(z)", "I(3 - x / x.std())", "I(z / x.mean())"]],
        *[(t, "log") for t in ["log(x) * z", "center(log10(x))", "log(x/z)", "log(2 * x**2)"]],
        *[(t, None) for t in ["x + log(x)", "log(x + 1)", "I(x*x)", "x:center(x)", "I(z/x)"]],
        *[(t, None) for t in ["bs(x)", "C(x > 2)", "abs(x-2)", "poly(x, 2)", "I(log(x)**2)"]],
    ],
)
def test_affine_scale(text, scale):
    design = fit_imputation(text)
    assert design.get_affine_scale(0) == scale
    grid = {"identity": np.linspace(1, 4, 9), "log": np.geomspace(1, 4, 9)}
    is_nonlinear = {
        name: np.abs(np.diff(design.compute_dependent_terms(0, [x, *OBSERVED[0, 1:]]), 2)).max()
        > 1e-9
        for name, x in grid.items()
    }
    assert next((name for name in is_nonlinear if not is_nonlinear[name]), None) == scale


@pytest.mark.parametrize(
    ("text", "domain"),
    [
        ("x + I(x**2) + log(z) + I(1/x) + log(x**2 + 1) + log(abs(x))", (-inf, inf)),
        ("I(x**k)", (-inf, inf)),
        ("I(x**z)", (0, inf)),
        ("log(x)", (0, inf)),
        ("sqrt(x):z", (0, inf)),
        ("I(x**(1/2))", (0, inf)),
        ("log(x + 1)", (-1, inf)),
        ("log1p(x / 2)", (-2, inf)),
        ("log(100 - 2*x)", (-inf, 50)),
        ("sqrt(x - 0.5) + bs(log(9 - x))", (0.5, 9)),
        ("log(log(x))", (1, inf)),
        ("log(z / x)", (0, inf)),
        ("log(1 / x)", (0, inf)),
        ("log(x / (6 - x))", (0, 6)),
        ("logit(x / 10)", (0, 10)),
    ],
)
def test_domain(text, domain):
    assert fit_imputation(text).get_domain(0) == domain
