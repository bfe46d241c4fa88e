"""The specification of the analysis model, and its binding to a table."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from compatimpute._typing import Array
from compatimpute.analysis.identification import find_aliased_columns
from compatimpute.analysis.random_effects import get_random_arrays, read_cluster_codes
from compatimpute.analysis.survival_metadata import (
    check_cause,
    list_causes,
    read_complete_column,
    read_entry_times,
    read_strata,
    round_times,
    subtract_stratum_references,
)
from compatimpute.data import (
    Completions,
    Outcome,
    Response,
    SurveyDesign,
    Table,
    get_column_index,
    read_outcome,
)
from compatimpute.data.survey import check_survey
from compatimpute.design import (
    Design,
    Formula,
    build_additive_formula,
    build_analysis_design,
    parse_formula,
    split_random_term,
)
from compatimpute.families import (
    DEFAULT_FAMILY,
    FAMILIES,
    CauseSpecificHazards,
    Family,
    SurvivalFamily,
    get_family_class,
    select_cause,
)
from compatimpute.families.base import RowScores
from compatimpute.mixed import MixedFit, fit_mixed_model

# The kinds of outcome for which each option has a meaning.
_OPTION_KINDS = {
    "categories": ("binary", "ordinal", "nominal"),
    "link": ("binary", "ordinal"),
    "nonproportional": ("ordinal",),
    "exposure": ("count",),
    "entry": ("survival",),
    "cause": ("survival",),
}


@dataclass(frozen=True)
class AnalysisModel:
    """The specification of a regression of y on X; a formula of None means main effects."""

    formula: str | None
    family: str = "auto"
    categories: Sequence[Any] | None = None
    link: str = "logit"
    nonproportional: str | Sequence[str] | None = None
    exposure: Hashable | None = None
    entry: Hashable | None = None
    cause: int | None = None
    survey: SurveyDesign | None = None
    cov_type: str = "nonrobust"
    # Not an option: the indices of the auxiliary columns that the imputer screened out.
    unused_auxiliaries: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        check_survey(self.survey)

    @property
    def outcome_kind(self) -> str:
        """The outcome kind that the model requires; "auto" infers it from y."""
        if self.family != "auto":
            return get_family_class(self.family).outcome_kind
        if self.exposure is not None:
            return "count"
        return "ordinal" if self.nonproportional_terms else "auto"

    @property
    def nonproportional_terms(self) -> list[str]:
        """The terms that get a coefficient for each cut-point."""
        terms = self.nonproportional
        return [] if terms is None else [terms] if isinstance(terms, str) else list(terms)

    def format_options(self) -> str:
        """Return the options that follow the family's name in a printout."""
        link = "" if self.link == "logit" else f", {self.link} link"
        options = {"exposure": self.exposure, "entry": self.entry, "cause": self.cause}
        return link + "".join(f", {name} {x}" for name, x in options.items() if x is not None)

    def get_exposure_indices(self, table: Table) -> list[int]:
        """Return the position of the exposure column, if there is one."""
        return [] if self.exposure is None else [get_column_index(table.columns, self.exposure)]

    def get_entry_indices(self, table: Table) -> list[int]:
        """Return the index of the column of entry times, if there is one."""
        return [] if self.entry is None else [get_column_index(table.columns, self.entry)]

    def get_strata_indices(self, table: Table) -> list[int]:
        """Return the indices of the columns inside the formula's ``strata()``."""
        if not isinstance(self.formula, str) or "strata" not in self.formula:
            return []
        return list(parse_formula(self.formula, table.columns).strata)

    def get_cluster_indices(self, table: Table) -> list[int]:
        """Return the index of the formula's grouping column, if there is one."""
        split = isinstance(self.formula, str) and split_random_term(self.formula, table.columns)
        return [split.cluster_index] if split else []

    def get_metadata_indices(self, table: Table) -> list[int]:
        """Return the indices of the row metadata: complete columns that are not predictors."""
        return (
            self.get_exposure_indices(table)
            + self.get_entry_indices(table)
            + self.get_strata_indices(table)
            + self.get_cluster_indices(table)
            + ([] if self.survey is None else self.survey.get_column_indices(table.columns))
        )

    def parse_formula(self, table: Table) -> Formula:
        """Parse the formula against the table's columns."""
        exclude = self.get_metadata_indices(table)
        if self.formula is None:
            return build_additive_formula(table.columns, exclude)
        return parse_formula(self.formula, table.columns, exclude)

    def with_changes(
        self, table: Table, formula: str | None = None, **changes: Any
    ) -> AnalysisModel:
        """Return the model with these changes, keeping each other option that still applies."""
        known = [field.name for field in fields(self)][1:-1]
        if unknown := [name for name in changes if name not in known]:
            raise TypeError(f"{unknown[0]!r} is not an option; the options are {', '.join(known)}.")
        model = self._with_family(changes.get("family", self.family))
        if formula is not None:
            model = model._with_formula(table, formula)
        return replace(model, **changes)

    def _with_family(self, family: str) -> AnalysisModel:
        if family == self.family:
            return self
        base = AnalysisModel(self.formula, family, survey=self.survey, cov_type=self.cov_type)
        applicable = [name for name, kinds in _OPTION_KINDS.items() if base.outcome_kind in kinds]
        return replace(base, **{name: getattr(self, name) for name in applicable})

    def _with_formula(self, table: Table, formula: str) -> AnalysisModel:
        model = replace(self, formula=formula)
        if not self.nonproportional_terms:
            return model
        design = build_analysis_design(model.parse_formula(table), table.columns, table.values)
        remaining = []
        for term in self.nonproportional_terms:
            with suppress(ValueError):
                design.get_term_indices(term)
                remaining.append(term)
        return replace(model, nonproportional=remaining or None)


