"""Symbolic test of whether a term lies in the linear span of other terms.

Each column is expanded into monomials, ignoring coefficients. A monomial is a product of
atoms: columns, and functions such as ``log(x)`` that cannot be expanded.
"""

from collections import Counter
from collections.abc import Iterable
from functools import reduce
from itertools import product

from compatimpute.design.bases import BasisSpline, Identity, Indicators, Polynomial
from compatimpute.design.expression import LOGARITHMS, Expression, find_variables, make_column
from compatimpute.design.terms import Factor, Term

type Monomial = frozenset[tuple[Expression, float]]  # atoms with their powers
type Sum = frozenset[Monomial]

_ONE: Sum = frozenset({frozenset()})
_MAX_MONOMIALS = 1_000


class Span:
    """The functions that a model with these terms and an intercept can fit."""

    def __init__(self, terms: Iterable[Term]) -> None:
        self._terms = set(terms)
        self._monomials = set(_ONE)
        sums = [part for term in self._terms for part in _expand_term(term, include_implied=True)]
        # A sum spans a monomial only if its other monomials are spanned: I(x + z) does not span x.
        while spanned := [rest for part in sums if len(rest := part - self._monomials) == 1]:
            self._monomials.update(*spanned)
        self._atoms = frozenset().union(*self._monomials)

    def __contains__(self, term: Term) -> bool:
        required = frozenset().union(*_expand_term(term, include_implied=False))
        return term in self._terms or all(map(self._is_spanned, required))

    def _is_spanned(self, monomial: Monomial) -> bool:
        """Whether the monomial is spanned; a column's indicators span any function of it."""
        choices = [
            [(atom, power), *((_make_levels(make_column(j)), 1) for j in used if len(used) == 1)]
            for atom, power in monomial
            for used in [find_variables(atom)]
        ]
        choices = [[atom for atom in options if atom in self._atoms] for options in choices]
        return any(frozenset(choice) in self._monomials for choice in product(*choices))


def _expand_term(term: Term, include_implied: bool) -> list[Sum]:
    parts = [_expand_factor(factor, include_implied) for factor in term.factors]
    return [reduce(_multiply_sums, choice, _ONE) for choice in product(*parts)]


def _expand_factor(factor: Factor, include_implied: bool) -> list[Sum]:
    """Expand a factor's columns; with ``include_implied``, add the simpler ones that they span."""
    expression, basis_spec = factor.expression, factor.basis_spec
    x = _expand_expression(expression)
    if isinstance(basis_spec, Identity):
        return [x]
    if isinstance(basis_spec, Polynomial):
        return _list_powers(x, basis_spec.degree)
    if isinstance(basis_spec, Indicators):
        is_predicate = basis_spec.levels == (False, True)
        indicators = _make_atom(_make_levels(expression))
        return [x] * is_predicate + [indicators] * (include_implied or not is_predicate)
    degree = basis_spec.degree if isinstance(basis_spec, BasisSpline) else 1
    spline = _make_atom(Expression("spline", (expression,), basis_spec))
    return [spline, *_list_powers(x, degree * include_implied)]


def _expand_expression(expression: Expression) -> Sum:
    op, args, _ = expression
    if not find_variables(expression):
        return _ONE
    if op in LOGARITHMS:
        return _make_atom(Expression("log", args))
    parts = [_expand_expression(arg) for arg in args]
    if op in ("add", "subtract", "negative"):
        return frozenset().union(*parts)
    if op == "multiply" and len(parts[0]) * len(parts[1]) <= _MAX_MONOMIALS:
        return _multiply_sums(*parts)
    if op == "divide":
        return _multiply_sums(parts[0], _expand_power(args[1], parts[1], -1))
    if op == "sqrt":
        return _expand_power(args[0], parts[0], 0.5)
    if op == "power" and args[1].op == "constant":
        return _expand_power(args[0], parts[0], args[1].value)
    return _make_atom(expression)


def _expand_power(expression: Expression, base: Sum, exponent: float) -> Sum:
    if len(base) == 1:
        return frozenset(frozenset((a, p * exponent) for a, p in monomial) for monomial in base)
    if exponent in range(1, 10) and len(base) ** exponent <= _MAX_MONOMIALS:
        return _list_powers(base, int(exponent))[-1]
    return _make_atom(expression, exponent)


def _list_powers(x: Sum, degree: int) -> list[Sum]:
    powers = [_ONE]
    for _ in range(degree):
        powers.append(_multiply_sums(powers[-1], x))
    return powers[1:]


def _multiply_sums(left: Sum, right: Sum) -> Sum:
    return frozenset(_multiply_monomials(a, b) for a in left for b in right)


def _multiply_monomials(left: Monomial, right: Monomial) -> Monomial:
    powers = Counter(dict(left))
    powers.update(dict(right))
    return frozenset((atom, power) for atom, power in powers.items() if power)


def _make_atom(expression: Expression, power: float = 1) -> Sum:
    return frozenset({frozenset({(expression, power)})})


def _make_levels(expression: Expression) -> Expression:
    return Expression("levels", (expression,))
