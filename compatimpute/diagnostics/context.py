"""The inputs that the checks share: imputations, models, and a subsample of rows."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

import numpy as np

from compatimpute._typing import Array
from compatimpute.analysis.compatibility import find_incompatibilities
from compatimpute.analysis.model import (
    AnalysisModel,
    build_family,
    build_response,
    with_model_outcome,
)
from compatimpute.analysis.provenance import ImputationProvenance
from compatimpute.data import Column, Completions, Outcome
from compatimpute.design import build_imputation_design
from compatimpute.diagnostics.finding import NotApplicable

MAX_ROWS = 20_000  # enough to detect anything that is large enough to report
MAX_TABLES = 5
MAX_CELLS = 1_000_000


class Analysis:
    """An analysis model in the form that imputation gives it, with margins and auxiliaries."""

    def __init__(
        self, completions: Completions, model: AnalysisModel, origin: ImputationProvenance | None
    ):
        self.model, self.completions = model, with_model_outcome(model, completions)
        table, outcome = completions.table, self.completions.outcome
        assert outcome is not None  # with_model_outcome raises otherwise
        self.outcome: Outcome = outcome
        self.formula, exclude = model.parse_formula(table), model.get_metadata_indices(table)
        if origin and origin.formula:
            self.formula = replace(self.formula, derived=origin.formula.derived)
        self.terms = self.formula.get_imputation_terms(exclude)
        self.y = build_response(model, table, outcome.values)
        if origin and origin.fitted.outcome and origin.formula == self.formula and not exclude:
            self.design = origin.fitted.outcome.design  # new rows may be too few to place knots
        else:
            self.design = build_imputation_design(
                self.formula, table.columns, table.values, exclude
            )
        self.family = build_family(model, outcome, self.design)


class DiagnosticContext:
    """Imputations, with their provenance and analysis model if these are known.

    Attributes
    ----------
    rows : ndarray
        The rows that the tests of the models read.
    values : ndarray of shape (columns, tables, rows)
        Those rows of the first few completed tables.
    """

    def __init__(
        self,
        completions: Completions,
        model: AnalysisModel | None,
        origin: ImputationProvenance | None,
        imputation_model: AnalysisModel | None = None,
    ) -> None:
        self.completions, self.table, self.origin = completions, completions.table, origin
        self._analysis = None if model is None else Analysis(completions, model, origin)
        self.imputation_model = imputation_model
        self.rng = np.random.default_rng(0)
        n_rows, n_columns = self.table.values.shape
        self.rows = np.sort(self.rng.choice(n_rows, min(n_rows, MAX_ROWS), replace=False))
        n_tables = np.clip(MAX_CELLS // (len(self.rows) * n_columns), 2, MAX_TABLES)
        self.imputation_indices = range(min(n_tables, len(completions)))
        self.values = np.stack(
            [completions.build_matrix(i)[self.rows].T for i in self.imputation_indices], axis=1
        )
        self.incomplete = [j for j, rows in enumerate(self.table.missing_row_indices) if len(rows)]

    @property
    def analysis(self) -> Analysis:
        if self._analysis is None:
            raise NotApplicable("these imputations have no outcome")
        return self._analysis

    @property
    def has_analysis(self) -> bool:
        return self._analysis is not None

    @property
    def is_baseline(self) -> bool:
        return self.origin is not None and self.origin.formula is None

    @cached_property
    def missing_mask(self) -> Array:
        """The (columns, rows) mask of imputed values in the subsample."""
        return np.isnan(self.table.values[self.rows].T)

    @cached_property
    def incompatibilities(self) -> list[str]:
        """The terms and options of the analysis model that the imputation model does not span."""
        if not (self.has_analysis and self.imputation_model):
            return []
        return find_incompatibilities(self.completions, self.imputation_model, self.analysis.model)

    @cached_property
    def outcome_draws(self) -> list[tuple[Column, Array, Array]]:
        """Each field of an incomplete y, with its observed values and (imputations, rows) draws."""
        completions = self.analysis.completions if self.has_analysis else self.completions
        outcome, draws = completions.outcome, completions.imputed_outcomes
        if outcome is None or draws is None or not draws.size:
            return []
        observed = np.delete(outcome.values, outcome.table.missing_row_indices[0], axis=1)
        columns = [outcome.table.columns[j] for j in outcome.fields]
        return list(zip(columns, observed, draws.swapaxes(0, 1), strict=True))

    def get_name(self, j: int) -> Hashable:
        """Return column j's name, or y's name for an index outside X."""
        if 0 <= j < len(self.table.columns):
            return self.table.columns[j].name
        return "y" if self.completions.outcome is None else self.completions.outcome.name

    def get_observed(self, j: int) -> Array:
        return np.delete(self.table.values[:, j], self.table.missing_row_indices[j])
