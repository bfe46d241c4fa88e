"""Validation and encoding of the outcome y."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from compatimpute.data import read_outcome, read_outcome_like, read_table

NAN = np.nan
X = pd.DataFrame({"a": [1.5, 2, 3, 4]})
TABLE = read_table(X)
ORDER = ["low", "mid", "high"]
GRADES = ["high", "low", None, "mid"]
DICTIONARY = pa.array(pd.Categorical(GRADES, ORDER, ordered=True))
TIME, EVENT = [5.0, 1, 2, 9], [1, 0, 1, 1]


@pytest.mark.parametrize(
    "y",
    [
        [1, 0, 0, 1],
        np.array([1.0, 0, 0, 1]),
        np.array([[True], [False], [False], [True]]),
        np.array([1, 0, 0, 1], dtype=object),
        pd.Series([1, 0, 0, 1], dtype="Int64", index=[7, 8, 9, 10]),
        pd.DataFrame({"y": ["yes", "no", "no", "yes"]}),
        pd.Categorical(["b", "a", "a", "b"]),
        pl.Series([2, 1, 1, 2]),
        pl.DataFrame({"y": [True, False, False, True]}),
    ],
)
def test_every_form_of_a_binary_outcome(y):
    outcome = read_outcome(y, TABLE)
    assert (outcome.kind, outcome.name) == ("binary", "y")
    assert_array_equal(outcome.values, [[1, 0, 0, 1]])
    result = outcome.fill_missing(outcome.values)
    assert type(result) is (np.ndarray if isinstance(y, list) else type(y))
    assert_array_equal(np.asarray(result), np.asarray(y), strict=True)


@pytest.mark.parametrize(
    ("y", "options", "kind", "levels"),
    [
        (pd.Categorical(GRADES, ORDER, ordered=True), {}, "ordinal", ORDER),
        (pl.Series(GRADES, dtype=pl.Enum(ORDER)), {}, "ordinal", ORDER),
        (DICTIONARY, {}, "ordinal", ORDER),
        (pa.chunked_array([DICTIONARY[:2], DICTIONARY[2:]]), {}, "ordinal", ORDER),
        (pa.record_batch({"y": DICTIONARY}), {}, "ordinal", ORDER),
        (pd.Series(pd.arrays.ArrowExtensionArray(DICTIONARY)), {}, "ordinal", ORDER),
        (GRADES, {}, "nominal", sorted(ORDER)),
        (GRADES, {"categories": ["none", *ORDER]}, "ordinal", ORDER),
        ([3.0, 1, NAN, 10], {}, "nominal", [1, 3, 10]),
        ([3.0, 1, NAN, 10], {"kind": "ordinal"}, "ordinal", [1, 3, 10]),
        ([3, 1, 1, 10], {"kind": "ordinal", "categories": [10, 3, 1]}, "ordinal", [10, 3, 1]),
        (pd.Categorical([3, 1, 1, 2], [2, 3, 1]), {"kind": "ordinal"}, "ordinal", [1, 2, 3]),
        (["b", "a", "a", "b"], {"kind": "ordinal"}, "ordinal", ["a", "b"]),
        ([3.5, 1, NAN, 10], {}, "numeric", None),
        (["3.5", "1", "", "10"], {}, "numeric", None),
        ([True, False, True, True], {"kind": "numeric"}, "numeric", None),
        ([3, 0, NAN, 10], {"kind": "count"}, "count", None),
    ],
)
def test_kind_and_levels(y, options, kind, levels):
    outcome = read_outcome(y, TABLE, **options)
    assert (outcome.kind, outcome.levels) == (kind, levels and tuple(levels))


@pytest.mark.parametrize(("distinct", "kind"), [(10, "nominal"), (11, "numeric")])
def test_up_to_ten_distinct_integers_are_categories(distinct, kind):
    assert read_outcome(np.arange(22) % distinct, read_table(np.ones((22, 1)))).kind == kind


def test_missing_values_are_imputed_as_labels():
    y = pd.Series(GRADES, index=list("wxyz"))
    result = read_outcome(y, TABLE, categories=ORDER).fill_missing(np.full((1, 4), 2.0))
    pd.testing.assert_series_equal(result, y.fillna("high"))


@pytest.mark.parametrize(
    "y",
    [
        np.column_stack([TIME, EVENT]),
        list(zip(TIME, map(bool, EVENT), strict=True)),
        pd.DataFrame({"t": TIME, "d": EVENT}),
        pl.DataFrame({"d": EVENT, "t": TIME}),
        np.array(list(zip(EVENT, TIME, strict=True)), dtype=[("Status", "?"), ("Days", "f8")]),
    ],
)
def test_survival(y):
    outcome = read_outcome(y, TABLE)
    assert outcome.kind == "survival"
    assert_array_equal(outcome.values, [TIME, EVENT])
    assert_array_equal(np.asarray(outcome.fill_missing(outcome.values)), np.asarray(y))


@pytest.mark.parametrize(("library", "dtype"), [(pd, "boolean"), (pd, object), (pl, pl.Boolean)])
def test_imputed_survival_values_are_written_to_their_fields(library, dtype):
    event = library.Series([True, None, False, True], dtype=dtype)
    y = library.DataFrame({"d": event, "t": [5.0, NAN, 2.0, 9.0]})
    result = read_outcome(y, TABLE).fill_missing(np.array([[7.5] * 4, [1] * 4]))
    assert (str(result["d"][1]), result["d"].dtype, result["t"][1]) == ("True", dtype, 7.5)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (None, {}, "requires y to be passed, but the target y is None"),
        ("a", {}, "1d array"),
        ([1, 2], {}, "X has 4 rows and y has 2"),
        (np.ones((4, 3)), {}, "3 column"),
        ([1, 2, 3, np.inf], {}, "infinity"),
        ([None] * 4, {}, "no observed value"),
        ([2.5] * 4, {}, "1 class"),
        ([True] * 4, {}, "1 class"),
        (["low"] * 4, {"kind": "ordinal", "categories": ORDER}, "1 class.*'low'.*categories="),
        (GRADES, {"kind": "ordinal"}, "'high', 'low', 'mid'.*categories="),
        (GRADES, {"categories": ["low", "mid"]}, "'high', which `categories=`"),
        ([0, 1, 2, 0], {"categories": ORDER}, "0, 1, 2, which `categories=`"),
        (GRADES, {"categories": set(ORDER)}, "lowest first"),
        (GRADES, {"categories": ORDER * 2}, "repeats"),
        (TIME, {"kind": "numeric", "categories": ORDER}, "for a categorical y"),
        (GRADES, {"kind": "binary"}, "two values"),
        (GRADES, {"kind": "numeric"}, "must contain numbers"),
        (["1,5", "2", "3", "4"], {"kind": "numeric"}, "decimal="),
        (["Yes", "yes", "no", "no"], {}, "differ only in case"),
        ([1, -1, 2.5, 0], {"kind": "count"}, "-1.0, 2.5"),
        (TIME, {"kind": "survival"}, "two columns"),
        (np.column_stack([TIME, [1, 2, 2, 1]]), {}, "only 1 and 2.*status == 2"),
        (np.column_stack([TIME, [2, 1, 2, 1]]), {}, "status == 2"),
        (np.column_stack([TIME, [0, 1, 2.5, 1]]), {}, "code from 1 to 9"),
        (pd.DataFrame({"t": TIME, "d": ["dead", "alive"] * 2}), {}, "'d' contains"),
        (np.column_stack([TIME, [1, NAN, 0, 1]]), {}, "in rows 1"),
        (np.column_stack([[3, -1, 0, 2], EVENT]), {}, "negative, but 'time' has -1.0. "),
        (np.column_stack([TIME, [0] * 4]), {}, "no events"),
        (pd.Series(TIME, index=[3, 2, 1, 0]), {}, "another order"),
        (X["a"], {}, "'a' of X is the outcome"),
        (X.assign(d=EVENT), {}, "'a' of X is the outcome"),
    ],
)
def test_errors(y, options, message):
    with pytest.raises(ValueError, match=message):
        read_outcome(y, TABLE, **options)


@pytest.mark.parametrize("dtype", [int, float, bool])
def test_two_binary_columns_are_survival_only_on_request(dtype):
    y = np.column_stack([[0, 1, 1, 0], EVENT]).astype(dtype)
    with pytest.raises(ValueError, match="two columns of 0 and 1.*family='cox'"):
        read_outcome(y, TABLE)
    assert_array_equal(read_outcome(y, TABLE, "survival").values, y.T)


def test_too_many_categories():
    with pytest.raises(ValueError, match="limit is 100"):
        read_outcome(np.arange(101), read_table(np.ones((101, 1))), "ordinal")


def test_a_shared_name_alone_is_not_a_leak():
    assert read_outcome(pd.Series(GRADES, name="a"), TABLE).kind == "nominal"


def test_new_rows():
    assert_array_equal(read_outcome_like(GRADES, TABLE, "ordinal", ORDER).values, [[2, 0, NAN, 1]])
    empty = read_outcome_like([None] * 4, TABLE, "ordinal", ORDER)
    assert empty.fill_missing(np.ones((1, 4))).tolist() == ["mid"] * 4
    with pytest.raises(ValueError, match="unseen categories: 'top'"):
        read_outcome_like(["top"] * 4, TABLE, "ordinal", ORDER)
