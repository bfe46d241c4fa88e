"""Build the sampler's setup from an analysis model and a table."""

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from compatimpute._common import INTERNAL_PATHS
from compatimpute.analysis import AnalysisModel, build_family, build_response, read_model_outcome
from compatimpute.data import Outcome, Response, Table
from compatimpute.design import (
    Design,
    Formula,
    build_additive_formula,
    build_imputation_design,
    find_discrete_column_indices,
    screen_interactions,
)
from compatimpute.diagnostics import find_order_conflict
from compatimpute.imputers.auxiliaries import Auxiliaries, select_auxiliaries
from compatimpute.imputers.clusters import create_grouping
from compatimpute.imputers.constraints import apply_constraints
from compatimpute.imputers.disjoint_columns import check_formula_columns_overlap
from compatimpute.imputers.options import check_choice
from compatimpute.imputers.setups import CompatibleSetup
from compatimpute.imputers.survey_terms import SurveyTerms
from compatimpute.selection import ColumnOptions, DeclaredRules, OutcomeModel, find_derived_columns
from compatimpute.selection.kinds import MAX_ENUMERATED_LEVELS


def create_compatible_setup(
    model: AnalysisModel,
    table: Table,
    y: Any,
    column_options: list[ColumnOptions],
    declared: DeclaredRules,
    *,
    screen_products: bool,
    robust: bool,
) -> tuple[CompatibleSetup, Outcome]:
    """Bind the user's model to a table; `screen_products` applies if its formula is None."""
    check_choice("robust", robust, (True, False))
    outcome = read_model_outcome(model, y, table)
    response = build_response(model, table, outcome.values)
    exclude = model.get_metadata_indices(table)
    if model.formula is None and screen_products:
        formula = _select_default_formula(model, table, outcome, response, exclude)
        named_columns = formula.variables if len(formula.variables) == 1 else frozenset()
    else:
        formula = model.parse_formula(table)
        named_columns = formula.variables
    survey = SurveyTerms.from_table(model.survey, table, outcome, formula) if model.survey else None
    cluster = survey.grouping if survey else formula.cluster_index
    constraints, deduced, column_options = apply_constraints(
        table, column_options, declared, exclude, formula.variables, cluster
    )
    if survey:
        _check_survey_columns(survey, constraints.domains, table)
    if model.formula is not None:
        check_formula_columns_overlap(deduced, formula.variables, outcome.values[0])
    others = set(range(len(table.columns))).difference(
        formula.variables, exclude, constraints.independent_columns
    )
    formula = replace(formula, derived=find_derived_columns(table.values.T, table.columns, others))
    table = survey.encode_table(deduced) if survey else deduced
    candidates = others.difference(formula.derived, formula.strata, constraints.domains)
    auxiliaries = Auxiliaries(tuple(sorted(candidates)))
    # A test that takes rows as independent does not apply to clustered or weighted ones.
    if robust and formula.cluster_index is None and model.survey is None:
        auxiliaries = select_auxiliaries(model, formula, table, outcome, response, candidates)
    extended = survey.extend_formula(formula) if survey else formula
    definitions = {j: definition.expression for j, definition in constraints.definitions.items()}
    values = auxiliaries.limit_outliers(table.values.T).T
    unused = auxiliaries.downstream.union(exclude)
    design = build_imputation_design(extended, table.columns, values, unused, definitions)
    family = build_family(model, outcome, design)
    if conflict := find_order_conflict(design, table, outcome):
        warnings.warn(conflict, UserWarning, skip_file_prefixes=INTERNAL_PATHS)
    observed = response.values[~response.missing_mask]
    setup = CompatibleSetup(
        table.columns,
        _apply_formula(column_options, formula, extended, design, table),
        (outcome.kind, outcome.levels),
        replace(
            model,
            formula=formula.text,
            family=family.name,
            unused_auxiliaries=tuple(sorted(auxiliaries.downstream)),
        ),
        formula,
        constraints,
        OutcomeModel(design, family, robust),
        auxiliaries=auxiliaries,
        is_y_integer=bool((observed == np.rint(observed)).all()),
        named_columns=named_columns,
        grouping=survey.create_grouping(table, family)
        if survey
        else create_grouping(table, formula.cluster_index, formula.random, definitions),
        survey_terms=survey,
    )
    return setup, outcome


def _check_survey_columns(survey: SurveyTerms, constrained: Collection[int], table: Table) -> None:
    if used := set(constrained) & {survey.weight, survey.grouping, *survey.unused}:
        raise ValueError(
            f"Column {table.columns[min(used)].name!r} is part of survey, so it cannot be in "
            "derived, missing_bounds, skip_patterns or a column's bounds. Add a copy of it to X."
        )


def _apply_formula(
    options: list[ColumnOptions], formula: Formula, extended: Formula, design: Design, table: Table
) -> list[ColumnOptions]:
    """Return the options with each column's role in `formula`, which a survey has `extended`."""
    factors = find_discrete_column_indices(extended).union(
        j for j in formula.strata if len(np.unique(table.values[:, j])) <= MAX_ENUMERATED_LEVELS
    )
    named = formula.variables
    return [
        replace(o, domain=design.get_domain(j), as_factor=j in factors, is_in_formula=j in named)
        for j, o in enumerate(options)
    ]


def _select_default_formula(
    model: AnalysisModel, table: Table, outcome: Outcome, y: Response, exclude: list[int]
) -> Formula:
    constant = build_imputation_design(build_additive_formula(()), (), table.values[:, :0])
    family = build_family(model, outcome, constant)
    targets = family.create_summariser(y)(y)
    return screen_interactions(table.columns, table.values, targets, family.n_predictors, exclude)
