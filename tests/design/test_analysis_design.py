"""The analysis design has formulaic's columns and names."""

import formulaic
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.design.example import FRAME, OBSERVED, fit_analysis

FORMULAS = [
    *[
        "1",
        ".",
        "x * z + w",
        "z:x + x",
        "x - 1",
        "0 + g",
        "-1 + g + h",
        "g:h",
        "g:h - 1",
        "g * h * x",
    ],
    *["x:g", "g/x", "x %in% g", "(g + h)/x", "g:h:o", "h + g:h:o + x:o", "b * g", "b - 1", ". - x"],
    *["(x + g + h + w)**2", "(x + g + h + b)^3 - x:g", "x + (z - 1)", "+x", "(x + z):(g + x)"],
    *["log(x) * h", "np.log(x + 1) + np.sqrt(z) + exp(w) + log10(x) + log2(z)", "np.abs(w)"],
    *["I(x**2) + {x/z} + I(-w*2)", "I(x > 2) + I(g == 'a'):x", "I(o >= 'mid') + I('mid' > o)"],
    *["I((x > 2) & (z < 2)) + I(b * x) + I(~b)", "np.minimum(x, 3) + np.where(w > 0, x, z)"],
    *["center(x) * scale(z) + standardize(w)", "I((x - x.mean()) / x.std())", "I(x / np.std(x))"],
    *["poly(x, 3) * g", "poly(x, 2, raw=True)", "poly(log(x), degree=2)", "np.clip(x, 2, 4)"],
    *["bs(x, df=5):h", "bs(x, knots=[2, 3], degree=2)", "bs(x)", "I(g.isin(['a', 'c']))"],
    *["cr(x, df=4, constraints='center')", "cr(x, knots=[2, 3], constraints='center') * b"],
    *["C(k) * x", "C(b)", "C(x > 2)", "C(g, Treatment('b')) * z", "C(k, contr.treatment(base=3))"],
    *["`p q` * x + log(`p q` + 1)", "Q('p q'):g", "I(x // 2) + I(k % 2)"],
]


def assert_matches_formulaic(text):
    expected = formulaic.model_matrix(text, FRAME)
    design = fit_analysis(text)
    assert design.names == list(expected.columns), text
    assert_allclose(design.compute_matrix(OBSERVED.T).T, expected.to_numpy(float), atol=1e-10)
    terms = {
        term: list(indices)
        for term, indices in expected.model_spec.term_indices.items()
        if term != "1"
    }
    assert list(design.term_columns.values()) == list(terms.values())


@pytest.mark.parametrize("text", FORMULAS)
def test_names_and_values(text):
    assert_matches_formulaic(text)


def test_random_sums_of_products_get_the_same_full_rank_coding():
    rng = np.random.default_rng(1)
    for _ in range(40):
        terms = [
            rng.choice([":", ":", "*"]).join(rng.permutation(list("xzghob"))[: rng.integers(1, 5)])
            for _ in range(rng.integers(1, 4))
        ]
        assert_matches_formulaic(" + ".join(terms) + rng.choice(["", " - 1"]))
