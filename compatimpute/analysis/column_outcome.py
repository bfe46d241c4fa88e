"""Make a column of X the outcome of an analysis, and y one of its predictors."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from compatimpute.analysis.identification import emit_warnings
from compatimpute.analysis.model import AnalysisModel
from compatimpute.data import Column, Completions, read_outcome
from compatimpute.data.variables import list_variables
from compatimpute.design.names import Namespace


def split_outcome_column(formula: object, columns: Sequence[Column]) -> tuple[int, str] | None:
    """Return the index of the column left of ``~`` and the right-hand side; None if it is y."""
    if not isinstance(formula, str):
        return None
    names = Namespace(columns)
    left, right = _split_sides(formula, names)
    return (names.get_index(left), names.restore_names(right)) if left and left in names else None


def warn_if_outcome_is_misspelled(formula: str, completions: Completions) -> None:
    """Warn if the left-hand side, which is taken to mean y, resembles a column of X."""
    names = Namespace(completions.table.columns)
    left = names.restore_names(_split_sides(formula, names)[0]).strip("`")
    variables = list_variables(completions)
    if left in ("", "y", *(str(v.column.name) for v in variables if v.is_outcome)):
        return
    candidates = {str(c.name).casefold(): c.name for c in completions.table.columns}
    for match in get_close_matches(left.casefold(), candidates, n=1, cutoff=0.75):
        message = (
            f"The formula's outcome {left!r} is not a column of X, so y is the outcome. The "
            f"closest column is {candidates[match]!r}."
        )
        emit_warnings([message], stacklevel=3)


def _split_sides(formula: str, names: Namespace) -> tuple[str, str]:
    left, tilde, right = map(str.strip, names.escape_names(formula).partition("~"))
    return (left, right) if tilde else ("", left)


def move_column_to_outcome(completions: Completions, j: int, model: AnalysisModel) -> Completions:
    """Return completions whose y is column j, encoded as `model` requires.

    The former y takes column j's index in X, so the other columns keep theirs. If there is no y
    with a single field and a unique name, column j stays in X.
    """
    variables, table = list_variables(completions), completions.table
    target, predictors = variables[j], variables[: len(table.columns)]
    column, names = target.column, [column.name for column in table.columns]
    if len(variables) == len(names) + 1 and variables[-1].column.name not in names:
        predictors[j] = variables[-1]
    swapped = replace(
        table,
        values=np.array([variable.values for variable in predictors]).T,
        columns=tuple(variable.column for variable in predictors),
    )
    used = model.parse_formula(table).variables if predictors[j] is target else ()
    if j in used:
        raise ValueError(f"The outcome {column.name!r} is also on the right of the formula.")
    y = pd.Series(target.values, index=table.source.index, name=column.name)
    if column.levels is not None:
        codes = np.nan_to_num(target.values, nan=-1).astype(np.intp)
        labels = pd.Categorical.from_codes(codes, pd.Index(column.levels), column.ordered)
        y = pd.Series(labels, index=y.index, name=column.name)
    # The readers refuse a y that is also a column of X.
    without_columns = replace(table, values=table.values[:, :0], columns=())
    outcome = read_outcome(y, without_columns, "numeric" if column.levels is None else "auto")
    imputed_values = np.hstack([variable.draws for variable in predictors])
    moved = Completions(without_columns, outcome, imputed_values, target.draws[:, None])
    return replace(moved.convert_outcome(model.outcome_kind, model.categories), table=swapped)
