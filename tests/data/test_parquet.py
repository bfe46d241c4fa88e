"""Saved imputations restore the same tables, and pool to the same results."""

import datetime
import io
import json
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

from compatimpute import Imputations, InteractionCompatibleImputer
from compatimpute.analysis import AnalysisModel
from compatimpute.data import Completions, read_outcome, read_table
from tests.data.test_containers import generate_frames

# Files written by earlier releases. They must stay readable: never regenerate them.
FIXTURES = Path(__file__).parent / "fixtures"
ROW_COUNT = 120


def save_and_load(imputations):
    buffer = io.BytesIO()
    imputations.to_parquet(buffer)
    return Imputations.from_parquet(buffer)


def save_and_load_long(imputations):
    buffer = io.BytesIO()
    imputations.to_long().to_parquet(buffer)
    return Imputations.from_long(pd.read_parquet(buffer), "y")


def draw_hot_deck(table, rng):
    """Return two imputations of each column, sampled from its observed values."""
    return [rng.choice(x[~np.isnan(x)], (2, np.isnan(x).sum())) for x in table.values.T]


def make_imputations(X, y=None, model=None):
    table, rng = read_table(X), np.random.default_rng(0)
    outcome = imputed_y = None
    if y is not None:
        options = model or AnalysisModel(None)
        outcome = read_outcome(y, table, options.outcome_kind, options.categories)
        imputed_y = np.stack(draw_hot_deck(outcome.table, rng), axis=1)[:, list(outcome.fields)]
    imputed = np.hstack(draw_hot_deck(table, rng))
    return Imputations(Completions(table, outcome, imputed, imputed_y), model)


def make_data():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, ROW_COUNT))
    grade = pd.Categorical(rng.integers(1, 4, ROW_COUNT), [3, 2, 1])
    X = pd.DataFrame({"x": x.astype("f4"), "z": z, "grade": grade, "t": rng.uniform(1, 2, len(x))})
    X.loc[::5, "x"] = X.loc[::7, "grade"] = np.nan
    return X, 0.5 * (x + z) + rng.logistic(size=ROW_COUNT)


def assert_same_container(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected, check_exact=True)
    elif isinstance(expected, np.ndarray):
        assert_array_equal(actual, expected, strict=True)
    else:
        assert actual.equals(expected)
        assert getattr(actual, "schema", None) == getattr(expected, "schema", None)


X, LATENT = make_data()
GRADES = np.array(["low", "mid", "high"])[np.digitize(LATENT, [-1, 1])]
COUNTS = np.floor(np.exp(LATENT / 2))
SURVIVAL = pd.DataFrame({"event": np.arange(ROW_COUNT) % 4 > 0, "time": np.exp(-LATENT)})
STATUS = np.where(LATENT > 0, "ill", "well")


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (LATENT, dict(family="gaussian")),
        (STATUS, dict(family="binomial", categories=["well", "ill"], link="probit")),
        (GRADES, dict(family="ordinal", categories=["low", "mid", "high"], nonproportional=["z"])),
        (GRADES, dict(family="multinomial")),
        (COUNTS, dict(family="poisson", exposure="t")),
        (COUNTS, dict(family="negbin")),
        (SURVIVAL, dict(family="cox")),
        (SURVIVAL, dict(family="weibull")),
    ],
)
def test_pooling_is_exact_for_every_family(y, options):
    y = pd.DataFrame(y).convert_dtypes().squeeze()
    y.iloc[::11] = None
    imputations = make_imputations(X, y, AnalysisModel("x * z + grade", **options))
    loaded = save_and_load(imputations)
    assert loaded.model == imputations.model
    assert_same_container(loaded.pool().summary(), imputations.pool().summary())
    assert_same_container(loaded.outcomes[1], imputations.outcomes[1])


def test_imputer_output_keeps_draws_indicators_and_unspanned_term_warning(tmp_path):
    imputer = InteractionCompatibleImputer("x + z", add_indicator=True, random_state=0)
    imputations = imputer.fit_impute(X[["x", "z"]], LATENT, 3)
    imputations.to_parquet(tmp_path / "imputations.parquet")
    loaded = Imputations.from_parquet(tmp_path / "imputations.parquet")
    assert_same_container(loaded.pool().summary(), imputations.pool().summary())
    assert_same_container(loaded[2], imputations[2])
    with pytest.warns(UserWarning, match="x:z"):
        loaded[:2].pool("x * z")


