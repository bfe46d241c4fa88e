"""Dates, times and durations are encoded as days, and imputed in their own type."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from compatimpute import Imputations
from compatimpute.data import read_table, read_table_like
from tests.data.test_parquet import assert_same_container, make_imputations, save_and_load

# The middle value is the midpoint of the others. The range spans a change to summer time.
DAYS = pd.Series(pd.date_range("2021-03-14", periods=3, freq="14D"))
HOURS = pd.Series(pd.date_range("2021-03-14 08:00", periods=3, freq="3h"))
SERIES = {
    "seconds": DAYS.dt.as_unit("s"),
    "nanoseconds": HOURS.dt.as_unit("ns"),
    "zoned": DAYS.dt.tz_localize("Europe/Oslo"),
    "duration": DAYS - pd.Timestamp("2021-04-01"),
    "date": DAYS.dt.date,
    "time": HOURS.dt.time,
    "iso": DAYS.dt.strftime("%Y-%m-%d"),
    "utc": HOURS.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "day_first": DAYS.dt.strftime("%d.%m.%Y"),
    "month_first": DAYS.dt.strftime("%m/%d/%y"),
    "month_name": DAYS.dt.strftime("%d %b %Y"),
    "clock": HOURS.dt.strftime("%H:%M"),
}
FRAME = pd.DataFrame(SERIES)
PANDAS_FRAME = FRAME.assign(
    period=pd.period_range("2021-07", periods=3, freq="M"),
    objects=DAYS.dt.tz_localize("Europe/Oslo").astype(object),
)


def delete_middle_row(data):
    if isinstance(data, pl.DataFrame):
        return data[pl.Series([0, None, 2])]
    if isinstance(data, pa.Table):
        return data.take([0, None, 2])
    if isinstance(data, np.ndarray):
        return np.where([[True], [False], [True]], data, np.datetime64("NaT", "D"))
    return data.drop(1).reindex(data.index)


CONTAINERS = [
    PANDAS_FRAME,
    pl.from_pandas(FRAME),
    pa.Table.from_pandas(FRAME).replace_schema_metadata(),
    DAYS.to_numpy().astype("M8[D]")[:, None],
]


@pytest.mark.parametrize("complete", CONTAINERS)
def test_midpoint_is_imputed_in_the_type_of_the_column(complete):
    table = read_table(delete_middle_row(complete))
    midpoints = np.tile(np.nanmean(table.values, axis=0), (3, 1))
    assert_same_container(table.fill_missing(midpoints), complete)


@pytest.mark.parametrize("complete", CONTAINERS)
def test_times_are_restored_from_parquet(complete):
    for X in (complete, delete_middle_row(complete)):
        imputations = make_imputations(X)
        assert_same_container(save_and_load(imputations)[1], imputations[1])


def test_times_are_restored_from_the_long_table():
    imputations = make_imputations(delete_middle_row(PANDAS_FRAME))
    assert_same_container(Imputations.from_long(imputations.to_long())[1], imputations[1])


def test_complete_dates_are_constant_and_impute_their_median():
    columns = read_table(PANDAS_FRAME).columns
    assert all(column.is_passthrough for column in columns)
    table = read_table_like(delete_middle_row(PANDAS_FRAME), columns)
    assert not np.ptp(table.values[::2], axis=0).any()
    assert_same_container(table.fill_missing(table.values[[0, 0, 0]]), PANDAS_FRAME)


@pytest.mark.parametrize("texts", [["01/02/2020", "03/04/2020"], ["2020-01-31", "5 Feb 2020"]])
def test_ambiguous_or_mixed_formats_are_not_guessed(texts):
    (column,) = read_table(pd.DataFrame({"day": [*texts, None]})).columns
    assert column.is_passthrough and column.time is None


def test_new_rows_are_parsed_in_the_training_format():
    columns = read_table(pd.DataFrame({"day": ["31/01/1970", None]})).columns
    assert read_table_like(pd.DataFrame({"day": ["01/02/1970"]}), columns).values == 31
    for invalid in ("01/31/1970", 5.0):
        with pytest.raises(ValueError, match="'day' must contain dates.*%d/%m/%Y"):
            read_table_like(pd.DataFrame({"day": [invalid]}), columns)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.dates(datetime.date(1000, 1, 1)))
def test_any_date_is_encoded_as_days_since_1970(date):
    for value in (date, date.isoformat()):
        table = read_table(pd.DataFrame({"day": [value, None]}))
        assert_allclose(table.values[0], (date - datetime.date(1970, 1, 1)).days)
        assert table.fill_missing(table.values[[0, 0]] + 0.3)["day"][1] == value
