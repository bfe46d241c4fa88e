"""Extend a specification where a completed table shows lack of fit.

Missingness that depends on the outcome biases the observed values, so completed ones are tested.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.selection.collinearity import add_collinear_pairs
from compatimpute.selection.outcome_errors import select_outcome_errors
from compatimpute.selection.spec import ImputationSpec
from compatimpute.selection.terms import CandidateTerms, add_requested_squares, select_extensions


class SelectionData(NamedTuple):
    """One chain's completed data."""

    table: Array  # (columns, rows)
    missing_mask: Array  # (columns, rows)
    moments: Array  # the regressors' cross-products
    outcome_fit: tuple[Array, Response] | None  # eta and y, in the rows where y is observed


def select_models(
    data: SelectionData, spec: ImputationSpec, columns: Iterable[int]
) -> ImputationSpec:
    """Return `spec` with collinear pairs, extended models for `columns`, or outcome errors."""
    if spec.clusters:  # their sweep has neither pair kernels nor mixture errors for y
        # A complete column's random intercepts are not drawn yet, and would mimic lack of fit.
        incomplete = [j for j in columns if data.missing_mask[j].any()]
        return extend_predictor_models(data, spec, incomplete)
    selected = add_collinear_pairs(spec, data.moments, data.missing_mask)
    selected = extend_predictor_models(data, selected, columns)
    if not spec.outcome or not data.outcome_fit:
        return selected
    return replace(selected, outcome=select_outcome_errors(spec.outcome, *data.outcome_fit))


def extend_predictor_models(
    data: SelectionData, spec: ImputationSpec, columns: Iterable[int]
) -> ImputationSpec:
    """Return `spec` with the extensions that a completed table requires for `columns`."""
    columns = [j for j in columns if _is_extensible(spec, j)]
    if not columns:
        return spec
    table = data.table
    candidates, extensions = CandidateTerms(spec, table, data.missing_mask), list(spec.extensions)
    for j in columns:
        extensions[j] = add_requested_squares(spec, j, candidates)
    regressors = spec.regressors.add_features(
        term for j in columns for term in extensions[j].nonlinear_terms
    )
    spec = replace(spec, extensions=tuple(extensions), regressors=regressors)
    matrix = regressors.build_matrix(table, table.shape[1:])
    for j in columns:
        target = matrix[spec.own_indices[j][0]]
        if spec.columns[j].kind == "ordinal":
            target = spec.columns[j].standardizer.to_latent(table[j])
        base = matrix[spec.get_regressor_indices(j)]
        # Until the chains converge, a collinear pair's imputed rows dominate its small residuals.
        paired = [k for pair in spec.collinear_pairs if j in pair for k in pair]
        row_mask = ~data.missing_mask[paired].any(axis=0)
        selected = select_extensions(extensions[j], j, target, base, candidates, row_mask)
        # A derived column is deterministic: only its mean is fitted.
        if j in spec.passive_columns - spec.downstream_columns:
            selected = replace(selected, scale_terms=(), is_mixture=extensions[j].is_mixture)
        extensions[j] = selected
        regressors = regressors.add_features(selected.nonlinear_terms + selected.scale_terms)
    return replace(spec, extensions=tuple(extensions), regressors=regressors)


def _is_extensible(spec: ImputationSpec, j: int) -> bool:
    column = spec.columns[j]
    if spec.has_closed_form(j) or not (column.missing_fraction or column.kind == "flexible"):
        return False
    is_univariate = not column.is_constant and column.kind != "nominal"
    return is_univariate and column.is_adaptive