NUMBERS, LABELS = [3, None, 1, 2], ["v", None, "u", "v"]
DATES = pd.date_range("2020", periods=4, tz="CET")
PANDAS_COLUMNS = {
    "sparse": pd.Series(NUMBERS, dtype="Sparse[float]"),
    "identifier": pd.Series([2**62 + 1, 5, 6, 7]),
    "decimal": pd.Series(NUMBERS, dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
    "object": pd.Series([Decimal("0.1"), None, 2, 3.5], dtype=object),
    "text": pd.Series(["0.10", " ", "2e3", "7"]),
    "codes": pd.Categorical(NUMBERS, [3, 9, 2, 1], ordered=True),
    "bins": pd.cut([1, np.nan, 5, 9], [0, 4, np.inf]),
    "dates": pd.Categorical([datetime.date(2020, 1, k) for k in (1, 2, 1, 2)]),
    "mixed": pd.Categorical([1, "1", None, 1]),
}
POLARS_DTYPES = [pl.Int128, pl.Float32, pl.Decimal(5, 2)]
POLARS_DTYPES += [pl.String, pl.Enum(["w", "v", "u"]), pl.Categorical(pl.Categories("group"))]
ARROW_COLUMNS = {
    "number": pa.array(NUMBERS, pa.int8()),
    "view": pa.array(LABELS, pa.string_view()),
    "dictionary": pa.array(LABELS).dictionary_encode(),
    "view_dictionary": pa.array(LABELS, pa.string_view()).dictionary_encode(),
}


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (pd.DataFrame(PANDAS_COLUMNS).set_axis(DATES), pd.Series(LABELS, DATES)),
        (
            pd.DataFrame(
                [[1, 2], [np.nan, 3]],
                pd.MultiIndex.from_arrays([["a", "b"], [5, 5]]),
                pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]),
            ),
            np.array([1.0, 0.0]),
        ),
        (
            pl.DataFrame(
                pl.Series(str(dtype), NUMBERS if dtype.is_numeric() else LABELS, dtype)
                for dtype in POLARS_DTYPES
            ),
            pl.Series("y", [True, None, False, True]),
        ),
        (pa.table(ARROW_COLUMNS), pa.chunked_array([LABELS])),
        (pa.record_batch(ARROW_COLUMNS), pa.array(LABELS).dictionary_encode()),
        (np.array([NUMBERS, NUMBERS[::-1]], "f4").T, np.array(["a", "", "b", "a"])),
        (np.array([NUMBERS, LABELS], object).T, np.array([[2.5, 1], [3, 0], [1, 1], [4, 1]])),
        (np.array([(1, np.nan), (2, 3)], [("a", "i4"), ("b", "f4")]), None),
    ],
)
def test_containers_and_dtypes_are_restored(X, y):
    imputations = make_imputations(X, y)
    loaded = save_and_load(imputations)
    assert loaded.completions.table.columns == imputations.completions.table.columns
    assert_same_container(loaded[1], imputations[1])
    assert_same_container(loaded.to_long(), imputations.to_long())
    if y is not None:
        assert_same_container(loaded.outcomes[1], imputations.outcomes[1])


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(generate_frames())
def test_any_frame_is_restored(X):
    imputations = make_imputations(X)
    assert_same_container(save_and_load(imputations)[1], imputations[1])


@pytest.mark.parametrize(
    ("y", "categories"),
    [(STATUS, ["well", "ill"]), (1 * (LATENT > 0), [1, 0]), (LATENT > 0, [True, False])],
)
def test_long_table_keeps_level_order_and_integer_categories(y, categories):
    model = AnalysisModel("x + grade", "binomial", categories)
    imputations = make_imputations(X, y, model)
    expected = imputations.pool().params
    csv = io.StringIO(imputations.to_long().to_csv(index=False))
    from_csv = Imputations.from_long(pd.read_csv(csv, dtype={"grade": X["grade"].dtype}), "y")
    for pooled in (
        Imputations.from_long(imputations.to_long(), "y").pool(model.formula),
        save_and_load_long(imputations).pool(model.formula),
        from_csv.pool(model.formula, categories=categories),
    ):
        pd.testing.assert_series_equal(pooled.params, expected, rtol=1e-5)
    in_polars = make_imputations(pl.from_pandas(X[["x"]]), y, replace(model, formula="x"))
    assert_allclose(
        Imputations.from_long(in_polars.to_long(), "y").pool("x").params, in_polars.pool("x").params
    )


def test_two_binary_columns_of_a_long_table_need_a_family():
    y = np.column_stack([LATENT > 0, SURVIVAL["event"]])
    long = make_imputations(X, y, AnalysisModel("x", "cox")).to_long()
    with pytest.raises(ValueError, match="two columns of 0 and 1"):
        Imputations.from_long(long, ["time", "event"]).pool("x")


def test_file_is_a_plain_long_table_to_other_readers():
    imputations, buffer = make_imputations(X, LATENT), io.BytesIO()
    imputations.to_parquet(buffer)
    pooled = Imputations.from_long(pd.read_parquet(buffer), "y").pool("x + grade")
    assert_same_container(pooled.params, imputations.pool("x + grade").params)


def test_long_table_version_1_pools_to_its_recorded_values():
    loaded = Imputations.from_long(pd.read_csv(FIXTURES / "long_v1.csv"), "y")
    expected = pd.read_csv(FIXTURES / "long_v1_pooled.csv", index_col=0)
    assert_allclose(loaded.pool("x * z + g").summary()[expected.columns], expected, rtol=1e-9)


def test_parquet_version_1_pools_to_its_recorded_values():
    loaded = Imputations.from_parquet(FIXTURES / "parquet_v1.parquet")
    expected = pd.read_csv(FIXTURES / "parquet_v1_pooled.csv", index_col=0)
    assert_allclose(loaded.pool().summary()[expected.columns], expected, rtol=1e-5)
    assert (loaded[0].index.name, loaded[0]["x"].dtype) == ("patient", "float32")
    assert loaded[0]["g"].cat.categories.tolist() == [3, 2, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (None, "not written by Imputations.to_parquet"),
        ({"version": 2}, "format version 2"),
        ({"imputation_count": 4}, "contains 3 imputations"),
    ],
)
def test_invalid_files_are_rejected(changes, message):
    path, buffer = FIXTURES / "parquet_v1.parquet", io.BytesIO()
    metadata = json.loads(pq.read_metadata(path).metadata[b"compatimpute"])
    key_values = changes and {"compatimpute": json.dumps(metadata | changes)}
    pq.write_table(pq.read_table(path).replace_schema_metadata(key_values), buffer)
    with pytest.raises(ValueError, match=message):
        Imputations.from_parquet(buffer)
