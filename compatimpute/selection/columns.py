"""Build a column's specification from its observed values and the user's options."""

from dataclasses import dataclass, replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Column
from compatimpute.predictors.column_spec import CATEGORY_KINDS, ColumnSpec
from compatimpute.predictors.support import UNBOUNDED, Bounds, Support, intersect_bounds
from compatimpute.predictors.transforms import LogTransform, Transform
from compatimpute.selection.kinds import MAX_ENUMERATED_LEVELS, detect_kind, find_point_mass
from compatimpute.selection.limits import (
    TRUNCATION_MARGIN_RANGES,
    exclude_unobserved_endpoints,
    infer_natural_bounds,
    infer_recording_step,
)
from compatimpute.selection.transform_choice import select_transform

PARAMETRIC_KINDS = ("normal", "lognormal")  # specifying these fixes the transform
ADAPTIVE_KINDS = ("semicontinuous", "observed")  # specifying these still allows extensions
MAX_COUNT = 1000
CENSORED_RANGE_SDS = 3  # the range that a censored column would have if it were observed


@dataclass(frozen=True)
class ColumnOptions:
    """The constraints on one column from `predictors=`, `bounds=` and the formula."""

    kind: str | None = None
    continuous_kind: str | None = None
    bounds: Bounds = UNBOUNDED
    domain: Bounds = UNBOUNDED
    as_factor: bool = False
    is_in_formula: bool = False
    adaptive: bool = True
    point_mass: float | None = None  # the value in skipped rows
    transform: Transform | None = None  # fitted to a censored column


def infer_column_spec(column: Column, j: int, table: Array, options: ColumnOptions) -> ColumnSpec:
    """Return the specification of column j of a (columns, rows) table."""
    rows = np.flatnonzero(~np.isnan(table[j]))
    x = table[j][rows]
    distinct, counts = np.unique(x, return_counts=True)
    step, observed_range = infer_recording_step(distinct), (distinct[0], distinct[-1])
    detected = detect_kind(column, distinct, counts, step, options.as_factor)
    specified = options.kind or (options.continuous_kind if detected == "normal" else None)
    kind = specified or detected
    _check_options(column, kind, distinct, step, options)

    natural = LogTransform().domain if kind == "lognormal" else UNBOUNDED
    if specified not in PARAMETRIC_KINDS:
        natural = infer_natural_bounds(distinct, counts)
    # A bound from the user replaces the inferred one on its side.
    low, high = np.where(np.isfinite(options.bounds), UNBOUNDED, natural)
    domain = Support().restrict(options.domain, "formula", before_rounding=True)
    implied = replace(domain, step=step).restrict(options.domain, "formula")
    implied = implied.restrict((low, high), "natural bounds")
    interior = exclude_unobserved_endpoints(implied.bounds, observed_range, step)
    standardizer = Transform().fit(x)
    allows_extensions = options.adaptive and specified in (None, *ADAPTIVE_KINDS)
    spec = ColumnSpec(
        kind=kind,
        n_observed=len(x),
        observed_range=observed_range,
        transform=LogTransform().fit(x) if kind == "lognormal" else standardizer,
        standardizer=standardizer,
        support=implied.restrict(interior, "unobserved endpoint").restrict(options.bounds, "user"),
        is_user_specified=specified is not None,
        is_adaptive=kind == "flexible" or allows_extensions,
        missing_fraction=1 - len(x) / table.shape[1],
    )
    if _is_discrete(column, kind, distinct, options):
        return _make_discrete(spec, column, distinct, options.is_in_formula)
    if transform := options.transform:
        low, high = transform.from_latent(CENSORED_RANGE_SDS * np.array([-1, 1]))
        observed_range = min(low, distinct[0]), max(high, distinct[-1])
        return replace(spec, transform=transform, observed_range=observed_range)
    if specified in PARAMETRIC_KINDS:
        return spec
    if kind == "observed":
        support = domain.restrict(observed_range, "observed range")
        spec = replace(spec, values=distinct, support=support)
    if kind == "semicontinuous":
        point_mass = options.point_mass
        if point_mass is None:
            point_mass = find_point_mass(distinct, counts) or 0.0
        rows = rows[x != point_mass]
        spec = _add_point_mass(spec, point_mass, table[j][rows])
    bounds = intersect_bounds(options.bounds, implied.bounds)
    transform = select_transform(
        table, j, rows, bounds, spec.support.step, spec.is_adaptive, spec.is_nearly_complete
    )
    return replace(spec, transform=transform)


