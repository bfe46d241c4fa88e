"""Conversion between tables and the sampler's arrays, with y as a likelihood or as columns."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.analysis import AnalysisModel, build_response
from compatimpute.constraints import ConstraintSet, deduce_values
from compatimpute.data import Column, Completions, Outcome, Table
from compatimpute.design import Formula
from compatimpute.imputers.auxiliaries import Auxiliaries
from compatimpute.imputers.clusters import Grouping
from compatimpute.imputers.constraints import insert_deduced_values
from compatimpute.imputers.survey_terms import SurveyTerms
from compatimpute.mcmc import SamplerInput, SamplerOutput
from compatimpute.predictors import ColumnSpec
from compatimpute.selection import (
    ClusteredTable,
    ColumnOptions,
    ImputationSpec,
    OutcomeModel,
    add_direct_columns,
    build_linear_spec,
    infer_column_spec,
    limit_error_variance,
)
from compatimpute.selection.limits import limit_outcome


@dataclass(frozen=True)
class Setup:
    """Converts tables to the sampler's input, and its output to completed tables."""

    columns: tuple[Column, ...]
    column_options: list[ColumnOptions]
    outcome_encoding: tuple[str, tuple[Hashable, ...] | None] | None  # y's kind and levels
    model: AnalysisModel | None
    formula: Formula | None
    grouping: Grouping | None = field(default=None, kw_only=True)
    survey_terms: SurveyTerms | None = field(default=None, kw_only=True)
    constraints: ConstraintSet
    auxiliaries: Auxiliaries = field(default_factory=Auxiliaries, kw_only=True)

    def build_input(self, table: Table, y: Array | None) -> SamplerInput:
        raise NotImplementedError

    @property
    def derived(self) -> list[int]:
        return sorted(self.formula.derived) if self.formula else []

    def build_spec(self, data: SamplerInput) -> ImputationSpec:
        return build_linear_spec(
            self._infer_column_specs(data),
            data.table,
            passive_columns=self.derived,
            moderators=self.survey_terms.moderators if self.survey_terms else (),
            unmoderated=self.survey_terms.unmoderated if self.survey_terms else (),
            constraints=self.constraints,
            downstream_columns=self.auxiliaries.downstream,
        )

    def build_completions(
        self, table: Table, outcome: Outcome | None, imputed: SamplerOutput, spec: ImputationSpec
    ) -> Completions:
        values = _round_values(imputed.imputed_values, self._count_sampled_cells(table), spec)
        values = insert_deduced_values(self.constraints, table, values)
        if outcome is None or not len(outcome.table.missing_row_indices[0]):
            return Completions(table, outcome, values)
        return Completions(
            table, outcome, values, self._extract_imputed_outcomes(table, outcome, imputed, spec)
        )

    def _extract_imputed_outcomes(
        self, table: Table, outcome: Outcome, imputed: SamplerOutput, spec: ImputationSpec
    ) -> Array:
        raise NotImplementedError

    def _deduce_values(self, table: Table) -> Array:
        return deduce_values(self.constraints, table.values.T)

    def _count_sampled_cells(self, table: Table) -> list[int]:
        return np.isnan(self._deduce_values(table)).sum(axis=1).tolist()

    def _infer_column_specs(self, data: SamplerInput) -> list[ColumnSpec]:
        active_table = table = data.table
        # Dependent columns would otherwise decide their sources' transforms.
        if derived := [*self.derived, *self.constraints.definitions]:
            active_table = table.copy()
            active_table[derived] = 0
        clustered = self.grouping and ClusteredTable(table, self.grouping.column)
        infer_spec = clustered.infer_column_spec if clustered else infer_column_spec
        return [
            infer_spec(column, j, table if j in derived else active_table, column_option)
            for j, (column, column_option) in enumerate(
                zip(self.columns, self.column_options, strict=True)
            )
        ]


def _round_values(values: Array, missing_counts: list[int], spec: ImputationSpec) -> Array:
    """Round the imputed values of the leading columns in place, and return them."""
    for j, (count, end) in enumerate(zip(missing_counts, np.cumsum(missing_counts), strict=True)):
        if j not in spec.constraints.domains:  # those columns are sampled on their grids
            values[:, end - count : end] = spec.columns[j].round_values(
                values[:, end - count : end]
            )
    return values[:, : sum(missing_counts)]


