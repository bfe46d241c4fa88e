"""Select the predictor models of skipped and censored columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from compatimpute._typing import Array
from compatimpute.data import Column
from compatimpute.design.expression import Expression, evaluate
from compatimpute.predictors.normal import compute_log_mass
from compatimpute.predictors.transforms import LogTransform, Transform
from compatimpute.selection.columns import ColumnOptions
from compatimpute.selection.declared_constraints import DeclaredRules
from compatimpute.selection.kinds import MAX_SCORE_LEVELS

MAX_ROWS = 3000


def adapt_column_options(
    options: Sequence[ColumnOptions],
    table: Array,
    columns: Sequence[Column],
    declared: DeclaredRules,
) -> list[ColumnOptions]:
    """Return the options that the declared rules imply; `table` has its determined cells filled."""
    adapted = list(options)
    for j, limits in declared.missing_limits.items():
        kind = adapted[j].kind or adapted[j].continuous_kind
        if kind in (None, "normal", "lognormal") and (
            transform := _fit_censored_transform(table, j, limits, kind)
        ):
            kind = "lognormal" if transform.name == "log" else "normal"
            adapted[j] = replace(adapted[j], kind=kind, transform=transform)
    for j, _, value, *_ in declared.skip_patterns:
        n_distinct = len(np.unique(table[j]))
        is_continuous = columns[j].levels is None and n_distinct > MAX_SCORE_LEVELS + 1
        kind = adapted[j].kind
        if kind in ("normal", "lognormal", "flexible") or is_continuous and kind is None:
            kind = "semicontinuous"  # its continuous part is fitted where the column applies
        adapted[j] = replace(adapted[j], kind=kind, point_mass=value, transform=None)
    return adapted


@np.errstate(all="ignore")
def _fit_censored_transform(
    table: Array, j: int, limits: Sequence[Expression], kind: str | None
) -> Transform | None:
    """Fit a censored normal and lognormal, and return the better one's standardising transform.

    Returns None if observed values lie within the limits, since the usual selection then applies.
    """
    table = table[:, :: -(-table.shape[1] // MAX_ROWS)]
    missing_mask = np.isnan(table[j])
    x = np.sort(table[j][~missing_mask])
    ends = np.array([np.broadcast_to(evaluate(e, table), missing_mask.shape) for e in limits])
    ends = ends[:, missing_mask & ~np.isnan(ends).any(axis=0)]
    n_inside = np.searchsorted(x, ends[1]) - np.searchsorted(x, ends[0], side="right")
    if len(np.unique(x)) < 3 or not (n_inside <= 0).any():
        return None
    candidates: list[Transform] = [] if kind == "lognormal" else [Transform()]
    if kind != "normal" and x[0] > 0 and (ends[1] > 0).all():
        candidates.append(LogTransform())
    fits = []
    for transform in (candidate.fit(x) for candidate in candidates):
        u, latent_ends = (
            transform.to_latent(x),
            transform.to_latent(np.clip(ends, *transform.domain)),
        )
        result = minimize(_compute_censored_deviance, [0, 0], (u, latent_ends), "Nelder-Mead")
        jacobian = transform.compute_log_jacobian(x).sum() - len(x) * np.log(transform.sd)
        mean, sd = transform.mean + transform.sd * result.x[0], transform.sd * np.exp(result.x[1])
        fits.append((result.fun - jacobian, replace(transform, mean=float(mean), sd=float(sd))))
    return min(fits, key=lambda fit: fit[0])[1] if fits else None


def _compute_censored_deviance(parameters: Array, u: Array, ends: Array) -> float:
    mean, sd = parameters[0], np.exp(parameters[1])
    observed = np.square((u - mean) / sd).sum() / 2 + len(u) * parameters[1]
    return observed - compute_log_mass(*(ends - mean) / sd).sum()
