"""Storage of imputed values, and the long table."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from compatimpute.data import Column, Completions, read_outcome, read_table, read_table_like

NAN = np.nan
ORDER = ["low", "mid", "high"]
DATA = {
    "age": [61.5, NAN, 40.0, NAN],
    "sex": ["m", "f", " ", "f"],
    "ill": [None, True, False, True],
}
IMPUTED = np.array([[48.25, 50, 0, 1], [33, 70.5, 1, 0]])
GRADES = ["high", None, "low", "mid"]

# Files in this format must stay readable: never edit this text to suit the code.
SAVED = """\
.imp,.id,age,sex,y
0,1,61.5,m,2.5
0,2,,f,
0,3,40.0,,0.5
1,1,61.5,m,2.5
1,2,48.25,f,1.5
1,3,40.0,f,0.5
2,1,61.5,m,2.5
2,2,33.0,f,3.5
2,3,40.0,m,0.5
"""


def make_completions(X, y, imputed_y, **options):
    table = read_table(X)
    return Completions(
        table, read_outcome(y, table, **options), IMPUTED, np.array(imputed_y, float)
    )


def read_saved():
    return pd.read_csv(io.StringIO(SAVED))


def test_imputed_values_are_stored_by_column():
    stored = make_completions(pd.DataFrame(DATA), GRADES, [[[0]], [[2]]], categories=ORDER)
    assert len(stored) == 2
    assert_array_equal(stored.get_imputed_column(0), [[48.25, 50], [33, 70.5]])
    assert_array_equal(stored.build_matrix(1), [[61.5, 1, 0], [33, 0, 1], [40, 1, 0], [70.5, 0, 1]])
    assert stored.build_frame(1)["sex"].tolist() == ["m", "f", "m", "f"]
    assert_array_equal(stored.build_outcome_matrix(0), [[2, 0, 0, 1]])
    assert stored.build_y(1).tolist() == ["high", "high", "low", "mid"]


def test_the_saved_format_is_read_and_written():
    stored = Completions.from_long(read_saved(), outcome="y")
    assert stored.build_frame(1).to_dict("list") == {"age": [61.5, 33, 40], "sex": ["m", "f", "m"]}
    assert stored.build_y(0).tolist() == [2.5, 1.5, 0.5]
    assert stored.to_long().to_csv(index=False, lineterminator="\n") == SAVED


def test_a_table_in_the_layout_of_r():
    text = '"","a","y",".imp",".id"\n"1",NA,1,0,"p"\n"2",2,0,0,"q"\n"3",5,1,1,"p"\n"4",2,0,1,"q"\n'
    stored = Completions.from_long(pd.read_csv(io.StringIO(text)), outcome="y")
    assert stored.build_frame(0).to_dict("list") == {"a": [5, 2]}


def round_trip_csv(long):
    if isinstance(long, pl.DataFrame):
        return pl.read_csv(io.StringIO(long.write_csv()))
    return pd.read_csv(io.StringIO(long.to_csv(index=False)))


@pytest.mark.parametrize("transform", [lambda long: long, lambda long: long[::-1], round_trip_csv])
@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("y", "imputed_y", "name"),
    [
        (np.array([1.5, NAN, 2, 3]), [[[7.5]], [[8]]], "y"),
        (pd.Series([True, None, False, True], name="age"), [[[0]], [[1]]], "age_"),
        (pl.Series("g", GRADES), [[[0]], [[2]]], "g"),
        (
            pd.DataFrame({"d": [1, NAN, 0, 1], "t": [4, NAN, 2, 3]}),
            [[[7.5], [1]], [[8], [0]]],
            ["t", "d"],
        ),
    ],
)
def test_round_trip(library, transform, y, imputed_y, name):
    stored = make_completions(library.DataFrame(DATA), y, imputed_y)
    long = stored.to_long()
    assert isinstance(long, library.DataFrame)
    assert pd.isna(long["sex"][2])
    loaded = Completions.from_long(transform(long), outcome=name)
    assert loaded.table.columns == stored.table.columns
    assert (loaded.outcome.kind, loaded.outcome.levels) == (
        stored.outcome.kind,
        stored.outcome.levels,
    )
    for i in range(2):
        assert_array_equal(loaded.build_matrix(i), stored.build_matrix(i))
        assert_array_equal(loaded.build_outcome_matrix(i), stored.build_outcome_matrix(i))


@pytest.mark.parametrize("library", [pd, pl])
def test_outcome_level_order_is_preserved_or_restored(library):
    y = pd.Series(pd.Categorical(GRADES, ORDER, ordered=True))
    stored = make_completions(library.DataFrame(DATA), y, [[[0]], [[2]]])
    assert Completions.from_long(stored.to_long(), "y").outcome.levels == tuple(ORDER)
    loaded = Completions.from_long(round_trip_csv(stored.to_long()), "y").convert_outcome(
        "ordinal", ORDER
    )
    assert_array_equal(loaded.imputed_outcomes, stored.imputed_outcomes)


def test_codes_can_be_read_again_as_numbers():
    stored = make_completions(pd.DataFrame(DATA), [5, None, 10, 20], [[[0]], [[2]]])
    assert_array_equal(stored.convert_outcome("count").build_outcome_matrix(1), [[5, 20, 10, 20]])


def test_fractional_draws_make_the_outcome_numeric():
    stored = make_completions(
        pd.DataFrame(DATA), [5, None, 10, 20], [[[7.5]], [[8]]], kind="numeric"
    )
    loaded = Completions.from_long(stored.to_long(), "y")
    assert_array_equal(loaded.build_outcome_matrix(0), [[5, 7.5, 10, 20]])
    with pytest.raises(ValueError, match="non-negative integers"):
        loaded.convert_outcome("count")


def test_array_names_and_name_collisions():
    stored = Completions(read_table([[1.0], [NAN]]), None, np.array([[2.0]]))
    assert stored.to_long().columns.tolist() == [".imp", ".id", "x0"]
    with pytest.raises(ValueError, match="no outcome"):
        stored.build_y(0)
    table = read_table(pd.DataFrame({".id": [1, 2], "y": [3, 4], "y_": [5, 6]}))
    long = Completions(table, read_outcome([0, 1], table), np.empty((1, 0))).to_long()
    assert long.columns.tolist() == [".imp", ".id", ".id_", "y", "y_", "y__"]


def test_new_rows_with_an_all_missing_column():
    table = read_table_like(pd.DataFrame({"a": [None]}), [Column("a", ("u", "v"))])
    loaded = Completions.from_long(Completions(table, None, np.array([[1.0], [0]])).to_long())
    assert [loaded.build_frame(i)["a"][0] for i in range(2)] == ["v", "u"]


@pytest.mark.parametrize(
    ("long", "outcome", "message"),
    [
        (read_saved().drop(columns=".imp"), "y", "'.imp' and '.id'"),
        (read_saved()[3:], "y", "include = TRUE"),
        (read_saved()[:3], "y", "at least one"),
        (read_saved().drop(index=[3, 4, 5]), "y", "no block with .imp = 1"),
        (read_saved()[:-1], "y", "Imputation 2 has 2 rows"),
        (read_saved().assign(**{".id": [1, 2, 3, 1, 2, 4, 1, 2, 3]}), "y", "each '.id'"),
        (read_saved().replace(33.0, NAN), "y", "'age' has missing values"),
        (read_saved().assign(age=np.arange(9.0)), "y", "'age' differ"),
        (read_saved(), "Y", "closest name is 'y'"),
        (read_saved(), ".id", "distinct data columns"),
    ],
)
def test_invalid_long_tables_are_rejected(long, outcome, message):
    with pytest.raises(ValueError, match=message):
        Completions.from_long(long, outcome)