@dataclass(frozen=True)
class CompatibleSetup(Setup):
    """The outcome enters each conditional as a likelihood factor."""

    model: AnalysisModel
    initial_outcome_model: OutcomeModel  # the fitted model has the selected one
    is_y_integer: bool
    named_columns: frozenset[int]  # those of the formula, unless it was selected

    def build_input(self, table: Table, y: Array | None) -> SamplerInput:
        encoded = self.survey_terms.encode_table(table) if self.survey_terms else table
        values = self.auxiliaries.limit_outliers(self._deduce_values(encoded))
        if y is None:
            return SamplerInput(values)
        response = build_response(self.model, table, y)
        self.initial_outcome_model.family.check_response(response)
        return SamplerInput(values, response)

    def build_spec(self, data: SamplerInput) -> ImputationSpec:
        outcome = self.initial_outcome_model
        # In-sample random effects make the observed rows fit better than the missing ones.
        is_calibratable = outcome.is_robust and self.grouping is None
        if outcome.is_robust and outcome.family.outcome_kind in ("numeric", "count"):
            assert data.y is not None
            outcome = limit_outcome(outcome, data.y.values[~data.y.missing_mask])
            outcome = replace(outcome, is_calibratable=is_calibratable)
        spec = replace(
            super().build_spec(data), outcome=outcome, formula_columns=self.named_columns
        )
        if self.grouping is None:  # a direct column's model has no random intercept
            spec = add_direct_columns(spec, data.table, data.is_y_missing, self.named_columns)
        if is_calibratable:
            calibratable = frozenset(range(len(self.columns))) - spec.direct_columns
            # A rule gives the observed and the missing rows different conditionals.
            calibratable = calibratable.difference(self.derived, self.constraints.domains)
            spec = replace(spec, calibratable_columns=calibratable)
        return limit_error_variance(spec, self.formula.variables if self.formula else ())

    def _extract_imputed_outcomes(
        self, table: Table, outcome: Outcome, imputed: SamplerOutput, spec: ImputationSpec
    ) -> Array:
        values = imputed.imputed_outcomes[:, : len(outcome.fields)]
        if spec.outcome is not None:
            values = spec.outcome.support.round_values(values)
        if not self.is_y_integer:
            return values
        return np.ceil(values) if outcome.kind == "survival" else np.rint(values)


@dataclass(frozen=True)
class BaselineSetup(Setup):
    """The outcome's fields are the last columns of the table, and so regressors like any other.

    A survival time enters as its cumulative hazard, which `hazard` tabulates.
    """

    n_fields: int
    form: str
    hazard: tuple[Array, Array] | None = None

    def build_input(self, table: Table, y: Array | None) -> SamplerInput:
        if y is None:
            y = np.full((self.n_fields, len(table.values)), np.nan)
        elif self.hazard is not None:
            y = np.array([np.interp(y[0], *self.hazard), y[1]])
        return SamplerInput(np.concatenate([self._deduce_values(table), y]))

    def build_spec(self, data: SamplerInput) -> ImputationSpec:
        column_specs = self._infer_column_specs(data)
        fields = range(len(column_specs) - self.n_fields, len(column_specs))
        passive, moderators = (fields if self.form == form else () for form in ("none", "products"))
        return build_linear_spec(
            column_specs, data.table, None, passive, moderators, self.constraints
        )

    def _extract_imputed_outcomes(
        self, table: Table, outcome: Outcome, imputed: SamplerOutput, spec: ImputationSpec
    ) -> Array:
        missing_counts = self._count_sampled_cells(table)
        missing_counts += map(len, outcome.table.missing_row_indices)
        values = _round_values(imputed.imputed_values, missing_counts, spec)[
            :, sum(missing_counts[: -self.n_fields]) :
        ]
        values = values.reshape(len(values), self.n_fields, missing_counts[-1]).copy()
        if self.hazard is not None:
            values[:, 0] = np.interp(values[:, 0], *self.hazard[::-1])
        return values
