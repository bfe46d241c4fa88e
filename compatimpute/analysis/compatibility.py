"""Detect terms and options of an analysis model that the imputation model did not include."""

from dataclasses import replace

import numpy as np

from compatimpute._typing import Array
from compatimpute.analysis.identification import find_aliased_columns
from compatimpute.analysis.model import AnalysisModel, BoundModel, with_model_outcome
from compatimpute.analysis.random_effects import find_unspanned_random_terms
from compatimpute.data import Completions, Outcome, Table
from compatimpute.design import build_imputation_design, parse_formula
from compatimpute.design.names import quote_name
from compatimpute.families import DEFAULT_FAMILY
from compatimpute.selection import find_derived_columns

# Pairs of (family, special case of it).
_NESTED_FAMILIES = {("negbin", "poisson"), ("cox", "weibull")}
_SYMMETRIC_LINKS = ("logit", "probit")


def find_incompatibilities(
    completions: Completions, imputation: AnalysisModel, analysis: AnalysisModel
) -> list[str]:
    """Describe each term and option of `analysis` that `imputation` does not span.

    The list is empty if `analysis` is a special case of `imputation`, or uses no imputed value.
    """
    table = completions.table
    imputed, analysed = (with_model_outcome(m, completions).outcome for m in (imputation, analysis))
    assert imputed is not None and analysed is not None  # checked by with_model_outcome
    formula, requested = imputation.parse_formula(table), analysis.parse_formula(table)
    missing_rows = [
        analysed.table.missing_row_indices[0],
        *(table.missing_row_indices[j] for j in requested.variables),
    ]
    if not any(map(len, missing_rows)):
        return []

    # Neither row metadata nor a derived column enters the imputation model as an auxiliary.
    excluded = set(imputation.get_metadata_indices(table))
    auxiliary = set(range(len(table.columns))) - formula.variables - excluded
    if auxiliary & requested.variables:
        excluded |= find_derived_columns(table.values.T, table.columns, auxiliary)
    formula = replace(formula, derived=frozenset(excluded.union(imputation.unused_auxiliaries)))
    # A baseline hazard for each stratum spans every term of the strata's columns.
    unabsorbed = tuple(t for t in requested.terms if not t.variables <= set(formula.strata))
    differences = formula.find_unspanned_terms(replace(requested, terms=unabsorbed))
    new_strata = sorted(set(requested.strata) - set(formula.strata))
    differences += [f"strata({quote_name(str(table.columns[j].name))})" for j in new_strata]
    differences += find_unspanned_random_terms(formula, requested)

    def add_difference(option: str, value: object, used: object) -> None:
        differences.append(f"{option}={value!r} (it used {used!r})")

    families = _get_family_name(imputation, imputed), _get_family_name(analysis, analysed)
    # All categorical families are the same model for two categories.
    is_binary = len(imputed.levels or ()) == len(analysed.levels or ()) == 2
    if not (families[0] == families[1] or families in _NESTED_FAMILIES or is_binary):
        add_difference("family", families[1], families[0])
    elif analysis.link != imputation.link:
        add_difference("link", analysis.link, imputation.link)
    elif analysed.levels and imputed.levels and "multinomial" not in families:
        is_reversed = analysed.levels == imputed.levels[::-1] and analysis.link in _SYMMETRIC_LINKS
        if not (analysed.levels == imputed.levels or is_reversed):
            add_difference("categories", list(analysed.levels), list(imputed.levels))

    if analysis.get_entry_indices(table) != imputation.get_entry_indices(table):
        add_difference("entry", analysis.entry, imputation.entry)

    # An offset is the term log(exposure) with a fixed coefficient.
    offsets = set(imputation.get_exposure_indices(table)) ^ set(
        analysis.get_exposure_indices(table)
    )
    log_terms = (f"log({quote_name(str(table.columns[j].name))})" for j in offsets)
    if any(formula.find_unspanned_terms(parse_formula(term, table.columns)) for term in log_terms):
        add_difference("exposure", analysis.exposure, imputation.exposure)

    if analysis.survey is not None:
        roles = imputation.survey.get_roles() if imputation.survey else {}
        if not analysis.survey.get_roles().items() <= roles.items():
            add_difference("survey", analysis.survey, imputation.survey)

    nonproportional = [get_nonproportional_names(m, table) for m in (imputation, analysis)]
    if not (nonproportional[1] <= nonproportional[0] or is_binary):
        add_difference("nonproportional", analysis.nonproportional, imputation.nonproportional)
    return differences


def find_unspanned_subgroup_terms(
    completions: Completions, imputation: AnalysisModel, bound: BoundModel, row_masks: Array
) -> list[str]:
    """Describe the subgroup's own coefficients that the imputation model does not span.

    Fitting the rows of a mask alone interacts their indicator with every term.
    """
    table, values = completions.table, completions.build_matrix(0)
    used = table.values[:, sorted(bound.formula.variables)]
    row_mask, is_imputed = row_masks[0], np.isnan(used).any(axis=1) | bound.y.missing_mask
    if (row_masks == row_mask).all() and not (row_mask & is_imputed).any():
        return []
    formula = imputation.parse_formula(table)
    exclude = [*imputation.get_metadata_indices(table), *imputation.unused_auxiliaries]
    design = build_imputation_design(formula, table.columns, table.values, exclude)
    spanning, terms = design.compute_matrix(values.T), bound.build_matrix(values)
    # With the terms themselves included, only their products with the indicator are reported.
    is_spanned = find_aliased_columns(np.vstack([spanning, terms, terms * row_mask]), True)
    names = np.array(bound.design.names)[~is_spanned[len(spanning) + len(terms) :]]
    return [f"separate coefficients in `rows` for {', '.join(names)}"] if len(names) else []


def get_nonproportional_names(model: AnalysisModel, table: Table) -> set[tuple[str, ...]]:
    """Return the sorted factors of each design column that has a coefficient per cut-point."""
    if not model.nonproportional_terms:
        return set()
    design = build_imputation_design(model.parse_formula(table), table.columns, table.values, [])
    indices = design.get_term_indices(model.nonproportional_terms)
    return {tuple(sorted(design.names[j].split(":"))) for j in indices}


def _get_family_name(model: AnalysisModel, outcome: Outcome) -> str:
    return DEFAULT_FAMILY[outcome.kind] if model.family == "auto" else model.family
