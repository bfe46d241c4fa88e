"""Column metadata, and lookup of a column by name."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from numbers import Integral

from compatimpute.data.times import TimeFormat


@dataclass(frozen=True)
class Column:
    """A column's name and, if it is categorical, its levels.

    A categorical column is encoded as indices into ``levels``, which lists only the observed
    labels: in the declared order if there is one, else sorted. A numeric column has no levels.
    A boolean column always has both ``False`` and ``True``.

    A column with a ``time`` format is encoded in days. A passthrough column is encoded as
    ``constant``, and so informs no other: a date as its training median, which also imputes it in
    new rows, and text as 0, even where it is missing. A column that ``is_empty`` in the training
    rows is imputed with 0.
    """

    name: Hashable
    levels: tuple[Hashable, ...] | None = None
    ordered: bool = False
    time: TimeFormat | None = None
    constant: float | None = None
    is_empty: bool = False

    @property
    def is_passthrough(self) -> bool:
        return self.constant is not None


class PassthroughColumnError(ValueError):
    """A parameter names a column whose values were not encoded."""

    def __init__(self, name: Hashable) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return (
            f"Column {self.name!r} contains dates, identifiers or free text, and was passed "
            "through without being modelled. Name it in the imputer's formula, or convert it to "
            "numbers or to a `category` dtype."
        )


def require_modelled(columns: Sequence[Column], index: int) -> int:
    """Return `index`, unless that column is a passthrough column."""
    if columns[index].is_passthrough:
        raise PassthroughColumnError(columns[index].name)
    return index


def get_column_index(columns: Sequence[Column], name: Hashable) -> int:
    """Return the index of a column, given its name or, failing that, its index."""
    names = [column.name for column in columns]
    if name in names:
        return require_modelled(columns, names.index(name))
    if isinstance(name, Integral) and all(isinstance(known, str) for known in names):
        if 0 <= int(name) < len(names):
            return require_modelled(columns, int(name))
        raise ValueError(f"X has no column at index {name}: it has {len(names)} columns.")
    casefolded = {str(known).casefold(): known for known in names}
    (closest,) = get_close_matches(str(name).casefold(), casefolded, n=1, cutoff=0)
    raise ValueError(f"There is no column {name!r}. The closest name is {casefolded[closest]!r}.")


def format_values(values: Iterable[object], limit: int = 6) -> str:
    """Quote the first few values for an error message."""
    shown = [repr(value) for value in islice(values, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")
