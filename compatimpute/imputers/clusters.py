"""Validate an imputer's grouping column, and bind it to the random terms of its formula."""

from collections.abc import Mapping
from dataclasses import dataclass

from compatimpute._typing import Array
from compatimpute.analysis.random_effects import read_cluster_codes
from compatimpute.data import Table
from compatimpute.design import Design, Formula, build_imputation_design
from compatimpute.design.expression import Expression
from compatimpute.selection import ClusteredTable, ImputationSpec


@dataclass(frozen=True)
class Grouping:
    """The index of the grouping column and, for a mixed outcome model, its random design."""

    column: int
    random_design: Design | None = None

    def check_labels(self, table: Table) -> None:
        """Raise if a row has no cluster."""
        read_cluster_codes(table.values, table.columns, self.column)

    def add_cluster_effects(self, spec: ImputationSpec, table: Array) -> ImputationSpec:
        """Return `spec` with random effects, given the sampler's (columns, rows) table."""
        return ClusteredTable(table, self.column).add_cluster_effects(spec, self.random_design)


def create_grouping(
    table: Table,
    column: int | None,
    random: Formula | None,
    definitions: Mapping[int, Expression] = frozendict(),
) -> Grouping | None:
    """Return the grouping by a column of the training table, if there is one."""
    if column is None:
        return None
    design = None
    if random is not None:
        design = build_imputation_design(
            random.without_auxiliaries(), table.columns, table.values, definitions=definitions
        )
    cluster_count = read_cluster_codes(table.values, table.columns, column).max() + 1
    name, effect_count = table.columns[column].name, len(design.names) if design else 1
    if cluster_count <= effect_count:
        raise ValueError(
            f"The grouping column {name!r} has {cluster_count} cluster(s), but {effect_count} "
            f"random effect(s) need at least {effect_count + 1}."
        )
    if cluster_count == len(table.values):
        raise ValueError(
            f"The grouping column {name!r} has a different label in every row, so it defines no "
            "clusters."
        )
    return Grouping(column, design)
