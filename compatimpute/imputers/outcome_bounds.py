"""The entry for y in the imputers' parameter ``bounds``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compatimpute.data import Column, Outcome
from compatimpute.data.containers import open_outcome
from compatimpute.imputers.options import parse_bounds
from compatimpute.imputers.setups import CompatibleSetup, Setup
from compatimpute.predictors.support import UNBOUNDED, Bounds, Support, intersect_bounds


def split_outcome_bounds(bounds: Any, columns: Sequence[Column], y: Any) -> tuple[Any, Bounds]:
    """Return `bounds` without the entry for y's name or ``"y"``, and that entry's limits."""
    if y is None or not isinstance(bounds, Mapping):
        return bounds, UNBOUNDED
    names = {"y", *open_outcome(y)[0].names}.difference(column.name for column in columns)
    limits = UNBOUNDED
    for name in names.intersection(bounds):
        limits = intersect_bounds(limits, parse_bounds(name, bounds[name]))
    return {name: pair for name, pair in bounds.items() if name not in names}, limits


def apply_outcome_bounds(setup: Setup, outcome: Outcome | None, bounds: Bounds) -> Setup:
    """Validate y against its bounds, and return a setup that truncates its draws to them."""
    if outcome is None or bounds == UNBOUNDED:
        return setup
    if outcome.kind not in ("numeric", "count"):
        raise ValueError(
            f"bounds for y={outcome.name!r} need a numeric or count outcome, but it is "
            f"{outcome.kind}."
        )
    (low, high), observed = bounds, outcome.values[~np.isnan(outcome.values)]
    if len(outside := np.unique(observed[(observed < low) | (observed > high)])):
        raise ValueError(
            f"y={outcome.name!r} has observed values outside its bounds ({low:g}, {high:g}): "
            f"{outside[:5].tolist()}. Widen the bounds, or correct those values."
        )
    if isinstance(setup, CompatibleSetup):
        step = float(setup.is_y_integer)
        model = replace(
            setup.initial_outcome_model, support=Support(step=step).restrict(bounds, "user")
        )
        return replace(setup, initial_outcome_model=model)
    *others, own = setup.column_options
    own = replace(own, bounds=intersect_bounds(own.bounds, bounds))
    return replace(setup, column_options=[*others, own])
