"""The result of a diagnostic check, and the exception that skips a check."""

from collections.abc import Hashable
from dataclasses import dataclass

MIN_EXTRA_ROWS = 30


@dataclass(frozen=True)
class Finding:
    """One problem that a diagnostic check detected.

    Attributes
    ----------
    check : str
        The name of the check that found it.
    column : hashable
        The column of X that it concerns, or y's name.
    message : str
        The column, the evidence and the remedy.
    """

    check: str
    column: Hashable
    message: str


class NotApplicable(Exception):
    """A check or subcheck cannot run on these imputations; the message gives the reason."""


def check_row_count(n_rows: int, n_terms: int) -> None:
    """Raise NotApplicable if the model has too few rows for residual tests."""
    if n_rows < 2 * n_terms + MIN_EXTRA_ROWS:
        raise NotApplicable(f"{n_rows} rows are too few to test a model of {n_terms} terms")
