"""Multiple imputations of one table, stored as the imputed values only."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.data.cells import read_objects
from compatimpute.data.encoding import encode_cells
from compatimpute.data.frame import ColumnUpdate
from compatimpute.data.long import read_long, write_long
from compatimpute.data.outcome import Outcome, check_counts, read_outcome
from compatimpute.data.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Completions:
    """An incomplete table and outcome, with m sets of imputed values.

    Attributes
    ----------
    table : Table
    outcome : Outcome or None
    imputed_values : ndarray of shape (m, missing values)
        In the order of ``np.nonzero(np.isnan(table.values.T))``, so column by column.
    imputed_outcomes : ndarray of shape (m, fields, missing rows of y), or None
    """

    table: Table
    outcome: Outcome | None
    imputed_values: Array
    imputed_outcomes: Array | None = None

    def __len__(self) -> int:
        return len(self.imputed_values)

    def get_slice(self, key: slice) -> Completions:
        """Return a slice of the imputations."""
        imputed_outcomes = None if self.imputed_outcomes is None else self.imputed_outcomes[key]
        return replace(
            self, imputed_values=self.imputed_values[key], imputed_outcomes=imputed_outcomes
        )

    def get_imputed_column(self, j: int) -> Array:
        """Return column j's imputed values, of shape (m, its missing rows)."""
        return self._imputed_by_column[j]

    def build_matrix(self, i: int) -> Array:
        """Return the i-th completed matrix, of shape (rows, columns)."""
        values = self.table.values.copy(order="F")
        for j, rows in enumerate(self.table.missing_row_indices):
            values[rows, j] = self.get_imputed_column(j)[i]
        return values

    def build_outcome_matrix(self, i: int) -> Array:
        """Return the i-th completed outcome, of shape (fields, rows)."""
        outcome = self._require_outcome()
        values = outcome.values.copy()
        if self.imputed_outcomes is not None:
            values[:, outcome.table.missing_row_indices[0]] = self.imputed_outcomes[i]
        return values

    def build_frame(self, i: int) -> Any:
        """Return the i-th completed X, in the input's container type."""
        return self.table.restore(self._write_imputed(i))

    def build_y(self, i: int) -> Any:
        """Return the i-th completed y, in the input's container type."""
        return self._require_outcome().fill_missing(self.build_outcome_matrix(i))

    def transfer_to(self, table: Table) -> Completions:
        """Return the completions of `table`, given these of its `restrict_to` result."""
        blocks = []
        for j, rows in enumerate(table.missing_row_indices):
            if table.columns[j].is_empty:
                blocks.append(np.zeros((len(self), len(rows))))
            else:
                indices = np.searchsorted(self.table.missing_row_indices[j], rows)
                blocks.append(self.get_imputed_column(j)[:, indices])
        return replace(self, table=table, imputed_values=np.hstack(blocks))

    def convert_outcome(self, kind: str, categories: Sequence[Any] | None = None) -> Completions:
        """Re-encode y and its imputed values as another kind of outcome."""
        old = self._require_outcome()
        y = old.table.restore(old.table.source.fill_missing({}, {}))
        new = read_outcome(y, self.table, kind, categories)
        imputed = self.imputed_outcomes
        if imputed is not None and new.levels != old.levels:
            labels = ColumnUpdate(np.arange(imputed.size), imputed.ravel(), old.levels).to_objects()
            imputed = encode_cells(read_objects(labels, new.name), new.table.columns[0]).reshape(
                imputed.shape
            )
        if imputed is not None and kind == "count":
            check_counts(imputed)
        return replace(self, outcome=new, imputed_outcomes=imputed)

    def to_long(self) -> Any:
        """Stack the incomplete data and every completion, marked by ``.imp`` and ``.id``."""
        draws = range(len(self))
        parts = [(self.table, [self._write_imputed(i) for i in draws])]
        if self.outcome is not None:
            y, order = self.outcome.table, np.argsort(self.outcome.fields)
            imputed = (
                self.build_outcome_matrix(i)[order][:, y.missing_row_indices[0]] for i in draws
            )
            parts.append((y, [y.write_imputed(list(values)) for values in imputed]))
        return write_long(parts)

    @classmethod
    def from_long(
        cls, long: Any, outcome: Hashable | Sequence[Hashable] | None = None
    ) -> Completions:
        """Invert ``to_long``. ``outcome`` names y's column, or its time and event columns."""
        return cls(*read_long(long, outcome))

    @cached_property
    def _imputed_by_column(self) -> list[Array]:
        ends = np.cumsum([len(rows) for rows in self.table.missing_row_indices])
        return np.split(self.imputed_values, ends[:-1], axis=1)

    def _write_imputed(self, i: int) -> Any:
        return self.table.write_imputed([imputed[i] for imputed in self._imputed_by_column])

    def _require_outcome(self) -> Outcome:
        if self.outcome is None:
            raise ValueError(
                "These imputations have no outcome. Pass a y of one output when imputing, or "
                "`outcome=` when reading a long table."
            )
        return self.outcome
