"""Convert dates, times and durations to floats in days, and back."""

import datetime
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from compatimpute._typing import Array

TIME_TYPES = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    np.datetime64,
    np.timedelta64,
    pd.Period,
)
_EPOCH = datetime.date(1970, 1, 1)
_MICROSECONDS_PER_DAY = 86_400_000_000
_RESOLUTIONS = ("D", "h", "min", "s", "ms", "us")
_UTC_OFFSET = re.compile(r"(Z|UTC|[+-]\d\d:?\d\d)$")
# pandas guesses neither a time of day nor a two-digit year.
_UNGUESSED_PATTERNS = (
    "%H:%M",
    "%H:%M:%S",
    "%I:%M %p",
    "%d-%b-%y",
    "%d%b%Y",
    *(s.join(order) for s in "/.-" for order in (("%d", "%m", "%y"), ("%m", "%d", "%y"))),
)


@dataclass(frozen=True)
class TimeFormat:
    """How a column stores its times, which are encoded as days (since 1970-01-01 UTC).

    `kind` is "datetime", "date", "time", "duration", "period" or "text". `pattern` is a period's
    frequency, or the strftime format of text. Imputed times are rounded to `resolution`.
    """

    kind: str
    resolution: str = "D"
    timezone: str | None = None
    pattern: str | None = None

    def decode(self, days: Array) -> list[Any]:
        """Return the objects that a column of this format stores."""
        microseconds = np.rint(days * _MICROSECONDS_PER_DAY).astype(np.int64)
        if self.kind == "duration":
            return pd.TimedeltaIndex(microseconds.view("m8[us]")).round(self.resolution).tolist()
        times = pd.DatetimeIndex(microseconds.view("M8[us]"))
        if self.timezone:
            times = times.tz_localize("UTC").tz_convert(self.timezone)
        is_daylight_saving = np.ones(len(times), dtype=bool)
        times = times.round(self.resolution, is_daylight_saving, nonexistent="shift_forward")
        match self.kind:
            case "date" | "time":
                return getattr(times, self.kind).tolist()
            case "period":
                return times.to_period(self.pattern).tolist()
            case "text":
                return times.strftime(self.pattern).tolist()
        return times.tolist()


def encode_times(values: Any) -> tuple[Array, TimeFormat]:
    """Encode an array or index of one temporal dtype, or an object array of one temporal type."""
    kind, pattern = "date" if values.dtype == np.dtype("M8[D]") else "datetime", None
    if values.dtype == object:
        is_missing = pd.isna(values)
        example = values[is_missing.argmin()]
        objects = [None if missing else x for x, missing in zip(values, is_missing, strict=True)]
        if isinstance(example, datetime.time):
            kind = "time"
            objects = [x and datetime.datetime.combine(_EPOCH, x) for x in objects]
        elif type(example) is datetime.date:
            kind = "date"
        if isinstance(example, datetime.date | datetime.time | np.datetime64):
            timezone = getattr(example, "tzinfo", None)
            values = pd.to_datetime(objects, utc=timezone is not None)
            values = values.tz_convert(timezone) if timezone else values
        else:
            values = objects
    index = pd.Index(values)
    if isinstance(index, pd.PeriodIndex):
        kind, pattern, index = "period", index.freqstr, index.to_timestamp()
    return _encode_index(index, "duration" if index.dtype.kind == "m" else kind, pattern)


def parse_times(
    texts: Sequence[str], pattern: str | None = None
) -> tuple[Array, TimeFormat] | None:
    """Parse dates with `pattern`, or with the one format that fits all; else return None."""
    results = []
    for candidate in [pattern] if pattern else _guess_patterns(texts[0]):
        try:
            index = pd.to_datetime(texts, format=candidate)
        except ValueError:
            continue
        results.append(_encode_index(index, "text", candidate))
    is_unique = results and all(np.array_equal(days, results[0][0]) for days, _ in results)
    return results[0] if is_unique else None


def _guess_patterns(text: str) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # pandas warns where it overrides dayfirst
        guesses = [guess_datetime_format(text, dayfirst) for dayfirst in (False, True)]
    # A constant UTC offset is matched literally, so that it is written back as it was spelled.
    offset = match[0] if (match := _UTC_OFFSET.search(text)) else ""
    patterns = [re.sub("%[zZ]", offset, x) for x in guesses if x and not re.match("%Y.?%d", x)]
    return list(dict.fromkeys([*patterns, *_UNGUESSED_PATTERNS]))


def _encode_index(index: Any, kind: str, pattern: str | None) -> tuple[Array, TimeFormat]:
    index, timezone = index.as_unit("us"), getattr(index, "tz", None)
    local = (index.tz_localize(None) if timezone else index).dropna()
    resolution = next(unit for unit in _RESOLUTIONS if (local.round(unit) == local).all())
    days = np.where(index.isna(), np.nan, index.asi8 / _MICROSECONDS_PER_DAY)
    return days, TimeFormat(kind, resolution, timezone and getattr(timezone, "key", "UTC"), pattern)