def read_model_outcome(model: AnalysisModel, y: Any, table: Table) -> Outcome:
    """Encode y as the outcome kind that the model requires."""
    return read_outcome(y, table, model.outcome_kind, model.categories)


def with_model_outcome(model: AnalysisModel, completions: Completions) -> Completions:
    """Return the completions with y and its imputed values encoded for the model."""
    outcome, kind = completions.outcome, model.outcome_kind
    if outcome is not None and kind in ("auto", outcome.kind) and model.categories is None:
        return completions
    completions = completions.convert_outcome(kind, model.categories)
    imputed_values = completions.imputed_outcomes
    if (
        kind == "count"
        and imputed_values is not None
        and ((imputed_values < 0) | (imputed_values % 1 != 0)).any()
    ):
        raise ValueError(
            "The imputed values of y are not counts. Impute with family='poisson' or 'negbin'."
        )
    return completions


def describe_categories(outcome: Outcome) -> str | None:
    """Return a printout line that names the modelled category; None if y is not categorical."""
    if outcome.kind == "survival" and (causes := list_causes(outcome.values[1])) != [1]:
        return f"Outcome: cause-specific hazards; the event codes are {causes}"
    if outcome.levels is None:
        return None
    reference, *others = map(repr, outcome.levels)
    if len(others) == 1:
        return f"Outcome: P({outcome.name} = {others[0]}), reference category {reference}"
    if outcome.kind == "ordinal":
        order = " < ".join([reference, *others])
        return f"Outcome: P({outcome.name} is in a higher category), where {order}"
    return f"Outcome: each category of {outcome.name}, reference category {reference}"


def build_family(model: AnalysisModel, outcome: Outcome, design: Design) -> Family:
    """Return the model's family for this outcome and design."""
    name = DEFAULT_FAMILY[outcome.kind] if model.family == "auto" else model.family
    family = get_family_class(name).for_outcome(
        len(outcome.levels or ()),
        link=model.link,
        nonproportional=_get_nonproportional_indices(model, design),
    )
    if not isinstance(family, SurvivalFamily):
        if model.cause is not None:
            raise ValueError(f"cause applies to a survival outcome, not to family={name!r}.")
        return family
    if model.cause is not None:
        check_cause(model.cause, outcome.values[1])
        return family
    causes = list_causes(outcome.values[1])
    return CauseSpecificHazards(family, causes) if set(causes) - {1} else family


def build_response(model: AnalysisModel, table: Table, outcome_values: Array) -> Response:
    """Combine an outcome's (fields, rows) values with the model's row metadata."""
    y = replace(Response(*outcome_values), exposure=_read_model_exposure(model, table))
    if y.event is not None:
        y = replace(y, values=round_times(y.values))
    if model.entry is not None:
        _check_metadata_support(model, y, "entry", f"entry={model.entry!r}")
        y = replace(y, entry=read_entry_times(table, model.get_entry_indices(table)[0], y.values))
    if strata := model.get_strata_indices(table):
        _check_metadata_support(model, y, "stratum", "strata()")
        y = replace(y, stratum=read_strata(table, strata))
    return y if model.cause is None or y.event is None else select_cause(y, model.cause)


