"""The span and the invariances of the imputation design."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from compatimpute.design import parse_formula
from tests.design.example import (
    COLUMNS,
    FRAME,
    OBSERVED,
    encode_frame,
    fit_analysis,
    fit_imputation,
    make_example_frame,
)


def fit_matrix(text, frame):
    return fit_imputation(text, frame).compute_matrix(encode_frame(frame)[1].T)


def test_margins_and_auxiliary_columns_are_added():
    design = fit_imputation("x:g - 1", exclude=range(3, 9))
    assert design.names[0] == "Intercept"
    assert list(design.term_columns) == ["x", "g", "z", "w", "x:g"]


def test_a_margin_that_is_already_spanned_is_not_repeated():
    columns = fit_matrix("poly(x, 2) + x:z + C(k) + k:w", FRAME)
    assert np.linalg.matrix_rank(columns) == len(columns)


def test_columns_are_centred_and_scaled_on_observed_values():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.w > 0))
    design = fit_imputation("log(x) + h", frame)
    columns = dict(zip(design.names, fit_matrix("log(x) + h", frame), strict=True))
    logs = np.log(frame.x)
    assert_allclose(columns["log(x)"], (logs - logs.mean()) / logs.std(ddof=0))
    for name, raw in [("h[T.yes]", frame.h == "yes"), ("g[T.c]", frame.g == "c")]:
        assert_allclose(columns[name], raw - raw.mean())


@pytest.mark.parametrize("unit", [1e-10, 1e10])
@pytest.mark.parametrize(
    "text", ["x * g", "log(x):z + I(x**2) + I(z/x)", "poly(x, 3)", "bs(x, df=5)", "ns(x, 3):h"]
)
def test_design_is_scale_invariant(text, unit):
    assert_allclose(
        fit_matrix(text, FRAME.assign(x=FRAME.x * unit)), fit_matrix(text, FRAME), atol=1e-9
    )


def test_design_is_shift_invariant():
    assert_allclose(
        fit_matrix("x * z", FRAME.assign(x=FRAME.x + 1e9)), fit_matrix("x * z", FRAME), atol=1e-5
    )


def test_binary_encoding_is_independent_of_dtype():
    expected = fit_matrix("b * x", FRAME)
    assert_array_equal(fit_matrix("b * x", FRAME.assign(b=FRAME.b * 1.0)), expected)
    labels = pd.Categorical(np.where(FRAME.b, "yes", "no"))
    assert_array_equal(fit_matrix("b * x", FRAME.assign(b=labels)), expected)


def test_degenerate_columns_give_finite_values():
    frame = FRAME.assign(w=0.1, g=pd.Categorical(["a"] * len(FRAME)))
    incomplete = frame.assign(x=frame.x.where(frame.b), z=frame.z.mask(frame.b))
    design = fit_imputation("w * g + scale(w) + I(x/z) + center(x * z) + x:z", incomplete)
    columns = design.compute_matrix(encode_frame(frame)[1].T)
    assert np.abs(columns).max() < 10
    assert not columns[design.get_term_indices("w")].any()


def test_statistics_ignore_missing_values_and_are_fixed_at_fit():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.b))
    design = fit_analysis("scale(x) + I(x - x.mean())", frame)
    centred = FRAME.x[0] - frame.x.mean()
    assert_allclose(design.compute_matrix(OBSERVED[0]), [1, centred / frame.x.std(), centred])


def test_splines_extrapolate_and_have_full_rank():
    values = OBSERVED[:3].T.copy()
    values[0] = [10, 20, 30]
    assert np.isfinite(fit_analysis("bs(x, df=6)").compute_matrix(values)).all()
    design = fit_analysis("cr(x, df=4)")
    assert_allclose(np.diff(design.compute_matrix(values), 2), 0, atol=1e-10)
    assert np.abs(np.diff(design.compute_matrix(values))[1:]).min() > 0
    assert np.linalg.matrix_rank(design.compute_matrix(OBSERVED.T)) == 5


def test_pickle_contains_no_rows():
    text = "bs(x, df=4) * g + cr(z, 3) + poly(w, 2) + C(k) + I(x > 2) + scale(`p q`) + h"
    small, large = (fit_imputation(text, make_example_frame(n)) for n in (60, 6000))
    assert len(pickle.dumps(large)) < len(pickle.dumps(small)) + 100
    copy = pickle.loads(pickle.dumps(small))
    assert_array_equal(copy.compute_matrix(OBSERVED.T), small.compute_matrix(OBSERVED.T))
    assert copy.get_term_indices("g : bs(x,df=4)") == small.term_columns["bs(x, df=4):g"]


def test_term_lookup_accepts_equivalent_notation():
    design = fit_imputation("x * g + I(x^2) + `p q`:z")
    indices = design.get_term_indices(["g:x", "I(x^2)", "z:`p q`", "z:p q", "g[T.c]"])
    expected = ["x:g[T.b]", "x:g[T.c]", "I(x ** 2)", "p q:z", "g[T.c]"]
    assert [design.names[i] for i in indices] == expected
    with pytest.raises(ValueError, match="no term 'x:gg'; the closest is x:g"):
        design.get_term_indices(["x:gg"])


@pytest.mark.parametrize(
    ("imputed", "analysed", "unspanned"),
    [
        ("x * z", "z:x + I(x*z) + center(x):scale(z) + w + g", []),
        ("x + z", "x * z + I(x**2) + log(x)", ["I(x ** 2)", "log(x)", "x:z"]),
        ("center(x) + z + I(z*x)", "x * z", []),
        ("x:z:g", "x * z * g", []),
        ("x * z", "x * w", ["x:w"]),
        ("poly(x, 2)", "x + I(x^2) + I(x^3)", ["I(x ** 3)"]),
        ("x + I(x**2)", "poly(x, 2) + I((x - 3)**2) + poly(x, 3)", ["poly(x, 3)"]),
        ("bs(x, df=5) * h", "x * h + poly(x, 3) + cr(x, 4)", ["cr(x, 4)"]),
        ("cr(x, df=3)", "x + I(x**2)", ["I(x ** 2)"]),
        ("log(x)", "log10(x) + np.log(x) + x", ["x"]),
        ("I(x + z)", "I(x + z) + x", ["x"]),
        ("g * x", "C(g, Treatment('b')) * x + I(g == 'a'):x", []),
        ("I(g == 'a')", "g", ["g"]),
        ("C(k) + C(b)", "k + log(k) + b", []),
        ("k + b", "C(k) + C(b)", ["C(k)"]),
        ("I(x / z)", "x:I(1/z) + x:z", ["x:z"]),
    ],
)
def test_unspanned_terms_agree_with_least_squares(imputed, analysed, unspanned):
    assert (
        parse_formula(imputed, COLUMNS).find_unspanned_terms(parse_formula(analysed, COLUMNS))
        == unspanned
    )
    basis, design = fit_matrix(imputed, FRAME).T, fit_analysis(analysed)
    expected = design.compute_matrix(OBSERVED.T).T
    residuals = np.abs(expected - basis @ np.linalg.lstsq(basis, expected)[0]).max(axis=0)
    assert [
        name for name, indices in design.term_columns.items() if residuals[indices].max() > 1e-8
    ] == unspanned
