"""Decide which columns outside the formula inform the imputation of the analysis variables.

A column that is independent of a predictor, given y and the other predictors, cannot improve its
draws. Including it is not harmless: noise columns overfit, and a proxy of y makes the linear
predictor models wrong. Such a column is left downstream: it depends on the others, but not they
on it.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from compatimpute._typing import Array
from compatimpute.calibration import build_basis
from compatimpute.calibration.features import CLIPPING_LIMIT
from compatimpute.data import Column
from compatimpute.design import Design, build_additive_formula, build_imputation_design

SIGNIFICANCE_LEVEL = 0.05  # for all the tests of one table together
MAX_ROWS = 20_000
OUTLIER_QUANTILE = 0.01
MIN_FENCE_ROWS = 30  # fewer do not show the central range


class OutlierFence(NamedTuple):
    """Values beyond `limits` enter the models as the nearest of `replacements`."""

    limits: tuple[float, float]
    replacements: tuple[float, float]

    def __call__(self, x: Array) -> Array:
        is_outlier = (x < self.limits[0]) | (x > self.limits[1])
        return np.where(is_outlier, x.clip(*self.replacements), x)


def fit_outlier_fence(x: Array) -> OutlierFence:
    """Return limits one central range beyond the central range, about 7 SDs of a normal column."""
    ordered = np.sort(x[~np.isnan(x)])
    n_trimmed = min(1 + int(OUTLIER_QUANTILE * len(ordered)), len(ordered) // MIN_FENCE_ROWS)
    low, high = ordered[n_trimmed], ordered[-1 - n_trimmed]
    margin = (high - low) or np.inf
    inliers = x[(x >= low - margin) & (x <= high + margin)]
    return OutlierFence((low - margin, high + margin), (inliers.min(), inliers.max()))


def find_uninformative_columns(
    table: Array,
    columns: Sequence[Column],
    candidates: Collection[int],
    design: Design,
    variables: Collection[int],
    y: Array,
) -> frozenset[int]:
    """Return the candidates that are partially correlated with no incomplete analysis variable.

    `table` is (columns, rows), `design` has the formula's terms in `variables` and no others, and
    `y` is the outcome's (summaries, rows). Each variable is tested on its observed rows,
    against the candidates and their squares.
    """
    incomplete = [j for j in sorted(variables) if np.isnan(table[j]).any()]
    has_y = ~np.isnan(y).any(axis=0)
    if not candidates or not has_y.any() or (not incomplete and has_y.all()):
        return frozenset()
    is_y_incomplete = not has_y.all()
    rows = np.flatnonzero(has_y)[:: 1 + has_y.sum() // MAX_ROWS]
    table, y = table[:, rows], y[:, rows]
    excluded = set(range(len(columns))).difference(candidates)
    additive = build_imputation_design(
        build_additive_formula(columns, excluded), columns, table.T, excluded
    )
    encoded, terms = additive.compute_matrix(table), _zero_missing(design.compute_matrix(table))
    encoded = np.vstack([encoded, encoded.clip(-CLIPPING_LIMIT, CLIPPING_LIMIT) ** 2])
    standard = np.array([(s - s.mean()) / (s.std() or 1) for s in y])
    y_terms = np.vstack([standard, standard**2, *(build_basis(s, 2)(s) for s in y)])
    p_values = [_test_partial_correlations(y, encoded, terms)] if is_y_incomplete else []
    for j in incomplete:
        if (is_observed := ~np.isnan(table[j])).any():
            x = table[j, is_observed]
            is_factor = columns[j].levels is not None and not columns[j].ordered
            controls = np.vstack(
                [np.delete(terms, design.get_dependent_term_indices(j), 0), y_terms]
            )
            target = build_basis(x, 1, is_factor)(x)
            p_values.append(
                _test_partial_correlations(
                    target, encoded[:, is_observed], controls[:, is_observed]
                )
            )
    tests = np.vstack([np.ones(len(encoded)), *p_values])
    level = SIGNIFICANCE_LEVEL / max(tests[1:].size, 1)
    is_related = (tests < level).reshape(-1, len(additive.names)).any(axis=0)
    return frozenset(
        j for j in candidates if not is_related[additive.get_dependent_term_indices(j)].any()
    )


def _test_partial_correlations(targets: Array, candidates: Array, controls: Array) -> Array:
    """Return (targets, candidates) p-values; a candidate's missing rows contribute nothing."""
    is_observed, values = np.isfinite(candidates), _zero_missing(candidates)
    means = values.sum(axis=1) / np.maximum(is_observed.sum(axis=1), 1)
    both = np.vstack([targets, (values - means[:, None]) * is_observed])
    coef, _, rank, _ = np.linalg.lstsq(controls.T, both.T, rcond=1e-8)
    left, right = np.split(both - coef.T @ controls, [len(targets)])
    right = right * is_observed
    products = (left**2 @ is_observed.T) * np.vecdot(right, right)
    squared = np.minimum((left @ right.T) ** 2 / (products + 1e-12), 1 - 1e-12)
    df = np.maximum(is_observed.sum(axis=1) - rank - 1, 1)
    return 2 * stdtr(df, -np.sqrt(df * squared / (1 - squared)))


def _zero_missing(standardised: Array) -> Array:
    return np.where(np.isfinite(standardised), standardised, 0.0)
