"""The `Imputations` sequence: completed tables, with pooling, diagnostics and storage."""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.analysis import AnalysisModel, ImputationProvenance, Pooled, pool, pool_model
from compatimpute.analysis.column_outcome import split_outcome_column, warn_if_outcome_is_misspelled
from compatimpute.analysis.description import describe_columns
from compatimpute.data import Completions, read_parquet, write_parquet
from compatimpute.data.json_values import decode_value, encode_value
from compatimpute.data.variables import read_row_mask
from compatimpute.design.names import quote_name
from compatimpute.diagnostics import Report, diagnose


class _Outcomes(Sequence[Any]):
    """The completed outcomes, each built when it is accessed."""

    def __init__(self, completions: Completions) -> None:
        self._completions = completions

    def __len__(self) -> int:
        return len(self._completions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Outcomes(self._completions.get_slice(index))
        return self._completions.build_y(_check_index(index, len(self)))

    def __repr__(self) -> str:
        return f"<{len(self)} completed outcomes>"


def _check_index(index: int, length: int) -> int:
    if not -length <= operator.index(index) < length:
        raise IndexError(f"index={index} is out of range for {length} imputations.")
    return index


class Imputations(Sequence[Any]):
    """A sequence of completed X, of which only the imputed values are stored.

    It comes from an imputer's ``fit_impute`` or ``impute``, `from_parquet` or `from_long`. A
    slice of it is an `Imputations` too.

    Attributes
    ----------
    outcomes : sequence
        y for each imputation, with its missing values imputed.
    """

    def __init__(
        self,
        completions: Completions,
        model: AnalysisModel | None = None,
        origin: ImputationProvenance | None = None,
        indicators: Mapping[str, Array] | None = None,
    ) -> None:
        self.completions, self.model, self.origin = completions, model, origin
        self.indicators = indicators
        self.outcomes = _Outcomes(completions)

    def __len__(self) -> int:
        return len(self.completions)

    def __getitem__(self, index: Any) -> Any:
        completions = self.completions
        if isinstance(index, slice):
            return Imputations(
                completions.get_slice(index), self.model, self.origin, self.indicators
            )
        index = _check_index(index, len(self))
        if not self.indicators:
            return completions.build_frame(index)
        return completions.table.fill_missing(completions.build_matrix(index), self.indicators)

    def __repr__(self) -> str:
        row_count, column_count = self.completions.table.values.shape
        missing_count = self.completions.imputed_values.shape[1]
        return (
            f"<{len(self)} imputations of {missing_count:,} missing values in a "
            f"{row_count:,} x {column_count} table>"
        )

    def pool(
        self,
        formula: str | Callable[[Any, Any], Any] | None = None,
        *,
        rows: Any = None,
        **model: Any,
    ) -> Pooled:
        """Fit an analysis to each completed table, and combine the fits by Rubin's rules.

        Parameters
        ----------
        formula : str or callable, default=None
            A formula, or a function from a completed X and y to a fit that has ``params`` and
            ``cov_params()``. None is the imputer's own formula. ``"other ~ x + z"`` makes the
            column ``other`` of X the outcome; of the imputer's options it keeps only ``survey``.
        rows : array-like of bool or callable, default=None
            A subgroup: a mask, or a function from a completed X to one. Under a survey design it
            is a domain, so the other rows still count in the variance.
        **model
            ``family``, ``categories``, ``link``, ``nonproportional``, ``exposure`` or ``entry``, as
            the imputers take them. Omitted ones are the imputer's, unless the family differs.
            Under competing risks, ``cause`` selects one event code; by default all are reported.
            ``survey`` is a `SurveyDesign`, or None for an unweighted analysis. ``cov_type`` is
            ``"HC0"`` to ``"HC3"`` for sandwich standard errors.

        Returns
        -------
        Pooled
        """
        if not callable(formula):
            j = None
            if sides := split_outcome_column(formula, self.completions.table.columns):
                j, right_side = sides
                base = AnalysisModel(right_side, survey=self.model.survey if self.model else None)
                analysis = base.with_changes(self.completions.table, **model)
            else:
                analysis = self.analysis_model(formula, **model)
                if isinstance(formula, str):
                    warn_if_outcome_is_misspelled(formula, self.completions)
            row_masks = None if rows is None else self._build_row_masks(rows)
            return pool_model(
                self.completions, analysis, self.model, row_masks=row_masks, outcome_column=j
            )
        if options := [*model, *["rows"] * (rows is not None)]:
            raise ValueError(
                f"{', '.join(options)} cannot be used with a function that makes the fit."
            )
        outcomes = self.outcomes if self.completions.outcome is not None else [None] * len(self)
        return pool([formula(X, y) for X, y in zip(self, outcomes, strict=True)])

    def _build_row_masks(self, rows: Any) -> Array:
        masks = map(rows, self) if callable(rows) else [rows]
        return np.array([read_row_mask(mask, self.completions.table) for mask in masks])

    def describe_columns(self, by: Hashable | None = None, *, survey: Any = "auto") -> pd.DataFrame:
        """Return the descriptive statistics of X's columns and y, averaged over the imputations.

        Parameters
        ----------
        by : str, default=None
            A column of X, or y, whose groups are described separately.
        survey : SurveyDesign, None or "auto", default="auto"
            The design whose weights apply to ``mean``, ``sd`` and ``proportion``; by default the
            imputer's. Its own columns are omitted.

        Returns
        -------
        DataFrame
            A row for each numeric column and each level of a categorical one, with ``count``,
            ``mean``, ``sd``, ``proportion`` and ``missing_count``. With `by`, each group has those
            five columns.
        """
        if isinstance(survey, str) and survey == "auto":
            survey = self.model and self.model.survey
        return describe_columns(self.completions, by, survey)

    def diagnose(self, formula: str | None = None, **model: Any) -> Report:
        """Check convergence, the imputed values and the models' fit, and suggest remedies.

        Parameters
        ----------
        formula : str, default=None
            The analysis to check against. None is the imputer's own formula or, for a baseline or
            a long table, main effects.
        **model
            As for `pool`.

        Returns
        -------
        Report
            It prints as text, and contains the ``findings`` and their supporting tables.
        """
        if self.completions.outcome is None and formula is None and not model:
            return diagnose(self.completions, None, self.origin, None)
        own = self.model or AnalysisModel(None)
        cluster = self.origin.fitted.cluster_column if self.origin else None
        if own.formula is None and cluster is not None:
            name = quote_name(str(self.completions.table.columns[cluster].name))
            own = AnalysisModel(f". + (1 | {name})")
        analysis = own.with_changes(self.completions.table, formula, **model)
        return diagnose(self.completions, analysis, self.origin, self.model)

    def analysis_model(self, formula: str | None = None, **changes: Any) -> AnalysisModel:
        """Return the model that `pool` fits for these arguments.

        Parameters
        ----------
        formula, **changes
            As for `pool`.

        Returns
        -------
        AnalysisModel
            Its ``formula`` and ``family``, and the family's options.
        """
        if self.model is None and formula is None:
            raise ValueError(
                "These imputations have no analysis model of their own. Pass a formula, as in "
                "pool('x * z', family='gaussian')."
            )
        base = self.model or AnalysisModel(None)
        model = base.with_changes(self.completions.table, formula, **changes)
        if model.family == "auto" and self.completions.outcome is not None:
            self.completions.outcome.check_inferred_kind()
        return model

    def to_long(self) -> Any:
        """Return one plain table to save, or to pool in R with ``mice::as.mids``.

        Returns
        -------
        DataFrame
            ``.imp`` (0 for the incomplete data, then 1, 2, ...), ``.id``, X's columns and y's.
        """
        return self.completions.to_long()

    @classmethod
    def from_long(cls, table: Any, outcome: Hashable | Sequence[Hashable] | None = None) -> Self:
        """Read back a table from `to_long`.

        Parameters
        ----------
        table : DataFrame
        outcome : str or pair of str, default=None
            The name of y's column, or of its time and event columns.

        Returns
        -------
        Imputations
        """
        return cls(Completions.from_long(table, outcome))

    def to_parquet(self, path: Any) -> None:
        """Save the long table with its dtypes, level order and analysis model. It needs pyarrow.

        Parameters
        ----------
        path : str, path-like or binary file
        """
        if not len(self):
            raise ValueError("There are 0 imputations; to_parquet needs at least 1.")
        model = self.model
        missing_masks = np.isnan(self.completions.table.values.T)
        metadata = {
            "model": model
            and {f.name: encode_value(getattr(model, f.name)) for f in fields(model)},
            "indicators": {
                name: int((missing_masks == mask).all(axis=1).argmax())
                for name, mask in (self.indicators or {}).items()
            },
        }
        write_parquet(self.completions, path, metadata)

    @classmethod
    def from_parquet(cls, path: Any) -> Self:
        """Read a file written by `to_parquet`. Pooling it gives exactly the same result.

        Parameters
        ----------
        path : str, path-like or binary file

        Returns
        -------
        Imputations
        """
        completions, metadata = read_parquet(path)
        table, model = completions.table, None
        if options := metadata["model"]:
            model = AnalysisModel(**{name: decode_value(x) for name, x in options.items()})
        indicators = {
            name: np.isnan(table.values[:, j]) for name, j in metadata["indicators"].items()
        }
        return cls(completions, model, None, indicators)
