import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

from compatimpute import ampute


@pytest.fixture(scope="module")
def table():
    return pd.DataFrame(np.random.default_rng(0).lognormal(size=(8000, 4)), columns=list("abcy"))


def fit_log_odds(is_missing, table):
    ranks = table.rank()
    fit = sm.Logit(is_missing, sm.add_constant(ranks / ranks.std())).fit(disp=False)
    return fit.params.drop("const")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mechanism": "mcar"}, [0, 0, 0, 0]),
        ({}, [0, 0, 0, 1]),
        ({"by": "b", "strength": -2}, [0, -2, 0, 0]),
        ({"mechanism": "mnar"}, [1, 0, 0, 0]),
    ],
)
def test_missingness_depends_only_on_requested_predictor(table, options, expected):
    result = ampute(table[list("abc")], table["y"], columns="a", random_state=0, **options)
    assert result.isna().sum().tolist() == [2400, 0, 0]
    np.testing.assert_allclose(fit_log_odds(result["a"].isna(), table), expected, atol=0.11)


def test_unamputed_columns_predict_missingness_without_y(table):
    result = ampute(table[list("ab")], columns=["a"], random_state=0)
    np.testing.assert_allclose(fit_log_odds(result["a"].isna(), table), [0, 1, 0, 0], atol=0.1)


def test_each_row_keeps_one_column_when_all_are_amputed(table):
    is_missing = ampute(table[list("ab")], random_state=0).isna()
    assert is_missing.sum().tolist() == [2400, 2400]
    assert not is_missing.all(axis=1).any()
    own, other, *_ = fit_log_odds(is_missing["a"], table)
    assert abs(own) < 0.1 and other > 0.3
    with pytest.raises(ValueError, match="Pass y or by="):
        ampute(table[list("ab")], fraction=0.8)


def test_ordered_categories_are_ranked_in_order():
    y = pd.Series(
        ["low", "mid", "high"] * 1000, dtype=pd.CategoricalDtype(["low", "mid", "high"], True)
    )
    is_missing = ampute(pd.DataFrame({"a": np.arange(3000.0)}), y, random_state=0)["a"].isna()
    assert is_missing.groupby(y, observed=True).mean().diff().min() > 0.1


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(4, 60), st.floats(0, 1), st.sampled_from(["mcar", "mar", "mnar"]))
def test_amputed_fraction_is_exact(n, fraction, mechanism):
    rng = np.random.default_rng(n)
    X = np.where(rng.random((n, 3)) < 0.2, np.nan, rng.normal(size=(n, 3)))
    before = X.copy()
    result = ampute(X, rng.normal(size=n), fraction=fraction, mechanism=mechanism, random_state=n)
    observed, kept = ~np.isnan(X), ~np.isnan(result)
    assert np.abs((observed & ~kept).sum(axis=0) - fraction * observed.sum(axis=0)).max() <= 0.5
    np.testing.assert_array_equal(result[kept], X[kept])
    np.testing.assert_array_equal(X, before)


def make_mixed_frame():
    n = np.arange(10)
    columns = {
        "float32": n.astype("float32"),
        "Int8": pd.array(n, "Int8"),
        "arrow": pd.array(n, "int64[pyarrow]"),
        "text": pd.array(list("abcdefghij"), "string"),
        "category": pd.Categorical(list("xy") * 5, list("yxw"), ordered=True),
        "date": pd.date_range("2020-01-01", periods=10),
        "duration": pd.to_timedelta(n, "D"),
        "int": n,
        "bool": n > 4,
        "huge": 2**60 + n,
    }
    return pd.DataFrame(columns, index=list("aabbccddee"))


@pytest.mark.parametrize("mechanism", ["mcar", "mnar"])
def test_only_non_nullable_pandas_dtypes_widen(mechanism):
    X = make_mixed_frame()
    result = ampute(X, mechanism=mechanism, random_state=0)
    pd.testing.assert_frame_equal(X, make_mixed_frame())
    assert result.index.equals(X.index) and (result.isna().sum() == 3).all()
    widened = {name: str(result[name].dtype) for name in X if result[name].dtype != X[name].dtype}
    assert widened == {"int": "float64", "bool": "object", "huge": "Int64"}
    for name in X:
        assert result[name].dropna().tolist() == X[name][result[name].notna()].tolist()


def test_polars_and_arrow_keep_schema_and_match_pandas_mask():
    X = make_mixed_frame().reset_index(drop=True)
    missing_mask = ampute(X, np.arange(10.0) ** 0.5, random_state=0).isna().to_numpy()
    for other in pl.from_pandas(X), pa.Table.from_pandas(X):
        result = ampute(other, np.arange(10.0) ** 0.5, random_state=0)
        assert type(result) is type(other) and result.schema == other.schema
        np.testing.assert_array_equal(
            nw.from_native(result).select(nw.all().is_null()).to_numpy(), missing_mask
        )


@pytest.mark.parametrize(
    ("dtype", "expected"), [("float32", "float32"), (int, float), (bool, float), (str, object)]
)
def test_array_input_returns_array(dtype, expected):
    result = ampute(np.arange(20).reshape(10, 2).astype(dtype), columns=1, mechanism="mcar")
    assert result.dtype == expected and pd.isna(result).sum(axis=0).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fraction": 30}, "between 0 and 1"),
        ({"mechanism": "random"}, "'mcar', 'mar', 'mnar'"),
        ({"columns": "A"}, "closest name is 'a'"),
        ({"columns": []}, "at least one column"),
        ({"columns": "a", "by": ["a", "b"]}, "both columns= and by="),
        ({"by": "a", "mechanism": "mcar"}, "by= is for"),
        ({"strength": np.inf}, "finite"),
        ({"y": [1, 2]}, "8000 rows and y has 2"),
    ],
)
def test_invalid_parameter_raises(table, options, message):
    with pytest.raises(ValueError, match=message):
        ampute(table, **options)
