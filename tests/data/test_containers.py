"""Every container type is encoded identically, and is restored with its dtypes."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.preprocessing import MaxAbsScaler

from compatimpute.data import Column, get_column_index, read_table, read_table_like

NAN = np.nan
DICTIONARY = pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))


def impute_constant(table, value):
    return table.fill_missing(np.full(table.values.shape, float(value)))


def make_pandas_frame(values, dtype=None):
    return pd.Series(values, dtype=dtype).to_frame("a")


def make_polars_frame(values, dtype=None):
    return pl.Series("a", values, dtype=dtype).to_frame()


def make_frame(values, dtype):
    is_polars = type(dtype).__module__.startswith("polars")
    return (make_polars_frame if is_polars else make_pandas_frame)(values, dtype)


@pytest.mark.parametrize(
    "dtype",
    ["float64", "float32", "Float32", "Int8", "UInt64", "int64[pyarrow]", "float[pyarrow]", object]
    + ["Sparse[float]", pd.ArrowDtype(pa.decimal128(5, 2))]
    + [pl.Float64, pl.Float32, pl.Int8, pl.UInt64, pl.Int128, pl.UInt128, pl.Decimal(5, 2)],
    ids=str,
)
def test_numbers_keep_their_dtype(dtype):
    X = make_frame([3, None, 1], dtype)
    table = read_table(X)
    assert table.columns == (Column("a"),)
    assert_array_equal(table.values[:, 0], [3, NAN, 1])
    assert impute_constant(table, 2).equals(make_frame([3, 2, 1], dtype))
    assert impute_constant(table, 2)["a"].dtype == X["a"].dtype


@pytest.mark.parametrize("missing_marker", [None, "", " \t"])
@pytest.mark.parametrize(
    "dtype",
    [object, "str", "string", "string[pyarrow]", pd.ArrowDtype(pa.string()), "category", DICTIONARY]
    + [pl.String, pl.Categorical, pl.Categorical(pl.Categories("group"))],
    ids=str,
)
def test_labels_keep_their_dtype(dtype, missing_marker):
    X = make_frame(["u", "v", missing_marker, "u"], dtype)
    table = read_table(X)
    assert table.columns == (Column("a", ("u", "v")),)
    assert_array_equal(table.values[:, 0], [0, 1, NAN, 0])
    result = impute_constant(table, 1)["a"]
    assert list(result) == ["u", "v", "v", "u"]
    assert result.dtype == X["a"].dtype


@pytest.mark.parametrize("dtype", [object, "boolean", "bool[pyarrow]", pl.Boolean], ids=str)
def test_booleans(dtype):
    X = make_frame([True, None, True], dtype)
    table = read_table(X)
    assert table.columns[0].levels == (False, True)
    result = impute_constant(table, 0)["a"]
    assert [str(value) for value in result] == ["True", "False", "True"]
    assert result.dtype == X["a"].dtype


@pytest.mark.parametrize(
    "dtype",
    [pd.CategoricalDtype(["low", "mid", "high"], ordered=True), pl.Enum(["low", "mid", "high"])],
    ids=str,
)
def test_declared_order_and_empty_level(dtype):
    table = read_table(make_frame(["high", None, "low"], dtype))
    assert table.columns == (Column("a", ("low", "high"), ordered=True),)
    result = impute_constant(table, 1)["a"]
    assert (list(result), result.dtype) == (["high", "high", "low"], dtype)


@pytest.mark.parametrize(
    ("dtype", "value", "widened"),
    [
        ("Int8", 2.5, "Float64"),
        ("Int8", 300, "Int16"),
        ("UInt8", -1, "Int16"),
        ("Int64", 1e30, "Float64"),
        ("int32[pyarrow]", 2.5, "double[pyarrow]"),
        ("int8[pyarrow]", 1e6, "int32[pyarrow]"),
        ("float16", 1e6, "float64"),
        (pl.Int8, 2.5, pl.Float64),
        (pl.UInt8, 300, pl.Int16),
        (pl.Int128, 2.5, pl.Float64),
        (pl.UInt128, -1, pl.Int128),
    ],
    ids=str,
)
def test_dtype_widens_when_an_imputed_value_requires_it(dtype, value, widened):
    result = impute_constant(read_table(make_frame([1, None, 100], dtype)), value)["a"]
    assert (list(result), result.dtype) == ([1, value, 100], widened)


@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]", object, pl.Int64, pl.Int128], ids=str)
@pytest.mark.parametrize("value", [7, 7.25])
def test_large_integers_are_preserved(dtype, value):
    result = impute_constant(read_table(make_frame([2**62 + 1, None, 5], dtype)), value)["a"]
    assert int(result[0]) == 2**62 + 1
    assert round(result[1]) == 7


def test_nan_is_missing_in_polars_and_arrow():
    arrow = pd.DataFrame({"a": pd.arrays.ArrowExtensionArray(pa.array([1.0, NAN, None]))})
    for X in (make_polars_frame([1.0, NAN, None]), arrow):
        assert list(impute_constant(read_table(X), 2)["a"]) == [1, 2, 2]


def test_imputed_objects_match_the_observed_type():
    X = pd.DataFrame(
        {"i": [1, pd.NA], "d": [Decimal("1.5"), None], "t": ["1.5", NAN]}, dtype=object
    )
    assert [repr(x) for x in impute_constant(read_table(X), 2).iloc[1]] == [
        "2",
        "Decimal('2')",
        "'2'",
    ]


def test_labels_of_any_type():
    X = pd.DataFrame({"mixed": [1, "b", None, "b"], "bins": pd.cut([1, 5, NAN, 9], [0, 4, 10])})
    result = impute_constant(read_table(X), 0)
    assert result.iloc[2].tolist() == [1, pd.Interval(0, 4)]
    assert result.dtypes.equals(X.dtypes)


@pytest.mark.parametrize(
    ("X", "expected"),
    [
        (np.array([[1, NAN], [3, 4]], "f4"), np.array([[1, 1], [3, 4]], "f4")),
        (np.array([[1, 2], [3, 4]], "i2"), np.array([[1, 2], [3, 4]], "i2")),
        (np.ma.masked_equal([[1, 9], [3, 4]], 9), np.array([[1.0, 1], [3, 4]])),
        ([[1, None], [3, 4.5]], np.array([[1, 1], [3, 4.5]])),
        ([[NAN, "a"], [3, "b"], [4, None]], np.array([[1, "a"], [3, "b"], [4, "b"]], object)),
        (np.array([["2.5", "a"], ["", "b"]]), np.array([["2.5", "a"], ["1", "b"]])),
    ],
)
def test_arrays_and_lists(X, expected):
    table = read_table(X)
    assert [column.name for column in table.columns] == ["x0", "x1"]
    assert_array_equal(impute_constant(table, 1), expected, strict=True)


def test_arrow_table_and_structured_array():
    assert impute_constant(read_table(pa.table({"a": [1, None]})), 2).equals(
        pa.table({"a": [1, 2]})
    )
    records = np.array([(1, NAN), (2, 3.0)], dtype=[("a", "i4"), ("b", "f4")])
    expected = np.array([(1, 2.0), (2, 3.0)], dtype=records.dtype)
    assert_array_equal(impute_constant(read_table(records), 2), expected, strict=True)


@pytest.mark.parametrize(
    "names",
    [[3, 0], ["a b", "__import__('os')"], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])],
)
@pytest.mark.parametrize(
    "index", [[5, 5, 1], ["c", "a", "b"], pd.MultiIndex.from_tuples([(1, 2), (1, 2), (0, 1)])]
)
def test_names_and_index_are_kept(names, index):
    def build_frame(number, label):
        data = pd.DataFrame({0: [1.0, number, 3], 1: ["u", "v", label]}).astype({1: object})
        return data.set_axis(names, axis=1).set_axis(index)

    table = read_table(build_frame(NAN, None))
    pd.testing.assert_frame_equal(impute_constant(table, 1), build_frame(1, "v"))
    with_indicators = table.fill_missing(
        np.ones((3, 2)), {"missing": np.array([False, True, False])}
    )
    assert list(with_indicators.columns) == [*names, "missing" if isinstance(names[0], str) else 2]
    assert with_indicators.iloc[:, 2].tolist() == [False, True, False]


@pytest.mark.parametrize("wrap", [np.asarray, lambda a: pd.DataFrame(a, copy=False), pl.from_numpy])
def test_no_memory_is_shared_with_the_input(wrap):
    array = np.array([[1, NAN], [2, 3], [4, 5]], order="F")
    table = read_table(wrap(array))
    array[:] = -1
    first = impute_constant(table, 9)
    getattr(first, "iloc", first)[0, 0] = 0
    assert_array_equal(np.asarray(impute_constant(table, 9)), [[1, 9], [2, 3], [4, 5]])
    assert_array_equal(np.asarray(impute_constant(pickle.loads(pickle.dumps(table)), 9))[0], [1, 9])


@pytest.mark.parametrize("X", [np.array([[1], [NAN]]), make_polars_frame([1.0, None])])
def test_indicators_are_appended(X):
    result = read_table(X).fill_missing(np.full((2, 1), 5.0), {"missing": np.array([False, True])})
    assert_array_equal(np.asarray(result), [[1, 0], [5, 1]])


@pytest.mark.parametrize(
    ("names", "added"), [([0, 1], [2, 3]), ([2, 4], [3, 5]), ([("a", 1), ("a", 2)], [2, 3])]
)
def test_indicators_are_numbered_where_no_name_is_text(names, added):
    X = pd.DataFrame([[1, NAN], [NAN, 2], [3, 4]]).set_axis(pd.Index(names), axis=1)
    flags = {f"missing_{j}": X.iloc[:, j].isna().to_numpy() for j in range(2)}
    result = read_table(X).fill_missing(np.zeros((3, 2)), flags)
    assert list(result.columns) == [*names, *added]
    assert_array_equal(MaxAbsScaler().fit_transform(result)[:, 2:], X.isna())


def test_completed_arrow_table_converts_to_pandas():
    X = pa.table({"g": pa.array(["u", None, "v"]).dictionary_encode(), "n": [1, None, 3]})
    result = impute_constant(read_table(X), 1)
    assert result.schema.equals(X.schema)
    assert result.to_pandas().to_dict("list") == {"g": ["u", "v", "v"], "n": [1, 1, 3]}


def test_name_collisions_and_non_finite_draws_are_rejected():
    table = read_table(make_pandas_frame([1, NAN]))
    with pytest.raises(ValueError, match="already has.*'a'"):
        table.fill_missing(np.ones((2, 1)), {"a": np.ones(2, bool)})
    with pytest.raises(ValueError, match="'a' are not all finite"):
        impute_constant(table, NAN)


@pytest.mark.parametrize(
    ("levels", "expected"), [(None, 1), (("u", "v"), "v"), ((False, True), True), ((4, 7), 7)]
)
@pytest.mark.parametrize(
    "dtype",
    [object, float, "str", "Int64", "boolean", "category", "null[pyarrow]", "datetime64[ns]"]
    + [pl.Null, pl.Float64, pl.String, pl.Boolean, pl.Enum(["u"])],
    ids=str,
)
def test_all_missing_column_may_have_any_dtype(dtype, levels, expected):
    (value,) = impute_constant(
        read_table_like(make_frame([None], dtype), [Column("a", levels)]), 1
    )["a"]
    assert value == expected
    assert isinstance(value, bool | np.bool_) == isinstance(expected, bool)


def test_new_rows_are_recoded_by_label():
    columns = [Column("a", ("low", "mid", "high"), ordered=True)]
    X = make_pandas_frame(["high", None], pd.CategoricalDtype(["low", "high"], ordered=True))
    table = read_table_like(X, columns)
    assert_array_equal(table.values[:, 0], [2, NAN])
    result = impute_constant(table, 1)["a"]
    assert list(result) == ["high", "mid"]
    assert list(result.cat.categories) == ["low", "mid", "high"]
    assert read_table_like([[2.0]], [Column("a", ("1", "2"))]).values[0, 0] == 1
    assert impute_constant(read_table_like([[NAN]], columns), 1).tolist() == [["mid"]]


def test_duplicate_index_attrs_and_object_dtype_are_preserved():
    X = pd.DataFrame({"a": ["u", None, "v"], "b": ["u", "u", "v"]}, [7, 7, 3], dtype=object)
    X.attrs["source"] = "survey"
    imputed = impute_constant(read_table(X), 0)
    pd.testing.assert_frame_equal(imputed, X.fillna("u"))
    assert imputed.attrs == X.attrs


def test_unseen_labels():
    X, columns = make_pandas_frame(["u", "w"]), [Column("a", ("u", "v"))]
    with pytest.raises(ValueError, match="'a' has unseen categories: 'w'"):
        read_table_like(X, columns)
    assert list(impute_constant(read_table_like(X, columns, handle_unknown="missing"), 1)["a"]) == [
        "u",
        "v",
    ]


def test_column_lookup():
    columns = [Column("age"), Column("Income")]
    assert get_column_index(columns, "Income") == get_column_index(columns, 1) == 1
    assert get_column_index([Column(1), Column(0)], 0) == 1
    with pytest.raises(ValueError, match="closest name is 'Income'"):
        get_column_index(columns, "incme")
    with pytest.raises(ValueError, match="index 2"):
        get_column_index(columns, 2)


VALUE_STRATEGIES = [
    (st.floats(allow_nan=False, allow_infinity=False), ["float64", "Float64", "double[pyarrow]"]),
    (st.floats(-1e3, 1e3, width=32), ["float32", "float[pyarrow]", object]),
    (st.integers(-(2**63), 2**63 - 1), ["Int64", "int64[pyarrow]", object]),
    (st.booleans(), ["boolean", "bool[pyarrow]", object]),
    (st.sampled_from(["u", "é", "w w"]), ["str", "category", object]),
]


@st.composite
def generate_frames(draw):
    row_count, columns = draw(st.integers(0, 6)), {}
    for j in range(draw(st.integers(1, 4))):
        cell, dtypes = draw(st.sampled_from(VALUE_STRATEGIES))
        rest = draw(st.lists(st.none() | cell, min_size=row_count, max_size=row_count))
        columns[j] = pd.Series([draw(cell), *rest], dtype=draw(st.sampled_from(dtypes)))
    return pd.DataFrame(columns).set_axis([k // 2 for k in range(row_count + 1)])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(generate_frames())
def test_imputation_changes_only_missing_values(X):
    before = X.copy()
    table = read_table(X)
    result = impute_constant(table, 0)
    pd.testing.assert_frame_equal(X, before)
    assert result.dtypes.equals(X.dtypes) and result.index.equals(X.index)
    for j in X:
        is_observed = X[j].notna().to_numpy()
        assert result[j][is_observed].tolist() == X[j][is_observed].tolist()
    assert_array_equal(read_table_like(result, table.columns).values, np.nan_to_num(table.values))


@pytest.mark.parametrize("build", [pa.table, pa.record_batch])
@pytest.mark.parametrize("dtype", [pa.string(), pa.string_view()])
def test_arrow_containers_keep_their_type_and_names(build, dtype):
    result = impute_constant(
        read_table(build({"a": pa.array(["u", None, "v"], dtype), "b": [1, 2, None]})), 1
    )
    assert result.equals(build({"a": pa.array(["u", "v", "v"], dtype), "b": [1, 2, 1]}))
