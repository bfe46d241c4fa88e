"""Formula syntax, and the error messages for invalid formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from compatimpute.data.column import Column
from compatimpute.design import build_additive_formula, find_discrete_column_indices, parse_formula
from tests.design.example import (
    COLUMNS,
    FRAME,
    OBSERVED,
    encode_frame,
    fit_analysis,
    fit_imputation,
)

SPECIAL_NAMES = [
    *["p q", "p.q", "C", "scale", "log", "np", "class", "1st", "âge", "µg", "it's", 'a"b', "a`b"],
    *["a:b", "a + b", "x^2", "y ~ x", "back\\slash", ".", "", " ", "1/0", "_quoted_0_", 0, 1, 7],
]
SPECIAL_FRAME = pd.DataFrame(
    np.random.default_rng(0).uniform(1, 2, (9, len(SPECIAL_NAMES))), columns=SPECIAL_NAMES
)


def evaluate_last_column(text, frame):
    return fit_analysis(text, frame).compute_matrix(encode_frame(frame)[1].T)[-1]


@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_any_name_can_be_quoted(name):
    for quoted in [f"Q({name!r})", *[f"`{name}`"] * ("`" not in str(name))]:
        assert_allclose(evaluate_last_column(quoted, SPECIAL_FRAME), SPECIAL_FRAME[name])
        assert_allclose(
            evaluate_last_column(f"log({quoted} + `p q`)", SPECIAL_FRAME),
            np.log(SPECIAL_FRAME[name] + SPECIAL_FRAME["p q"]),
        )


@pytest.mark.parametrize("name", ["p.q", "C", "scale", "log", "np", "âge", "µg"])
def test_identifiers_need_no_quotes(name):
    assert_allclose(evaluate_last_column(name, SPECIAL_FRAME), SPECIAL_FRAME[name])
    assert_allclose(
        evaluate_last_column(f"np.log({name})", SPECIAL_FRAME), np.log(SPECIAL_FRAME[name])
    )
    assert_allclose(
        evaluate_last_column(f"I({name}.mean() - {name})", SPECIAL_FRAME),
        SPECIAL_FRAME[name].mean() - SPECIAL_FRAME[name],
    )


def test_integer_names():
    assert_allclose(
        evaluate_last_column("`0` * x7 - 1", SPECIAL_FRAME), SPECIAL_FRAME[0] * SPECIAL_FRAME[7]
    )
    for text in ["0 + 1", "0 * 1", "7"]:
        with pytest.raises(ValueError, match="backticks"):
            fit_analysis(text, SPECIAL_FRAME)


def test_main_effects_text_round_trips():
    columns, _ = encode_frame(SPECIAL_FRAME)
    for exclude in [(), (0, 3), range(len(columns))]:
        formula = build_additive_formula(columns, exclude)
        assert parse_formula(formula.text, columns).terms == formula.terms
        assert formula.variables == set(range(len(columns))) - set(exclude)


def test_dot_omits_excluded_columns():
    assert parse_formula(".", COLUMNS, exclude=[1]).variables == set(range(9)) - {1}


def test_caret_is_a_power_with_the_precedence_of_one():
    assert_allclose(evaluate_last_column("I(2 * x^2 + 1)", FRAME), 2 * FRAME.x**2 + 1)


@pytest.mark.parametrize("text", ["y ~ x * z", "~ x * z", "`my y` ~ x*z", "x *\n z"])
def test_left_hand_side_is_dropped(text):
    assert [term.name for term in parse_formula(text, COLUMNS).terms] == ["x", "z", "x:z"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + x**2", r"write I\(x\*\*2\)"),
        ("log(x)^3", r"write I\(log\(x\)\*\*3\)"),
        ("(x + z)**0.5", "positive integer"),
        ("x + log(zz)", r"'log\(zz\)'.*no column 'zz'.*closest is z"),
        ("pq", "closest is `p q`"),
        ("p q", "backticks"),
        ("lgo(x)", "not an allowed function; the closest is log"),
        ("log(x, 2)", "takes 1"),
        ("I(print('a'))", "print is not an allowed function"),
        ("I(x[0])", "not allowed"),
        ("x + offset(log(z))", "exposure="),
        ("x ~ z", "'x' is a column of X"),
        ("log(y) ~ z", "bare name"),
        ("x | g", "random effects"),
        ("", "empty"),
        ("x +", "Cannot parse"),
        ("log(x", "Cannot parse"),
        ("log(g)", "'g' contains labels"),
        ("I(g == 'A')", "no label 'A'; the closest is 'a'"),
        ("I(g > 'a')", "no order"),
        ("I(2)", "same value"),
        ("C(g, contr.sum)", "reference level"),
        ("C(g, Treatment('d'))", "reference 'd'"),
        ("log(poly(x, 2))", "inside another"),
        ("poly(k, 4)", "5 distinct"),
        ("bs(x, df=2)", "at least 3"),
        ("bs(x, knots=[9])", "knots must lie between"),
        ("bs(x, dof=4)", "dof"),
        ("log(k - 1)", r"'log\(k - 1\)'.*log of zero.*column 'k' is 1"),
        ("I(z / log(k - 1).mean())", "log of zero"),
        ("sqrt(w)", "column 'w' is -"),
        ("I(x / b)", "divides by zero.*column 'b' is 0"),
    ],
)
def test_error_message_names_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        fit_analysis(text)


WIDE = [Column(f"x{j}") for j in range(40)] + [Column(c, tuple(range(30))) for c in "abc"]
NUMERIC = [f"x{j}" for j in range(40)]


@pytest.mark.parametrize(
    "text",
    [f"({'+'.join(NUMERIC)})**5", "*".join(NUMERIC), "a*b*c", ".**40", "poly(x0, 1000000000)"],
)
def test_too_many_columns_are_rejected_at_parse_time(text):
    with pytest.raises(ValueError, match="5,000"):
        parse_formula(text, WIDE)


def test_margins_and_numeric_levels_count_toward_the_limit():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 40)), columns=NUMERIC)
    for text in [":".join(NUMERIC), "C(x0) * C(x1)"]:
        with pytest.raises(ValueError, match="5,000"):
            fit_imputation(text, frame)


def test_large_formulas_within_the_limit_parse():
    assert len(parse_formula(f"({'+'.join(NUMERIC[:9])})**9", WIDE).terms) == 511
    columns = [Column(f"x{j}") for j in range(2000)]
    assert len(parse_formula(build_additive_formula(columns).text, columns).terms) == 2000


def test_discrete_column_indices_are_numeric_columns_only():
    assert find_discrete_column_indices(
        parse_formula("C(k):x + C(g) + C(b) + C(z > 2)", COLUMNS)
    ) == {7}


def test_unknown_level_is_not_coded_as_reference():
    values = OBSERVED[:2].T.copy()
    values[7] = [9, np.nan]
    assert np.isnan(fit_analysis("C(k)").compute_matrix(values)[1:]).all()
