"""Choose the columns that are imputed directly, from a regression on their observed rows."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.design.screening import MOSTLY_MISSING_FRACTION
from compatimpute.selection.spec import ImputationSpec
from compatimpute.selection.unobserved_levels import find_unobserved_levels

MIN_ROWS = 20  # in which the column and y are both observed
MIN_ROWS_IF_SKIPPED = 10
# Beyond this, the exact chain needs hundreds of sweeps, so any row count suffices.
MAX_AUGMENTED_FRACTION = 0.95


def add_direct_columns(
    spec: ImputationSpec, table: Array, is_y_missing: Array, named_columns: Collection[int]
) -> ImputationSpec:
    """Return `spec` with the direct columns of a (columns, rows) table.

    The regression approximates the compatible conditional, so it is not used for the columns that
    the user's formula or ``predictors=`` names, nor for those in a product or a constraint. The
    exception is a linear term that is missing throughout a level of another column: the
    data do not identify its conditional there, so the exact chain would mix slowly for no gain.
    Outside the formula, such a column need not be mostly missing.
    """
    if spec.outcome is None:
        return spec
    design = spec.outcome.design
    mostly_missing = {
        j for j, c in enumerate(spec.columns) if c.missing_fraction > MOSTLY_MISSING_FRACTION
    }
    candidates = [
        j
        for j, column in enumerate(spec.columns)
        if (j in mostly_missing or j not in named_columns)
        and not (column.is_nearly_complete or column.is_constant or column.is_user_specified)
        and j not in spec.passive_columns - spec.downstream_columns
        and j not in spec.constraints.domains
        and not design.get_partner_indices(j)
    ]
    linear = [j for j in candidates if spec.columns[j].is_factor or design.get_affine_scale(j)]
    skipped = find_unobserved_levels(table, linear)
    row_counts = {j: np.count_nonzero(~(np.isnan(table[j]) | is_y_missing)) for j in candidates}
    excluded = spec.passive_columns.union(named_columns)
    min_rows = {
        j: MIN_ROWS if spec.columns[j].missing_fraction <= MAX_AUGMENTED_FRACTION else 2
        for j in mostly_missing.intersection(candidates) - excluded
    }
    direct = [j for j, count in min_rows.items() if row_counts[j] >= count]
    direct += [j for j in skipped if row_counts[j] >= MIN_ROWS_IF_SKIPPED]
    return replace(spec, direct_columns=frozenset(direct))