def _check_metadata_support(model: AnalysisModel, y: Response, field: str, label: str) -> None:
    names = [name for name, family in FAMILIES.items() if field in family.row_metadata]
    if y.event is None or model.family not in ("auto", *names):
        raise ValueError(
            f"{label} needs a survival y, of time and event, and a family in {names}; got "
            f"family={model.family!r}."
        )


def _read_model_exposure(model: AnalysisModel, table: Table) -> Array | None:
    if model.exposure is None:
        return None
    if model.outcome_kind != "count":
        raise ValueError(
            f"exposure applies to counts (family='poisson' or 'negbin'), not to {model.family}."
        )
    return read_exposure(table, *model.get_exposure_indices(table))


def read_exposure(table: Table, j: int) -> Array:
    """Return column j after checking that it is numeric, complete and positive."""
    column, values = table.columns[j], read_complete_column(table, j, "exposure")
    if (values <= 0).any():
        raise ValueError(f"The exposure {column.name!r} must be positive; it has {values.min():g}.")
    return values


def build_finite_matrix(design: Design, values: Array) -> Array:
    """Return the (p, rows) design of (rows, columns) values; raise if it is not finite."""
    matrix = design.compute_matrix(values.T)
    if (undefined := ~np.isfinite(matrix).all(axis=1)).any():
        raise ValueError(
            f"The term {design.names[undefined.argmax()]!r} is undefined in some rows, as the log "
            "of a negative number is. If these values were imputed, put the term in the imputer's "
            "formula or set its `bounds`."
        )
    return matrix


def _get_nonproportional_indices(model: AnalysisModel, design: Design) -> list[int]:
    indices = design.get_term_indices(model.nonproportional_terms)
    if design.has_intercept and 0 in indices:
        raise ValueError("nonproportional cannot name the intercept: the cut-points replace it.")
    return indices


class ModelFit(NamedTuple):
    """A maximum-likelihood fit, in which an aliased parameter is fixed at zero."""

    params: Array
    cov: Array
    log_likelihood: float
    df_residual: float
    diverged: Array  # true for each parameter that diverges
    aliased: Array  # true for each parameter whose column is a combination of earlier ones
    mixed: MixedFit | None = None  # a mixed model's fit, without the aliased parameters

    def compute_cov_root(self) -> Array:
        """Return R with ``R @ R.T == cov``, accurately for parameters on any scale."""
        errors = np.sqrt(np.diag(self.cov))
        unit = np.where(errors > 0, errors, 1.0)
        eigenvalues, eigenvectors = np.linalg.eigh(self.cov / np.outer(unit, unit))
        return errors[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))


