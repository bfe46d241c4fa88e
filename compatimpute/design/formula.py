"""A parsed formula, and the terms that imputation adds to it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from compatimpute.data.column import Column
from compatimpute.design.bases import Indicators
from compatimpute.design.names import quote_name
from compatimpute.design.parsing import parse_terms
from compatimpute.design.random_terms import RandomTermText, split_random_term
from compatimpute.design.span import Span
from compatimpute.design.strata import split_strata
from compatimpute.design.terms import (
    INTERCEPT,
    Term,
    build_main_effects,
    check_column_count,
    drop_duplicates,
    sort_by_degree,
)


@dataclass(frozen=True)
class Formula:
    """The right-hand side of a regression, bound to the columns of a table.

    Attributes
    ----------
    text : str
        The formula as written.
    terms : tuple of Term
        Its terms, without the intercept, main effects first.
    columns : tuple of Column
        The table's columns.
    has_intercept : bool
    derived : frozenset of int
        Indices of columns outside the formula that are functions of others; never auxiliary.
    random : Formula or None
        The terms whose coefficients vary between clusters.
    cluster_index : int or None
        The index of the grouping column.
    strata : tuple of int
        The indices of the columns inside ``strata()``.
    """

    text: str
    terms: tuple[Term, ...] = field(repr=False)
    columns: tuple[Column, ...] = field(repr=False)
    has_intercept: bool = field(default=True, repr=False)
    derived: frozenset[int] = field(default=frozenset(), repr=False)
    random: Formula | None = field(default=None, repr=False)
    cluster_index: int | None = field(default=None, repr=False)
    strata: tuple[int, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        check_column_count(self.has_intercept + sum(term.n_columns for term in self.terms))

    @property
    def variables(self) -> frozenset[int]:
        """Indices of the columns that the formula's fixed and random terms use."""
        return frozenset().union(*(term.variables for term in self.all_terms))

    @property
    def all_terms(self) -> tuple[Term, ...]:
        """The fixed terms, then the random ones."""
        return self.terms + (self.random.terms if self.random else ())

    def without_auxiliaries(self) -> Formula:
        """Return the formula whose imputation terms are only its own, with their margins."""
        return replace(self, derived=frozenset(range(len(self.columns))) - self.variables)

    def get_imputation_terms(self, exclude: Collection[int] = ()) -> tuple[Term, ...]:
        """Return the terms with all their margins, and a main effect for each auxiliary column."""
        auxiliary = build_main_effects(
            self.columns, self.variables.union(exclude, self.derived, self.strata)
        )
        iter_margins = (margin for term in self.all_terms for margin in term.iter_margins())
        added = drop_duplicates(chain(self.terms, iter_margins))[len(self.terms) :]
        if added:
            # The margin x of x:z would be collinear with poly(x, 2).
            span = Span(self.terms)
            added = [margin for margin in added if margin not in span]
        return sort_by_degree([*self.terms, *added, *auxiliary])

    def find_unspanned_terms(self, other: Formula) -> list[str]:
        """Return the names of the terms of ``other`` that this imputation design does not span."""
        span = Span(self.get_imputation_terms())
        return [term.name for term in other.terms if term not in span]


def parse_formula(text: str, columns: Sequence[Column], exclude: Collection[int] = ()) -> Formula:
    """Parse a Wilkinson formula.

    Parameters
    ----------
    text : str
        A right-hand side, optionally after a bare outcome name and ``~``.
    columns : sequence of Column
        The table's columns.
    exclude : collection of int
        Indices of the columns that ``.`` leaves out.

    Returns
    -------
    Formula
    """
    if not isinstance(text, str):
        raise TypeError(f"formula must be a string such as 'x * z + w', or None; got {text!r}.")
    if split := split_random_term(text, columns):
        return _parse_mixed_formula(text, split, columns, exclude)
    terms, strata = split_strata(parse_terms(text, columns, exclude))
    if not set(strata) <= set(exclude):  # `.` omits them too
        return parse_formula(text, columns, [*exclude, *strata])
    others = sort_by_degree(term for term in terms if term != INTERCEPT)
    return Formula(text, others, tuple(columns), INTERCEPT in terms, strata=strata)


def _parse_mixed_formula(
    text: str, split: RandomTermText, columns: Sequence[Column], exclude: Collection[int]
) -> Formula:
    j = split.cluster_index
    fixed, random = (parse_formula(part, columns, [*exclude, j]) for part in split[:2])
    if random.random or not (random.terms or random.has_intercept):
        raise ValueError(f"Expected an intercept or slopes before | in {text!r}.")
    if fixed.strata or random.strata:
        raise ValueError(f"strata() cannot be combined with random effects, as in {text!r}.")
    if j in fixed.variables | random.variables:
        raise ValueError(
            f"The grouping column {columns[j].name!r} cannot also be in a term of {text!r}."
        )
    return replace(fixed, text=text, random=random, cluster_index=j)


def build_additive_formula(columns: Sequence[Column], exclude: Collection[int] = ()) -> Formula:
    """Build the formula with a main effect for each column whose index is not in ``exclude``."""
    return build_formula(build_main_effects(columns, exclude), columns)


def build_formula(terms: Iterable[Term], columns: Sequence[Column]) -> Formula:
    """Build a formula from terms that are products of untransformed columns."""
    terms = sort_by_degree(terms)
    names = [quote_name(str(column.name)) for column in columns]
    text = " + ".join(":".join(names[min(f.variables)] for f in term.factors) for term in terms)
    return Formula(text or "1", terms, tuple(columns))


def find_discrete_column_indices(formula: Formula) -> frozenset[int]:
    """Return the indices of numeric columns inside ``C()``, whose support is discrete."""
    return frozenset(
        index
        for term in formula.all_terms
        for factor in term.factors
        if isinstance(factor.basis_spec, Indicators) and factor.basis_spec.levels is None
        for index in factor.variables
        if formula.columns[index].levels is None
    )
