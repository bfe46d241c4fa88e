"""Factors and terms of a formula, and the limit on the number of design columns."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from math import prod

from compatimpute.data.column import Column
from compatimpute.design.bases import BasisSpec, Identity, Indicators
from compatimpute.design.expression import Expression, find_variables, make_column
from compatimpute.design.names import Namespace

MAX_COLUMNS = 5_000


@dataclass(frozen=True)
class Factor:
    """An expression with its basis. Equality ignores ``name``."""

    name: str = field(compare=False)
    expression: Expression
    basis_spec: BasisSpec = Identity()

    @cached_property
    def variables(self) -> frozenset[int]:
        return find_variables(self.expression)

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.basis_spec, Indicators)


@dataclass(frozen=True)
class Term:
    """A product of factors. Terms that differ only in the order of their factors are equal."""

    factors: tuple[Factor, ...] = field(compare=False)
    factor_set: frozenset[Factor] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "factor_set", frozenset(self.factors))

    def __mul__(self, other: Term) -> Term:
        return Term(self.factors + tuple(f for f in other.factors if f not in self.factor_set))

    @property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.factors) or "Intercept"

    @property
    def variables(self) -> frozenset[int]:
        return frozenset().union(*(factor.variables for factor in self.factors))

    @property
    def n_columns(self) -> int:
        """The number of columns under treatment coding; a lower bound if levels depend on data."""
        return prod(factor.basis_spec.n_columns for factor in self.factors)

    def iter_margins(self) -> Iterator[Term]:
        """Yield the term and each product of a subset of its factors."""
        for size in range(1, len(self.factors) + 1):
            yield from map(Term, combinations(self.factors, size))


INTERCEPT = Term(())


def build_column_factor(columns: Sequence[Column], index: int, name: str) -> Factor:
    """Build an untransformed column's factor. As in formulaic, a boolean column is numeric."""
    column = columns[index]
    basis_spec = Identity() if is_numeric(column) else Indicators(column.levels)
    return Factor(name, make_column(index), basis_spec)


def is_numeric(column: Column) -> bool:
    """Whether the stored values are the column's own numbers, and not codes for labels."""
    return column.levels is None or list(map(str, column.levels)) == ["False", "True"]


def build_main_effects(columns: Sequence[Column], exclude: Iterable[int]) -> list[Term]:
    """Build a main effect for each modelled column whose index is not in ``exclude``."""
    modelled = {j for j, column in enumerate(columns) if not column.is_passthrough}
    indices = sorted(modelled.difference(exclude))
    names = Namespace(columns)
    labels = {j: names.disambiguate_name(str(columns[j].name)) for j in indices}
    return [Term((build_column_factor(columns, j, label),)) for j, label in labels.items()]


def drop_duplicates(terms: Iterable[Term]) -> list[Term]:
    """Remove duplicates, and raise as soon as the term count exceeds the limit."""
    unique: dict[Term, None] = {}
    for term in terms:
        unique[term] = None
        check_column_count(len(unique))
    return list(unique)


def sort_by_degree(terms: Iterable[Term]) -> tuple[Term, ...]:
    return tuple(sorted(terms, key=lambda term: len(term.factors)))


def check_column_count(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"The model would have more than {MAX_COLUMNS:,} columns after encoding, which is the "
            "limit. Use fewer columns or products, or merge the levels of large categories."
        )


@contextmanager
def prefix_errors(name: str) -> Iterator[None]:
    """Prefix the message of an error with the name of the term that raised it."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"Cannot use the term {name!r}: {error}.") from None
