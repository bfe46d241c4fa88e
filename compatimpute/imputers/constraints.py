"""Apply the rules between columns to a training table, and to the sampler's output."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints import ConstraintSet, deduce_values
from compatimpute.data import Column, Table
from compatimpute.mcmc import SamplerInput
from compatimpute.selection import (
    ClusteredTable,
    ColumnOptions,
    DeclaredRules,
    ImputationSpec,
    adapt_column_options,
    select_constraints,
)


def apply_constraints(
    table: Table,
    column_options: list[ColumnOptions],
    declared: DeclaredRules,
    excluded: Collection[int] = (),
    formula_columns: Collection[int] = (),
    cluster_column: int | None = None,
) -> tuple[ConstraintSet, Table, list[ColumnOptions]]:
    """Return the table's rules, the table with its determined cells filled, and its options."""
    preferred = {j for j, options in enumerate(column_options) if options.kind}.union(
        formula_columns
    )
    if cluster_column is not None:  # cluster-level columns are drawn once for each cluster
        cluster_level = ClusteredTable(table.values.T, cluster_column).cluster_level_rows
        excluded = {cluster_column, *cluster_level, *excluded}
    constraints = select_constraints(table.values.T, table.columns, declared, excluded, preferred)
    values = deduce_values(constraints, table.values.T)
    options = adapt_column_options(column_options, values, table.columns, declared)
    return constraints, replace(table, values=values.T), options


def check_cluster_level_rules(
    spec: ImputationSpec, data: SamplerInput, columns: Sequence[Column]
) -> None:
    """Refuse to sample a cluster-level column that is in a declared rule."""
    constraints = spec.constraints
    for j in spec.clusters.cluster_level_columns if spec.clusters else ():
        if j in constraints.independent_columns and data.missing_mask[j].any():
            raise ValueError(
                f"Column {columns[j].name!r} is constant within clusters and has missing values, "
                "so it cannot be in derived, missing_bounds, skip_patterns or a column's bounds."
            )


def insert_deduced_values(constraints: ConstraintSet, table: Table, sampled: Array) -> Array:
    """Extend the sampler's (imputations, cells) values to all the missing cells of `table`."""
    if not constraints.constraints:
        return sampled
    deduced = deduce_values(constraints, table.values.T)[np.isnan(table.values.T)]
    values = np.tile(deduced, (len(sampled), 1))
    values[:, np.isnan(deduced)] = sampled
    return values
