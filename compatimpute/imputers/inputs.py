"""Convert the X and y of an imputer's methods to the table and outcome that its models read."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compatimpute.analysis import AnalysisModel, BoundModel, read_model_outcome
from compatimpute.data import (
    Column,
    OutputComponents,
    PassthroughColumnError,
    Table,
    explain_empty,
    format_values,
    mask_markers,
    read_table,
)


@dataclass(frozen=True)
class InputEncoder:
    """The columns of the training table, and the components of a multi-output y."""

    columns: tuple[Column, ...]
    components: OutputComponents | None
    cluster_column: int | None = None  # its unknown labels are new clusters

    def encode(self, table: Table, y: Any) -> tuple[Table, Any]:
        """Return the table and the y that the models read; `table` itself if it needs no change.

        Of a multi-output y, the first component is the outcome, and the others are auxiliary
        columns after those of X.
        """
        columns = list(self.columns)
        if (j := self.cluster_column) is not None:
            columns[j] = table.columns[j]
        table = table.restrict_to(columns)
        if self.components is None:
            return table, y
        scores = self.components.transform(y, table)
        auxiliary = (Column(f"y_component_{k + 1}") for k in range(1, len(scores)))
        values = np.asfortranarray(np.hstack([table.values, scores[1:].T]))
        table = replace(table, values=values, columns=(*table.columns, *auxiliary))
        return table, None if y is None else scores[0]


def bind_training_table[T](
    X: Any, missing_values: Any, keep_empty: bool, bind: Callable[[Table], T]
) -> tuple[Table, T]:
    """Return X's table and `bind(table)`. A passthrough column that `bind` names is modelled."""
    modelled: list[Hashable] = []
    while True:
        table = read_table(X, missing_values, keep_empty, modelled)
        try:
            return table, bind(table)
        except ValueError as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, PassthroughColumnError):
                cause = cause.__context__
            if not isinstance(cause, PassthroughColumnError) or cause.name in modelled:
                raise
            modelled.append(cause.name)


def bind_analysis_model(model: AnalysisModel, X: Any, y: Any) -> BoundModel:
    """Bind a model to X and y, with any identifier that it names, such as a grouping column."""

    def bind(table: Table) -> BoundModel:
        return BoundModel(model, table, read_model_outcome(model, y, table))

    return bind_training_table(X, np.nan, False, bind)[1]


def describe_unmodelled_columns(table: Table, missing_values: Any) -> list[str]:
    """Return a warning for the empty columns, and one for incomplete passthrough text."""
    messages = []
    if empty := [column.name for column in table.columns if column.is_empty]:
        causes = "".join(set(map(explain_empty, empty)))
        messages.append(
            f"The column(s) {format_values(empty, len(empty))} have no observed value.{causes} "
            "They inform no other column, and are imputed with a constant: 0, the first declared "
            "category, or 'missing_value' for text."
        )
    if incomplete := [
        column.name
        for j, column in enumerate(table.columns)
        if column.is_passthrough and _has_missing_cells(table, j, missing_values)
    ]:
        messages.append(
            f"The column(s) {format_values(incomplete, len(incomplete))} keep their missing "
            "values: they contain identifiers, free text, or dates whose format is ambiguous or "
            "not uniform. To impute them, use a `category` dtype or `pandas.to_datetime`."
        )
    return messages


def _has_missing_cells(table: Table, j: int, missing_values: Any) -> bool:
    return bool(np.isnan(mask_markers(table.source.read_cells(j), missing_values).values).any())
