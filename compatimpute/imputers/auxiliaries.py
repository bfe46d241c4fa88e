"""How the columns outside the formula enter the sampler."""

from collections.abc import Collection
from dataclasses import dataclass, field

from compatimpute._typing import Array
from compatimpute.analysis import AnalysisModel, build_family
from compatimpute.data import Outcome, Response, Table
from compatimpute.design import Formula, build_imputation_design
from compatimpute.selection.auxiliary_columns import (
    OutlierFence,
    find_uninformative_columns,
    fit_outlier_fence,
)


@dataclass(frozen=True)
class Auxiliaries:
    """The auxiliary columns that the analysis variables depend on, and those that they do not."""

    informative: tuple[int, ...] = ()
    downstream: frozenset[int] = frozenset()
    fences: dict[int, OutlierFence] = field(default_factory=dict)

    def limit_outliers(self, table: Array) -> Array:
        """Return a (columns, rows) table in which one mistyped cell cannot dominate a model."""
        table = table.copy() if self.fences else table
        for j, fence in self.fences.items():
            table[j] = fence(table[j])
        return table


def select_auxiliaries(
    model: AnalysisModel,
    formula: Formula,
    table: Table,
    outcome: Outcome,
    y: Response,
    candidates: Collection[int],
) -> Auxiliaries:
    """Screen the candidates on the observed values."""
    columns, values = table.columns, table.values.T
    passthrough = frozenset(j for j in candidates if columns[j].is_passthrough)
    if not (candidates := set(candidates) - passthrough):
        return Auxiliaries(downstream=passthrough)
    fences = {j: fit_outlier_fence(values[j]) for j in candidates if columns[j].levels is None}
    design = build_imputation_design(formula.without_auxiliaries(), columns, table.values)
    summaries = build_family(model, outcome, design).create_summariser(y)(y)
    values = Auxiliaries(fences=fences).limit_outliers(values)
    downstream = find_uninformative_columns(
        values, columns, candidates, design, formula.variables, summaries
    )
    return Auxiliaries(tuple(sorted(candidates - downstream)), downstream | passthrough, fences)
