"""Pooled results equal those of mice and mitml; tests/reference/pooling.R made the values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from compatimpute.analysis import pool
from compatimpute.data import Completions
from tests.analysis.helpers import get_tables, pool_completions

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "pooling.json").read_text())
OUTCOMES = {"gaussian": "amount", "binomial": "event", "poisson": "visits"}
R_NAMES = {"(Intercept)": "Intercept", "gb": "g[T.b]", "gc": "g[T.c]"}
DROPPED = {"x * z": ["g"], "x + z": ["z:x", "g"]}


def load_completions(family):
    long = pd.DataFrame(REFERENCE["long"])[[".imp", ".id", "x", "z", "g", OUTCOMES[family]]]
    return Completions.from_long(long, OUTCOMES[family])


def assert_equals_mice(pooled, expected):
    table = pooled.summary().loc[[R_NAMES.get(term, term) for term in expected["terms"]]]
    for column in ["estimate", "std_error", "df", "lower", "upper", "fmi"]:
        assert_allclose(table[column], expected[column], rtol=1e-6, err_msg=column)
    assert_allclose(table["p_value"], expected["pvalue"], rtol=1e-6)
    assert_allclose(table["mc_error"], np.sqrt(np.divide(expected["between"], 5)), rtol=1e-6)


def assert_same_test(result, expected):
    for field in ["statistic", "df", "pvalue", "riv"]:
        assert_allclose(getattr(result, field), expected[field], rtol=1e-6, err_msg=field)


@pytest.mark.parametrize("family", OUTCOMES)
def test_estimates_equal_mice(family):
    assert_equals_mice(pool_completions(load_completions(family), family=family), REFERENCE[family])


@pytest.mark.parametrize("smaller", DROPPED)
@pytest.mark.parametrize("family", OUTCOMES)
def test_joint_tests_equal_r(family, smaller):
    completions, expected = load_completions(family), REFERENCE[family]["smaller"][smaller]
    pooled = pool_completions(completions, family=family)
    assert_same_test(pooled.test(DROPPED[smaller]), expected["D1"])
    assert_same_test(pooled.compare(smaller), expected["D3"])
    assert_same_test(pooled.compare(pool_completions(completions, smaller, family)), expected["D3"])


def test_statsmodels_fits_equal_mice():
    tables = get_tables(load_completions("gaussian"))
    pooled = pool(smf.ols("y ~ x * z + g", table).fit() for table in tables)
    assert_equals_mice(pooled, REFERENCE["gaussian"])
    assert_same_test(pooled.test(["z:x", "g"]), REFERENCE["gaussian"]["smaller"]["x + z"]["D1"])
