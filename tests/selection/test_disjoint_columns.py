"""Columns that are not observed together: refused in a formula, else conditionally independent."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays

from compatimpute import AdditiveBaselineImputer, InteractionCompatibleImputer
from compatimpute.selection import find_disjoint_pairs


def simulate_split_table(row_count, shared_count=0):
    """Return X and y, where a and b are independent given z, and observed in different halves."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=row_count)
    a, b = 0.5 * z + rng.normal(size=(2, row_count))
    y = a - 0.5 * b + z + rng.normal(size=row_count)
    a[: row_count // 2], b[row_count // 2 + shared_count :] = np.nan, np.nan
    return pd.DataFrame({"a": a, "b": b, "z": z}), y


@settings(max_examples=40, derandomize=True, deadline=None)
@given(arrays(bool, (4, 8), fill=None))
def test_pairs_match_enumeration(is_observed):
    is_observed = np.repeat(is_observed, 3, axis=1)
    expected = [
        (j, k)
        for j, k in combinations(np.flatnonzero(is_observed.any(axis=1)), 2)
        if not (is_observed[j] & is_observed[k]).any()
    ]
    assert find_disjoint_pairs(np.where(is_observed, np.arange(24.0), np.nan)) == expected


@pytest.mark.parametrize("shared_count", [0, 2])
@pytest.mark.parametrize("formula", ["a + b + z", "a * b", "."])
def test_formula_with_both_columns_is_refused(formula, shared_count):
    with pytest.raises(ValueError, match="not identified: 'a' and 'b' are observed together"):
        InteractionCompatibleImputer(formula).fit(*simulate_split_table(100, shared_count))


def test_formula_column_that_is_not_observed_with_y_is_refused():
    X, y = simulate_split_table(100)
    with pytest.raises(ValueError, match="not identified: 'a' and 'y'"):
        InteractionCompatibleImputer("a + z").fit(X, np.where(X["a"].isna(), y, np.nan))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [(None, {"a": 1, "b": -0.5, "z": 1}), ("a + z", {"a": 1, "z": 0.75})],
)
def test_conditional_independence_recovers_the_coefficients(formula, expected):
    imputer = InteractionCompatibleImputer(formula, random_state=0)
    with pytest.warns(UserWarning, match="'a' and 'b' .* conditionally independent"):
        pooled = imputer.fit_impute(*simulate_split_table(1500), 10).pool()
    assert imputer.converged_
    for name, value in expected.items():
        assert pooled.params[name] == pytest.approx(value, abs=0.15)


@pytest.mark.parametrize("imputer_class", [InteractionCompatibleImputer, AdditiveBaselineImputer])
def test_mutually_exclusive_columns_keep_their_distributions(imputer_class):
    rng, row_count = np.random.default_rng(0), 600
    z = rng.normal(size=row_count)
    values = 0.5 * z[:, None] + rng.normal(size=(row_count, 4))
    y = z + 0.3 * values.sum(axis=1) + rng.normal(size=row_count)
    values[np.arange(row_count)[:, None] % 4 != np.arange(4)] = np.nan
    imputer = imputer_class(random_state=0)
    with pytest.warns(UserWarning, match="6 pairs in all"):
        completed = imputer.fit_transform(np.column_stack([values, z]), y)[:, :4]
    assert imputer.converged_
    np.testing.assert_allclose(completed.std(axis=0), np.sqrt(1.25), rtol=0.25)
    correlations = np.corrcoef(completed.T - 0.5 * z)[np.triu_indices(4, 1)]
    assert np.abs(correlations).max() < 0.25


def test_columns_that_exist_only_in_their_own_group_converge():
    # The three slopes imply more than y's variance, so an unbounded error variance tends to 0.
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    X = np.where(np.arange(300)[:, None] % 3 == np.arange(3), x[:, None], np.nan)
    imputer = InteractionCompatibleImputer(random_state=0)
    with pytest.warns(UserWarning, match="conditionally independent"):
        completed = imputer.fit_transform(X, rng.normal(x))
    assert imputer.converged_
    np.testing.assert_allclose(completed.std(axis=0), 1, rtol=0.25)
