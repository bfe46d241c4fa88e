"""Selection of the default formula's interactions."""

import numpy as np
import pytest

from compatimpute.data.column import Column
from compatimpute.design import parse_formula, screen_interactions
from tests.design.example import encode_frame, make_example_frame


def select_products(X, y, columns=None, **options):
    columns = columns or [Column(f"x{j}") for j in range(X.shape[1])]
    formula = screen_interactions(columns, X, np.atleast_2d(y), **options)
    assert parse_formula(formula.text, columns).terms == formula.terms
    assert len(formula.variables) == len(columns) - len(options.get("exclude", ()))
    return {term.name for term in formula.terms if len(term.variables) == 2}


def add_missing_values(X, rng):
    return np.where(rng.random(X.shape) < 0.2, np.nan, X)


def test_all_products_while_rows_with_an_outcome_support_them():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(160, 5)), rng.normal(size=160)
    assert len(select_products(X, y)) == 10
    assert len(select_products(X, y, exclude=[2])) == 6
    assert len(select_products(X, y, n_predictors=2)) < 5
    y[:20] = np.nan
    assert len(select_products(X, y)) < 5


@pytest.mark.parametrize(("n", "p"), [(300, 20), (2000, 100), (1000, 700)])
def test_true_products_are_found_among_many(n, p):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    y = X[:, :6].sum(axis=1) + X[:, 0] * X[:, 1] - X[:, 2] * X[:, 5] + rng.normal(size=n)
    selected = select_products(add_missing_values(X * 1e6 + 1e9, rng), y)
    assert {"x0:x1", "x2:x5"} <= selected
    assert len(selected) <= 20


def test_heteroscedasticity_and_heavy_tails_admit_no_product():
    """The familywise level is 0.05, so 30 tables have 5 or more selections with p < 0.02."""
    rng = np.random.default_rng(2)
    count = 0
    for _ in range(30):
        X = rng.lognormal(size=(300, 15))
        y = X[:, 0] + X[:, 1] * X[:, 2] * rng.normal(size=300)
        count += len(select_products(add_missing_values(X, rng), y))
    assert count < 5


def test_many_products_are_tested_however_many_rows_there_are():
    rng = np.random.default_rng(6)
    X = rng.normal(size=(4000, 10))
    assert select_products(X, X[:, 0] * X[:, 1] + rng.normal(size=4000)) == {"x0:x1"}


def test_categorical_products_are_tested_jointly_against_every_target():
    frame = make_example_frame(200)
    columns, X = encode_frame(frame)
    noise = np.random.default_rng(3).normal(size=(2, 200))
    assert "x:g" in select_products(X, noise + [0 * frame.x, frame.x * (frame.g == "c")], columns)


def test_products_without_support_are_skipped():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(900, 6))
    group = rng.integers(3, size=900)
    X[:, 1], X[:, 2], X[:, 3] = group == 0, group == 1, 7.0
    X[group == 0, 4] = np.nan
    X[group != 0, 5] = np.nan
    assert select_products(X, rng.normal(size=900)) == {"x0:x1", "x0:x2", "x0:x4", "x0:x5", "x2:x4"}


@pytest.mark.parametrize("shape", [(10, 1), (3, 4), (20, 60)])
def test_small_tables_get_few_products(shape):
    rng = np.random.default_rng(5)
    X = rng.normal(size=shape)
    assert len(select_products(X, rng.normal(size=len(X)))) <= 1
    assert not select_products(X, np.ones(len(X)))
