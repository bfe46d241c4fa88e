"""Operator precedence, reserved and ambiguous column names, and expression size limits."""

import keyword

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from compatimpute import InteractionCompatibleImputer
from compatimpute.design import build_additive_formula, parse_expression, parse_formula
from compatimpute.design.expression import evaluate
from tests.design.example import COLUMNS, FRAME, OBSERVED, encode_frame, fit_analysis

x, z, k, b, g = (FRAME[name] for name in "xzkbg")


def evaluate_term(text, frame=FRAME):
    return fit_analysis(text, frame).compute_matrix(encode_frame(frame)[1].T)[-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x >= 3 & k == 1", (x >= 3) & (k == 1)),
        ("x > 2 && x < 4", (x > 2) & (x < 4)),
        ("x < 2 | x > 4", (x < 2) | (x > 4)),
        ("b | x > 2 & z < 2", b | ((x > 2) & (z < 2))),
        ("g == 'a' | g != 'b' & b", (g == "a") | ((g != "b") & b)),
        ("o >= 'mid' & k in [1, 2]", (FRAME.o >= "mid") & (k <= 2)),
        ("!x > 2 & !b", (x <= 2) & ~b),
        ("~x > 2 | ~g == 'a'", (x <= 2) | (g != "a")),
        ("~(x + z) > 5", x + z <= 5),
        ("!k % 2", k % 2 == 0),
        ("~b * x + z * ~b", ~b * (x + z)),
        ("(~b) > k - 2", ~b > k - 2),
        ("(b & k) + 1 == k", b + 1 == k),
        ("(b | k - 1) == k", (b | (k > 1)) == k),
        ("where(x > 2 & b, x, z)", x.where((x > 2) & b, z)),
        ("k not in [1, z, 2]", k > 2),
    ],
)
def test_logical_operators_have_r_precedence(text, expected):
    for formula in [f"I({text})", f"{{{text}}}"]:
        assert_allclose(evaluate_term(formula), expected.astype(float))
    assert_allclose(evaluate_term(fit_analysis(f"I({text})").names[-1]), expected.astype(float))
    assert_allclose(evaluate(parse_expression(text, COLUMNS), OBSERVED.T), expected.astype(float))


CONDITIONS = {"x > 3": x > 3, "g == 'a'": g == "a", "k in [1, 3]": k % 2 == 1, "b": b}
LITERALS = st.tuples(st.sampled_from(["", "!", "~", "not "]), st.sampled_from(list(CONDITIONS)))


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(LITERALS, min_size=1, max_size=3), min_size=1, max_size=3))
def test_disjunctive_normal_form_needs_no_parentheses(clauses):
    text = " | ".join(" & ".join(map("".join, clause)) for clause in clauses)
    masks = [[CONDITIONS[name] ^ bool(negation) for negation, name in c] for c in clauses]
    expected = np.any([np.all(clause, axis=0) for clause in masks], axis=0)
    assert_array_equal(evaluate_term(f"I({text})"), expected)


def test_operators_and_brackets_in_labels_are_text():
    frame = FRAME.assign(g=g.cat.rename_categories(["(0, 5]", "R&D|~!", "c"]))
    text = "I(g == '(0, 5]' | g == 'R&D|~!')"
    assert_array_equal(evaluate_term(text, frame), g != "c")
    assert fit_analysis(text, frame).names[-1] == text


@pytest.mark.parametrize("name", [*keyword.kwlist, "lambda.min", "x.1"])
def test_reserved_word_is_a_column_name(name):
    frame = pd.DataFrame({name: x, "k": k})
    assert fit_analysis(f"log({name}) + {name}", frame).names[1:] == [f"log({name})", name]
    text = f"I(log({name}) * {name}.mean() * (k not in [1] and k < 4 or k == 4))"
    assert_allclose(evaluate_term(text, frame), np.log(x) * x.mean() * (k > 1))
    assert_allclose(evaluate_term(f"poly({name}, 2, raw=True)", frame), x**2)


@pytest.mark.parametrize("name", ["x:z", "log(x)", "g[T.b]", "I(x ** 2)", "x:g[T.c]", "Intercept"])
def test_coefficient_names_are_distinct(name):
    frame = FRAME[["x", "z", "g"]].assign(**{name: FRAME.w, "x (kg)": k})
    for text in [".", f"`{name}` + `x (kg)`"]:
        design = fit_analysis(f"{text} + x * z + x * g + log(x) + I(x**2)", frame)
        assert len(set(design.names)) == len(design.names)
        assert {name, "x (kg)"} <= set(design.names)
        assert_allclose(
            design.compute_matrix(encode_frame(frame)[1].T)[design.get_term_indices(f"`{name}`")],
            [FRAME.w],
        )
    formula = build_additive_formula(encode_frame(frame)[0])
    assert parse_formula(formula.text, formula.columns).terms == formula.terms


def test_membership_accepts_long_lists_and_propagates_nan():
    frame = pd.DataFrame({"code": [*range(1000), np.nan]})
    frame["label"] = pd.Categorical([*map(str, range(1000)), None])
    expected = (frame.code + 1) % 2
    members = list(range(0, 1000, 2))
    assert_array_equal(evaluate_term(f"I(code in {members})", frame), expected)
    assert_array_equal(evaluate_term(f"I(label in {list(map(str, members))})", frame), expected)


def test_expressions_below_the_size_limit_are_evaluated():
    assert_allclose(evaluate_term(f"I({' + '.join('x' * 240)})"), 240 * x)
    assert_allclose(evaluate_term("scale(scale(scale(x)))"), evaluate_term("scale(x)"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scale(" * 30 + "x" + ")" * 30, "limited to 500"),
        ("logit(" * 30 + "x" + ")" * 30, "limited to 500"),
        (f"I({' + '.join('x' * 3000)})", "limited to 500"),
        (f"I({' | '.join('b' * 3000)})", "limited to 500"),
        (f"I({'-' * 10_000}x)", "limited to 500"),
        (f"I(x + {'9' * 400})", "too large"),
        (f"clip(x, 0, {'9' * 400})", "too large"),
        (f"poly(x, {'9' * 400})", "5,000"),
        ("I(k in [])", "empty"),
    ],
    ids=lambda value: value[:16],
)
def test_oversized_expression_is_rejected(text, message):
    with pytest.raises(ValueError, match=message):
        parse_formula(text, COLUMNS)


def test_large_model_with_few_rows_is_rejected():
    X = np.random.default_rng(0).normal(size=(200, 30))
    X[:20, 0] = np.nan
    with pytest.raises(ValueError, match="4,526 columns, but X has 200 rows"):
        InteractionCompatibleImputer(".**3").fit(X, X[:, 1:].sum(axis=1))
