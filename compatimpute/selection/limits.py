"""Infer the recording step and the limits of a column's support."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.predictors import ColumnSpec
from compatimpute.predictors.support import UNBOUNDED, Bounds, round_if_close
from compatimpute.selection.spec import ImputationSpec, OutcomeModel

MAX_STEPS_BETWEEN_VALUES = 10
REGRESSOR_MARGIN_SDS = 2.0
REGRESSOR_MARGIN_RANGES = 4.0
TRUNCATION_MARGIN_RANGES = 0.3
OUTCOME_MARGIN_RANGES = 0.5


def infer_recording_step(distinct: Array) -> float:
    """Return the step of the grid that sorted distinct values lie on, or zero if there is none."""
    integer_step = float((distinct == np.rint(distinct)).all())
    magnitude = max(-distinct[0], distinct[-1])
    # A sum or difference of recorded values has floating-point error.
    distinct = distinct[np.diff(distinct, prepend=-np.inf) > 1e-13 * magnitude]
    if len(distinct) < 3 or magnitude > 1e6 * (min_distance := np.diff(distinct).min()):
        return integer_step
    # Sparse values may have no two that are adjacent on their grid.
    n_steps = np.rint(magnitude / min_distance * np.arange(1, MAX_STEPS_BETWEEN_VALUES + 1))
    steps = magnitude / n_steps
    for values in (distinct[:20], distinct):  # a few values reject most steps
        multiples = values / steps[:, None]
        steps = steps[np.abs(multiples - np.rint(multiples)).max(axis=1) < 1e-4]
    return round_if_close(float(steps[0])) if len(steps) else integer_step


def infer_natural_bounds(distinct: Array, counts: Array) -> Bounds:
    """Return the bounds that the values suggest: a sign, a proportion, a floor or a ceiling."""
    minimum, maximum = distinct[0], distinct[-1]
    low, high = (0.0 if minimum >= 0 else -np.inf), (0.0 if maximum <= 0 else np.inf)
    min_count = _get_point_mass_count(counts)
    if minimum >= 0 and 0.5 < maximum <= 1 and len(distinct) >= 10:
        high = 1.0
    if minimum >= 0 and maximum <= 100 and counts[distinct > 95].sum() >= min_count:
        high = 100.0
    if len(distinct) > 5 and counts[0] >= max(min_count, 2 * counts[1:4].max()):
        low = minimum
    if len(distinct) > 5 and counts[-1] >= max(min_count, 2 * counts[-4:-1].max()):
        high = maximum
    return low, high


def limit_outcome(outcome: OutcomeModel, y: Array) -> OutcomeModel:
    """Return `outcome` with the support that the observed values of a numeric y suggest."""
    distinct, counts = np.unique(y, return_counts=True)
    ends, step = distinct[[0, -1]], infer_recording_step(distinct)
    natural = infer_natural_bounds(distinct, counts)
    has_point_mass = (ends == natural) & (counts[[0, -1]] >= _get_point_mass_count(counts))
    floor, ceiling = np.where(has_point_mass, ends, UNBOUNDED)
    support = replace(outcome.support, step=step)
    # A bound from the user replaces the inferred ones on its side.
    is_stated = np.isfinite(support.bounds)
    for reason, bounds in [
        ("natural bounds", exclude_unobserved_endpoints(natural, tuple(ends), step)),
        ("observed range", _widen_range(tuple(ends), OUTCOME_MARGIN_RANGES)),
    ]:
        support = support.restrict(tuple(np.where(is_stated, UNBOUNDED, bounds)), reason)
    return replace(outcome, support=support, censoring_bounds=(floor, ceiling))


def _get_point_mass_count(counts: Array) -> float:
    """Return how many rows must share an extreme value before it is taken for a limit."""
    return max(5, 0.02 * counts.sum())


def _widen_range(bounds: Bounds, proportion: float) -> Bounds:
    margin = proportion * (bounds[1] - bounds[0])
    return bounds[0] - margin, bounds[1] + margin


def exclude_unobserved_endpoints(bounds: Bounds, observed_range: Bounds, step: float) -> Bounds:
    """Keep rounded draws off a bound that no observed value attains, such as zero under a log."""
    (low, high), (minimum, maximum) = bounds, observed_range
    return low + 1e-3 * step * (minimum > low), high - 1e-3 * step * (maximum < high)


def compute_regressor_bounds(column: ColumnSpec) -> Bounds:
    """Return the bounds to which a transformed column is clipped as a regressor.

    They are wide, because missingness that depends on the outcome can remove a whole tail.
    """
    transform, observed = column.transform, column.observed_range
    if transform.name == "identity":
        return UNBOUNDED
    sign = np.array([-1, 1])
    latent = np.array(transform.transform_bounds(observed))
    by_sd = transform.from_latent(latent + REGRESSOR_MARGIN_SDS * sign)
    by_range = observed + REGRESSOR_MARGIN_RANGES * np.ptp(observed) * sign
    by_range = np.where(sign * by_range < sign * transform.domain, by_range, by_sd)
    return min(by_sd[0], by_range[0]), max(by_sd[1], by_range[1])


def truncate_supports(spec: ImputationSpec, drawn_ranges: Mapping[int, Bounds]) -> ImputationSpec:
    """Limit heavy-tailed models to near the observed range and the range that most chains draw.

    If the outcome implies values far outside the observed range, every chain draws them. In one
    chain alone they are an artefact of a transform or a wide mixture component. `spec` itself is
    returned if no column is truncated.
    """
    truncated = {}
    for j, drawn in drawn_ranges.items():
        column = spec.columns[j]
        is_heavy_tailed = column.transform.name != "identity" or spec.extensions[j].is_mixture
        is_automatic = column.is_adaptive or not column.is_user_specified
        is_count = column.kind == "count"  # its log link extrapolates fast
        if is_automatic and (is_count or (is_heavy_tailed and not column.is_discrete)):
            observed = column.observed_range
            low, high = min(observed[0], drawn[0]), max(observed[1], drawn[1])
            support = column.support.restrict(
                _widen_range((low, high), TRUNCATION_MARGIN_RANGES),
                "range of draws",
                before_rounding=not is_count,
            )
            truncated[j] = replace(column, support=support)
    columns = tuple(truncated.get(j, column) for j, column in enumerate(spec.columns))
    return replace(spec, columns=columns) if truncated else spec