class BoundModel:
    """An analysis model bound to a table and its outcome, ready to fit any completion of them.

    Centres, scales and knots come from the observed values, so they are the same in every fit.

    Attributes
    ----------
    model, table, outcome
        As given.
    formula : Formula
    design : Design
    random_design : Design or None
    family : Family
    names : tuple of str
        The parameters' names.
    parameter_terms : ndarray
        Each parameter's design column index; -1 for cut-points and nuisance parameters.
    is_nuisance : ndarray
        True for a dispersion or scale parameter.
    y : Response
        The observed response, with NaN for missing values.
    """

    def __init__(self, model: AnalysisModel, table: Table, outcome: Outcome) -> None:
        self.model, self.table, self.outcome = model, table, outcome
        self.formula = model.parse_formula(table)
        self.design = build_analysis_design(self.formula, table.columns, table.values)
        random = self.formula.random
        self.random_design = (
            build_analysis_design(random, table.columns, table.values) if random else None
        )
        self.family = build_family(model, outcome, self.design)
        self.names = tuple(self.family.get_parameter_names(self.design.names, outcome.levels))
        self.parameter_terms = self.family.get_parameter_term_indices(self.design.names)
        nuisance_names = getattr(self.family, "nuisance_names", ())
        self.is_nuisance = (self.parameter_terms < 0) & np.isin(self.names, nuisance_names)
        self.y = self.build_response(outcome.values)
        # Cut-points and a baseline hazard act as a constant, whether or not the formula has one.
        self._has_implicit_intercept = not self.design.has_intercept and (
            0 not in self.family.get_parameter_term_indices(["Intercept"])
        )

    def build_response(self, outcome_values: Array) -> Response:
        """Return a completed outcome as the family reads it."""
        return build_response(self.model, self.table, outcome_values)

    def add_random_design(self, values: Array, y: Response) -> Response:
        """Return y with the clusters and the random design of (rows, columns) values, if any."""
        if self.random_design is None or self.formula.cluster_index is None:
            return y
        codes = read_cluster_codes(values, self.table.columns, self.formula.cluster_index)
        random_design = build_finite_matrix(self.random_design, values)
        return replace(y, cluster=codes, random_design=random_design)

    def build_matrix(self, values: Array) -> Array:
        """Return the (p, rows) design of (rows, columns) values."""
        return build_finite_matrix(self.design, values)

    def fit(self, values: Array, y: Response) -> ModelFit:
        """Fit (rows, columns) values and their response; the used columns must be complete."""
        return self.fit_matrix(self.build_matrix(values), self.add_random_design(values, y))

    def fit_complete_cases(self) -> tuple[ModelFit, int]:
        """Fit the rows that are complete in y and the formula's columns; also count them."""
        values = self.table.values
        used = np.vstack([values.T[sorted(self.formula.variables)], self.y.values])
        rows = np.flatnonzero(~np.isnan(used).any(axis=0))
        if len(rows) <= len(self.names):
            raise ValueError(
                f"Only {len(rows):,} of {len(values):,} rows are complete, which cannot fit "
                f"{len(self.names)} parameters."
            )
        if len(np.unique(self.y.values[rows])) < len(self.outcome.levels or ()):
            raise ValueError("A category of y has no complete row.")
        return self.fit(values[rows], self.y.take(rows)), len(rows)

    def fit_matrix(self, matrix: Array, y: Response) -> ModelFit:
        """Fit a design matrix, omitting aliased columns."""
        kept = np.flatnonzero(~self.find_aliased(matrix, y.stratum))
        if not len(kept) and not self._has_implicit_intercept:
            raise ValueError(f"Every term of {self.formula.text!r} is zero in all rows.")
        family, has_intercept = self._build_reduced_family(kept), self.design.has_intercept
        mixed = None
        if self.random_design is not None:
            mixed = fit_mixed_model(
                family, matrix[kept], *get_random_arrays(y), y, has_intercept=has_intercept
            )
        fit = mixed or family.fit(matrix[kept], y, has_intercept)
        free = np.zeros(len(matrix) + 1, dtype=bool)
        free[kept] = free[-1] = True
        free = free[self.parameter_terms]
        params, cov, diverged = np.zeros(len(free)), np.zeros((len(free),) * 2), np.zeros_like(free)
        params[free], cov[np.ix_(free, free)], diverged[free] = fit.params, fit.cov, fit.diverged
        df = float(mixed.df.min()) if mixed else fit.df_residual
        return ModelFit(params, cov, fit.log_likelihood, df, diverged, ~free, mixed)

    def compute_row_scores(self, fit: ModelFit, matrix: Array, y: Response) -> RowScores:
        """Return the rows' scores in a fit to this matrix; zero for aliased parameters."""
        kept, free = np.flatnonzero(~self.find_aliased(matrix, y.stratum)), ~fit.aliased
        family, scores = self._build_reduced_family(kept), np.zeros((len(free), y.row_count))
        scores[free], curvatures = family.compute_row_scores(fit.params[free], matrix[kept], y)
        return RowScores(scores, curvatures)

    def add_implicit_intercept(self, matrix: Array) -> Array:
        """Prepend the constant that cut-points or a baseline hazard imply, if it is absent."""
        return (
            np.vstack([np.ones(matrix.shape[1]), matrix])
            if self._has_implicit_intercept
            else matrix
        )

    def find_aliased(self, matrix: Array, strata: Array | None = None) -> Array:
        """Return the aliased columns of a matrix whose first columns are the design."""
        matrix = subtract_stratum_references(matrix, strata)
        if self._has_implicit_intercept:
            return find_aliased_columns(self.add_implicit_intercept(matrix), True)[1:]
        return find_aliased_columns(matrix, self.design.has_intercept)

    def _build_reduced_family(self, kept: Array) -> Family:
        if len(kept) == len(self.design.names) or not self.model.nonproportional_terms:
            return self.family
        separate = np.isin(kept, _get_nonproportional_indices(self.model, self.design))
        return get_family_class(self.family.name).for_outcome(
            len(self.outcome.levels or ()),
            link=self.model.link,
            nonproportional=np.flatnonzero(separate).tolist(),
        )