def _check_options(
    column: Column, kind: str, distinct: Array, step: float, options: ColumnOptions
) -> None:
    low, high = options.bounds
    outside = distinct[(distinct < low) | (distinct > high)]
    if column.levels is not None and options.bounds != UNBOUNDED:
        raise ValueError(f"Column {column.name!r} is categorical, so it cannot have bounds.")
    if len(outside):
        raise ValueError(
            f"Column {column.name!r} has observed values outside its bounds ({low:g}, {high:g}): "
            f"{outside[:5].tolist()}. Widen the bounds, or correct those values."
        )
    if reason := _explain_invalid_kind(column, kind, distinct, step, options):
        raise ValueError(
            f"Column {column.name!r} cannot be modelled as {kind!r}: {reason}. "
            "Pass another kind in predictors=, or omit the column to detect its kind."
        )


def _explain_invalid_kind(
    column: Column, kind: str, distinct: Array, step: float, options: ColumnOptions
) -> str | None:
    if (column.levels is not None or options.as_factor) and kind not in CATEGORY_KINDS:
        return "it is categorical"
    if kind == "binary" and len(distinct) > 2:
        return f"it has {len(distinct)} distinct values"
    if kind == "lognormal" and distinct[0] <= 0:
        return f"it contains {distinct[0]:g}, which is not positive"
    if kind == "count" and (distinct[0] < 0 or not step):
        return "its values are not non-negative integers"
    if kind == "count" and distinct[-1] > MAX_COUNT * step:
        return f"it contains {distinct[-1]:g}, and the limit for counts is {MAX_COUNT * step:g}"
    if kind == "semicontinuous" and len(distinct) < 3:
        return "it has fewer than three distinct values"
    return None


def _is_discrete(column: Column, kind: str, distinct: Array, options: ColumnOptions) -> bool:
    if kind == "observed" and column.levels is None and not options.as_factor:
        return len(distinct) <= MAX_ENUMERATED_LEVELS
    return kind in (*CATEGORY_KINDS, "count") or len(distinct) == 1


def _make_discrete(
    spec: ColumnSpec, column: Column, distinct: Array, is_in_formula: bool
) -> ColumnSpec:
    values, step = distinct, spec.support.step
    if spec.kind == "count" and not spec.is_constant:
        # Missingness that depends on the outcome can remove a predictor's whole upper tail. Any
        # other count may be a score with a maximum, and its log link extrapolates fast.
        n_steps = distinct[-1] / step
        n_values = int((1 + TRUNCATION_MARGIN_RANGES) * n_steps) + 3
        if is_in_formula:
            n_values = round(2 * n_steps) + 10
        values = spec.support.round_values(np.arange(n_values) * step)
    is_factor = column.levels is not None or spec.kind in ("binary", "nominal")
    is_unordered = spec.kind == "observed" and column.levels is not None and not column.ordered
    kind = "nominal" if is_unordered and not spec.is_constant else spec.kind
    return replace(spec, kind=kind, values=values, is_discrete=True, is_factor=is_factor)


def _add_point_mass(spec: ColumnSpec, point_mass: float, continuous: Array) -> ColumnSpec:
    """Restrict the continuous part to one side of the point mass, if it was observed on one."""
    observed_range = continuous.min(), continuous.max()
    low = point_mass if observed_range[0] > point_mass else -np.inf
    high = point_mass if observed_range[1] < point_mass else np.inf
    bounds = exclude_unobserved_endpoints((low, high), observed_range, spec.support.step)
    support = spec.support.restrict(bounds, "point mass")
    return replace(spec, point_mass=point_mass, observed_range=observed_range, support=support)
