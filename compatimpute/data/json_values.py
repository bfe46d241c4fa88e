"""Lossless JSON encoding of labels, column names and model options."""

import datetime
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from compatimpute.data.survey import SurveyDesign

# For each tag: the type, a function to its arguments, and the constructor that takes them.
# A subclass precedes its base class.
_CODECS: dict[str, tuple[type, Callable[[Any], Any], Callable[..., Any]]] = {
    "tuple": (tuple, list, lambda *items: items),
    "dict": (dict, lambda x: [list(item) for item in x.items()], lambda *items: dict(items)),
    "float": (float, lambda x: [repr(x)], float),
    "decimal": (Decimal, lambda x: [str(x)], Decimal),
    "bytes": (bytes, lambda x: [x.hex()], bytes.fromhex),
    "interval": (pd.Interval, lambda x: [x.left, x.right, x.closed], pd.Interval),
    "period": (pd.Period, lambda x: [str(x), x.freqstr], pd.Period),
    "timedelta": (datetime.timedelta, lambda x: [pd.Timedelta(x).isoformat()], pd.Timedelta),
    "timestamp": (datetime.datetime, lambda x: [x.isoformat()], pd.Timestamp),
    "date": (datetime.date, lambda x: [x.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda x: [x.isoformat()], datetime.time.fromisoformat),
    "survey": (SurveyDesign, lambda x: [x.weights, x.strata, x.cluster], SurveyDesign),
}


def is_json_scalar(value: Any) -> bool:
    """Whether JSON represents the value without a tag."""
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or isinstance(value, str | int)


def encode_value(value: Any) -> Any:
    """Convert a value to JSON types; any other type becomes ``{tag: arguments}``."""
    if isinstance(value, np.generic):
        value = value.item()
    if is_json_scalar(value):
        return value
    for tag, (value_type, get_arguments, _) in _CODECS.items():
        if isinstance(value, value_type):
            return {tag: encode_value(get_arguments(value))}
    if np.iterable(value):
        return [encode_value(item) for item in value]
    raise TypeError(
        f"Cannot save {value!r} of type {type(value).__name__}. Convert it to a string or a number."
    )


def decode_value(encoded: Any) -> Any:
    """Invert `encode_value`."""
    if isinstance(encoded, list):
        return [decode_value(item) for item in encoded]
    if isinstance(encoded, dict):
        ((tag, arguments),) = encoded.items()
        return _CODECS[tag][2](*decode_value(arguments))
    return encoded
