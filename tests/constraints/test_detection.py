"""Exact relations are detected in the observed rows, and inexact ones are not."""

import numpy as np
import pandas as pd
import pytest

from compatimpute.constraints import deduce_values
from compatimpute.data import read_table
from compatimpute.selection import DeclaredRules, select_constraints

ROW_COUNT = 400


def detect_constraints(X):
    table = read_table(X)
    return select_constraints(table.values.T, table.columns, DeclaredRules())


def mask_values(X, rate, rng):
    return X.mask(rng.random(X.shape) < rate)


@pytest.mark.parametrize(
    ("derive", "expected"),
    [
        (lambda X: X.a + X.b + X.c, "d = a + b + c"),
        (lambda X: (X.a + X.b + X.c).astype("float32") / 10, "d = 0.1 * a + 0.1 * b + 0.1 * c"),
        (
            lambda X: ((X.a + X.b + X.c) / 3).round(2),
            "d = 0.333333 * a + 0.333333 * b + 0.333333 * c",
        ),
        (lambda X: 1.8 * X.x + 32, "d = 1.8 * x + 32"),
        (lambda X: 1e9 * X.x - 1e9 * X.a, "d = 1e+09 * x - 1e+09 * a"),
        (lambda X: np.log(X.x), "d = log(x)"),
        (lambda X: np.sqrt(X.x).round(2), "d = sqrt(x)"),
        (lambda X: (X.x - 3) ** 2, "d = x**2 + 9 - 6 * x"),
        (lambda X: pd.cut(X.x, [0, 2, 3, 5, 1e3]), "d is a function of x"),
        (
            lambda X: X.label.map({"p": "north", "q": "south", "r": "north"}),
            "d is a function of label",
        ),
    ],
)
def test_relation_is_detected(derive, expected):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.poisson(4, (ROW_COUNT, 3)), columns=list("abc"))
    X = X.assign(x=rng.lognormal(1, 0.5, ROW_COUNT), label=rng.choice(list("pqr"), ROW_COUNT))
    X = mask_values(X.assign(d=derive(X)), 0.15, rng)
    assert detect_constraints(X).descriptions == (f"{expected} (detected)",)


def test_identities_are_detected_without_a_complete_row():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1000, 40)) + rng.normal(size=(1000, 1))).add_prefix("x")
    X = X.assign(first=X.iloc[:, :5].sum(axis=1), second=X.iloc[:, 5:9].sum(axis=1))
    X = mask_values(X.assign(both=X["first"] + X["second"]), 0.2, rng)
    assert X.isna().any(axis=1).mean() > 0.99
    assert len(detect_constraints(X).definitions) == 3


def test_cells_determined_by_two_equations_are_deduced():
    a, b = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
    X = pd.DataFrame({"a": a, "b": b, "sum": a + b, "difference": a - b})
    incomplete = np.array([[np.nan], [np.nan], [500.0], [100.0]])
    deduced = deduce_values(detect_constraints(X), incomplete)
    np.testing.assert_allclose(deduced[:2, 0], [300, 200])


def test_one_counterexample_or_too_few_rows_prevent_detection():
    X = pd.DataFrame(np.random.default_rng(0).poisson(4, (3000, 2)), columns=["a", "b"])
    X = X.assign(total=X.a + X.b, is_large=X.a > 4)
    assert len(detect_constraints(X).definitions) == 2
    assert not detect_constraints(X.head(12)).definitions
    X.loc[2999] = [0, 3, 4, True]
    assert not detect_constraints(X).definitions


def test_correlated_columns_have_no_relation():
    rng = np.random.default_rng(0)
    for row_count in rng.choice([30, 80, 300], 60):
        latent = 2 * rng.normal(size=row_count) + rng.normal(size=(6, row_count))
        columns = [latent[0], latent[1].round(), latent[2] > 0, latent[3] > 3, latent[4] > 3.5]
        X = pd.DataFrame(np.transpose([*columns, latent[0] + 0.01 * latent[5]]))
        assert not detect_constraints(mask_values(X, 0.1, rng)).descriptions
