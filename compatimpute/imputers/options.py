"""Validate the imputers' shared parameters, and convert them to per-column options."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from compatimpute.data import Column
from compatimpute.predictors import CONTINUOUS_KINDS, KINDS
from compatimpute.selection import ColumnOptions, DeclaredRules, iter_column_entries


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        listed = ", ".join(repr(choice) for choice in choices)
        raise ValueError(f"{name} must be one of {listed}; got {value!r}.")


def check_n_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None, -1 for every core, or a count; got {n_jobs!r}.")


def parse_column_options(
    columns: Sequence[Column], predictors: Any, declared: DeclaredRules
) -> list[ColumnOptions]:
    """Return each column's options from `predictors` and the constant limits in `bounds`."""
    shared = ColumnOptions()
    if isinstance(predictors, str):
        check_choice(
            "predictors, as one kind for all continuous columns,", predictors, SHARED_KINDS
        )
        shared, predictors = ColumnOptions(continuous_kind=predictors), None
    column_options = [shared] * len(columns)
    for j, name, kind in iter_column_entries(
        "predictors", predictors, columns, "{'income': 'lognormal'}"
    ):
        check_choice(f"predictors[{name!r}]", kind, KINDS)
        column_options[j] = replace(column_options[j], kind=kind)
    for j, bounds in declared.constant_bounds.items():
        column_options[j] = replace(column_options[j], bounds=bounds)
    return column_options


SHARED_KINDS = (*CONTINUOUS_KINDS, "observed", "semicontinuous", "count")


def parse_bounds(name: Any, pair: Any) -> tuple[float, float]:
    limits = list(pair) if np.iterable(pair) else []
    if len(limits) == 2 and all(end is None or isinstance(end, Real) for end in limits):
        low = -np.inf if limits[0] is None else float(limits[0])
        high = np.inf if limits[1] is None else float(limits[1])
        if low < high:
            return low, high
    raise ValueError(
        f"bounds[{name!r}] must be a pair (low, high) with low below high, where None means no "
        f"limit; got {pair!r}."
    )
