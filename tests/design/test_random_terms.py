"""Formulas with a random-effects term."""

import pytest

from compatimpute.data import Column
from compatimpute.design import parse_formula

COLUMNS = [Column("x"), Column("w"), Column("g"), Column("a|b"), Column("class room")]


def list_term_names(formula):
    return ["1"] * formula.has_intercept + [term.name for term in formula.terms]


@pytest.mark.parametrize(
    ("text", "fixed", "random", "cluster_index"),
    [
        ("x * w + (1 + x | g)", ["1", "x", "w", "x:w"], ["1", "x"], 2),
        ("y ~ (x|g) + w", ["1", "w"], ["1", "x"], 2),
        ("(1 | g)", ["1"], ["1"], 2),
        ("x + (0 + log(x) | g) - 1", ["x"], ["log(x)"], 2),
        ("`a|b` + (1 | `class room`)", ["1", "a|b"], ["1"], 4),
        (". + (1 | g)", ["1", "x", "w", "a|b", "class room"], ["1"], 2),
    ],
)
def test_random_term_is_separated(text, fixed, random, cluster_index):
    formula = parse_formula(text, COLUMNS)
    assert list_term_names(formula) == fixed
    assert list_term_names(formula.random) == random
    assert (formula.cluster_index, formula.text) == (cluster_index, text)


def test_logical_or_inside_a_call_is_not_a_random_term():
    assert parse_formula("I(x > 1 | w > 2)", COLUMNS).random is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + (1 | g) + (1 | w)", "2 random-effects terms"),
        ("x + (1 | g/w)", "nested and crossed"),
        ("x + (x || g)", "Uncorrelated"),
        ("x * (1 | g)", "must be added"),
        ("x + ( | g)", "no terms before"),
        ("x + (0 | g)", "intercept or slopes"),
        ("g + (1 | g)", "cannot also be"),
        ("x + (1 | h)", "no column 'h'"),
    ],
)
def test_unsupported_random_term_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse_formula(text, COLUMNS)
