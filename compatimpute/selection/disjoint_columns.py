"""Find pairs of columns that are not observed together, whose association is unidentified.

Their coefficients on each other would follow a random walk. As in statistical matching, they are
modelled as conditionally independent given the other columns.
"""

from collections.abc import Collection
from copy import copy
from dataclasses import replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.families import Gaussian
from compatimpute.selection.spec import ImputationSpec

MIN_SHARED_ROWS = 3  # any two rows have a correlation of 1 or -1
MIN_SHARED_PROPORTION = 0.1  # of the sparser column's observed rows; exempts very small tables
MIN_ERROR_SD = 0.1**0.5  # as a proportion of y's standard deviation


def find_disjoint_pairs(table: Array) -> list[tuple[int, int]]:
    """Return the index pairs, j < k, of a (columns, rows) table that share too few observed rows.

    A constant column has no association to estimate, so it is in no pair.
    """
    is_observed = ~np.isnan(table)
    counts = np.count_nonzero(is_observed, axis=1)
    # Two columns share at least counts[j] + counts[k] - rows rows, which excludes most tables.
    max_count = table.shape[1] + MIN_SHARED_ROWS - counts.min(initial=table.shape[1])
    candidates = np.flatnonzero(counts < max_count)
    values = table[candidates]
    candidates = candidates[np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1)]
    mask, counts = is_observed[candidates].astype(np.float32), counts[candidates]
    required = np.minimum(MIN_SHARED_ROWS, MIN_SHARED_PROPORTION * np.minimum.outer(counts, counts))
    pairs = candidates[np.argwhere(np.triu(mask @ mask.T < required, 1))]
    return [(j, k) for j, k in pairs.tolist()]


def limit_error_variance(spec: ImputationSpec, variables: Collection[int]) -> ImputationSpec:
    """Bound a normal outcome's error variance below, if its `variables` include a disjoint pair.

    With no complete row, the likelihood stays positive at zero variance. The posterior is then
    improper, and chains that approach zero stop mixing.
    """
    has_pair = any(j in variables and k in variables for j, k in spec.disjoint_pairs)
    if not has_pair or spec.outcome is None or not isinstance(spec.outcome.family, Gaussian):
        return spec
    family = copy(spec.outcome.family)
    family.min_sd = MIN_ERROR_SD
    return replace(spec, outcome=replace(spec.outcome, family=family))
