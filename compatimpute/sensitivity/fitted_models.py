"""Validated access to the fitted models of an `Imputations`, for shifts and plots."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.analysis import ImputationProvenance
from compatimpute.data.variables import Variable, get_variable_index, list_variables
from compatimpute.imputers import Imputations
from compatimpute.mcmc import CellLikelihood, condition_on_values
from compatimpute.predictors import DiscreteDistribution, Distribution


def check_imputations(imputations: Any) -> None:
    """Raise unless `imputations` is an `Imputations`."""
    if not isinstance(imputations, Imputations):
        raise TypeError(
            "Pass the Imputations that an imputer's fit_impute(X, y) returns; got "
            f"{type(imputations).__name__}."
        )


def find_imputed_variable(imputations: Imputations, column: Hashable) -> tuple[int, Variable]:
    """Return the index and values of a column of X or of y, which must have missing values."""
    check_imputations(imputations)
    j = get_variable_index(imputations.completions, column)
    variables = list_variables(imputations.completions)
    if not len(variables[j].missing_rows):
        names = [variable.column.name for variable in variables if len(variable.missing_rows)]
        raise ValueError(f"column={column!r} has no missing values; pass one of {names}.")
    return j, variables[j]


def find_imputed_column(imputations: Imputations, column: Hashable, purpose: str) -> int:
    """Return the index of a column of X that has missing values."""
    j, variable = find_imputed_variable(imputations, column)
    if variable.is_outcome:
        raise ValueError(
            f"{purpose} is for a column of X, but {column!r} is y, which is drawn from the "
            "outcome model. Use plots.observed_imputed for it."
        )
    return j


def require_origin(imputations: Imputations, purpose: str) -> ImputationProvenance:
    """Return the fitted models, or raise an error that names `purpose`."""
    check_imputations(imputations)
    if imputations.origin is None:
        raise ValueError(
            f"{purpose} needs the fitted models, which a long table does not store. Use the "
            "imputations that the imputer returned."
        )
    return imputations.origin


def require_row_level(imputations: Imputations, j: int, purpose: str) -> None:
    """Raise if column j is constant within clusters, so that one row has no conditional."""
    if imputations.origin and imputations.origin.fitted.is_cluster_level(j):
        raise ValueError(
            f"{purpose} does not support {imputations.completions.table.columns[j].name!r}, "
            "which is constant within clusters and is drawn once for all their rows."
        )


def get_cell_models(
    imputations: Imputations, j: int, rows: Array, i: int, purpose: str
) -> tuple[Distribution, CellLikelihood | None]:
    """Return column j's predictor model and likelihood at `rows` of imputation i."""
    origin, completions = require_origin(imputations, purpose), imputations.completions
    if completions.outcome is None:
        raise ValueError(f"{purpose} needs the outcome. Pass y when imputing.")
    completed = replace(completions.table, values=completions.build_matrix(i))
    data = origin.build_input(completed, completions.build_outcome_matrix(i)).take(rows)
    prior = origin.fitted.get_predictor_distribution(j, data.table)
    return prior, None if data.y is None else origin.fitted.get_outcome_likelihood(
        j, data.table, data.y
    )


def get_conditional(
    imputations: Imputations, j: int, rows: Array, i: int, purpose: str
) -> Distribution:
    """Return variable j's conditional at `rows` of imputation i, if it is discrete."""
    origin, completions = require_origin(imputations, purpose), imputations.completions
    outcome, variable = origin.fitted.outcome, list_variables(completions)[j]
    if outcome is None or not variable.is_outcome:
        prior, likelihood = get_cell_models(imputations, j, rows, i, purpose)
        if likelihood is None or not isinstance(prior, DiscreteDistribution):
            return prior
        return condition_on_values(prior, likelihood)
    if (levels := variable.column.levels) is None:
        raise ValueError(
            f"how='log_odds' is for a binary or ordered y, but {variable.column.name!r} is "
            "numeric. Use how='add' or how='multiply'."
        )
    completed = replace(completions.table, values=completions.build_matrix(i))
    table = origin.build_input(completed, None).take(rows).table
    log_weights = origin.fitted.compute_outcome_log_probabilities(table, len(levels))
    return DiscreteDistribution(np.arange(float(len(levels))), log_weights, is_factor=True)
