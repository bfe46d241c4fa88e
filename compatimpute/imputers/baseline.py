"""The additive imputer, for comparison."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import Tags

from compatimpute._typing import Array
from compatimpute.data import (
    Column,
    Outcome,
    OutputComponents,
    Response,
    Table,
    get_column_index,
    is_multioutput,
    read_outcome,
)
from compatimpute.design import build_additive_formula
from compatimpute.families import get_family_class
from compatimpute.imputers.base import BaseImputer, add_shared_docstring
from compatimpute.imputers.clusters import create_grouping
from compatimpute.imputers.constraints import apply_constraints
from compatimpute.imputers.options import check_choice
from compatimpute.imputers.setups import BaselineSetup, Setup
from compatimpute.selection import ColumnOptions, DeclaredRules

OUTCOME_FORMS = ("auto", "none", "score", "factor", "products")


@add_shared_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class AdditiveBaselineImputer(BaseImputer):
    """Impute each predictor by regressing it on the others and on some form of the outcome.

    This is the method of additive imputers. It uses the compatible imputers' sampler, so that a
    comparison isolates the effect of compatibility. Its regressions are linear and homoscedastic,
    unless `predictors` specifies a flexible model.

    Parameters
    ----------
    outcome : {"auto", "none", "score", "factor", "products"}, default="auto"
        How y enters: not at all; as one number (a category's rank); as one indicator for each
        category; or as the score and its interactions with the other columns. ``"auto"`` is
        ``"factor"`` for a categorical y, else ``"score"``. The score of a survival outcome is
        the event indicator and the Nelson-Aalen cumulative hazard. With ``"auto"`` and
        ``"none"``, y is optional.
    categories : sequence, default=None
        The labels of a categorical y, lowest first. Required to score text labels.
    cluster : str or int, default=None
        A complete grouping column of X. Each column's model gets a random intercept, and a column
        that is constant within clusters is imputed once for each.
    {shared}
    """

    outcome: str = "auto"
    categories: Sequence[Any] | None = None
    cluster: Hashable | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required, tags.target_tags.multi_output = False, True
        return tags

    def _fit_components(self, y: Any, table: Table) -> OutputComponents | None:
        if not is_multioutput(y, "auto"):
            return None
        components = OutputComponents.fit(y, table)
        # Only the first component is the outcome, which outcome="none" can exclude.
        return (
            replace(components, loadings=components.loadings[:1])
            if self.outcome == "none"
            else components
        )

    def _create_setup(
        self, table: Table, y: Any, column_options: list[ColumnOptions], declared: DeclaredRules
    ) -> tuple[Setup, Outcome | None]:
        check_choice("outcome", self.outcome, OUTCOME_FORMS)
        cluster = None if self.cluster is None else get_column_index(table.columns, self.cluster)
        # This refuses a table that is too wide once encoded.
        build_additive_formula(table.columns, [] if cluster is None else [cluster])
        is_y_omitted = y is None and self.outcome in ("auto", "none")
        outcome = None if is_y_omitted else self._read_outcome(y, table)
        is_score = self.outcome in ("score", "products")
        fields = _describe_outcome_fields(outcome, is_score) if outcome else []
        constraints, _, column_options = apply_constraints(
            table, column_options, declared, cluster_column=cluster
        )
        setup = BaselineSetup(
            (*table.columns, *(column for column, _ in fields)),
            [
                replace(column_option, adaptive=False)
                for column_option in (*column_options, *(r for _, r in fields))
            ],
            (outcome.kind, outcome.levels) if outcome else None,
            model=None,
            formula=None,
            constraints=constraints,
            n_fields=len(fields),
            form=self.outcome,
            grouping=create_grouping(table, cluster, None),
            hazard=_tabulate_cumulative_hazard(outcome.values)
            if outcome and outcome.kind == "survival"
            else None,
        )
        return setup, outcome

    def _read_outcome(self, y: Any, table: Table) -> Outcome:
        outcome = read_outcome(y, table, categories=self.categories)
        if self.outcome == "factor" and outcome.kind == "numeric":
            return read_outcome(y, table, "nominal")
        if self.outcome in ("score", "products") and outcome.kind == "nominal":
            return read_outcome(y, table, "ordinal")
        return outcome


def _describe_outcome_fields(
    outcome: Outcome, is_score: bool
) -> list[tuple[Column, ColumnOptions]]:
    """Describe y's fields as columns of the table."""
    if outcome.levels is not None and is_score:
        return [(Column(outcome.name), ColumnOptions(kind="ordinal"))]
    if outcome.levels is not None:
        return [(Column(outcome.name, outcome.levels, outcome.kind == "ordinal"), ColumnOptions())]
    low = 0.0 if np.nanmin(outcome.values[0]) >= 0 else -np.inf
    number = Column(outcome.name), ColumnOptions(kind="normal", bounds=(low, np.inf))
    if outcome.kind != "survival":
        return [number]
    return [number, (Column("event"), ColumnOptions(as_factor=True))]


def _tabulate_cumulative_hazard(y: Array) -> tuple[Array, Array]:
    """Return times and their all-cause cumulative hazard, which the Cox family gives last."""
    times = np.unique(y[0][~np.isnan(y[0])])
    summarise = (
        get_family_class("cox").for_outcome(0).create_summariser(Response(y[0], np.sign(y[1])))
    )
    return times, summarise(Response(times, np.zeros_like(times)))[-1]
