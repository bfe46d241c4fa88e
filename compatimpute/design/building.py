"""Construction of a formula's analysis design and imputation design."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product
from math import prod

from compatimpute._typing import Array
from compatimpute.data.column import Column
from compatimpute.design.design import Design
from compatimpute.design.encoding import Encoder, fit_encoder
from compatimpute.design.expression import Expression
from compatimpute.design.formula import Formula
from compatimpute.design.products import Product
from compatimpute.design.terms import INTERCEPT, Factor, Term, check_column_count

_MAX_UNDERDETERMINED_COLUMNS = 2_000

# Factors to multiply, each with whether it keeps the indicator of its reference level.
type Block = dict[Factor, bool]
type Coding = list[tuple[str, tuple[Encoder, int]]]  # a factor's named basis columns


def build_analysis_design(formula: Formula, columns: Sequence[Column], observed: Array) -> Design:
    """Build the design of the formula as written, with formulaic's columns and names.

    Parameters
    ----------
    formula : Formula
    columns : sequence of Column
    observed : array of shape (rows, columns)
        Training data for centres, knots and the levels of ``C()``; NaN is missing.

    Returns
    -------
    Design
    """
    terms = [INTERCEPT] * formula.has_intercept + list(formula.terms)
    spanned: set[frozenset[Factor]] = set()
    blocks = {term: _merge_blocks(_find_new_blocks(term, spanned)) for term in terms}
    return _build_design(blocks, columns, observed, standardize=False)


def build_imputation_design(
    formula: Formula,
    columns: Sequence[Column],
    observed: Array,
    exclude: Collection[int] = (),
    definitions: Mapping[int, Expression] = frozendict(),
) -> Design:
    """Build a standardised design that spans the formula's, so that one prior suits all columns.

    It has an intercept, the formula's terms with all their margins, and a main effect for each
    other column. The margins let each factor be centred without changing what is spanned.

    Parameters
    ----------
    formula : Formula
    columns : sequence of Column
    observed : array of shape (rows, columns)
        Training data for centres, scales, knots and the levels of ``C()``; NaN is missing.
    exclude : collection of int
        Indices of columns outside the formula that get no main effect.
    definitions : mapping
        Columns, by index, that the design computes from other columns.

    Returns
    -------
    Design
    """
    terms = [INTERCEPT, *formula.get_imputation_terms(exclude)]
    blocks = {term: [dict.fromkeys(term.factors, False)] for term in terms}
    design = _build_design(blocks, columns, observed, standardize=True, definitions=definitions)
    # Each chain factorises a (p, p) matrix, which for p > rows is larger than the design matrix.
    if len(design.names) > max(_MAX_UNDERDETERMINED_COLUMNS, len(observed)):
        raise ValueError(
            f"The imputation model would have {len(design.names):,} columns, but X has "
            f"{len(observed):,} rows. Above {_MAX_UNDERDETERMINED_COLUMNS:,} columns, the limit is "
            "the row count. Use fewer columns or interaction terms."
        )
    return design


def _find_new_blocks(term: Term, spanned: set[frozenset[Factor]]) -> list[Block]:
    """Return the term's treatment-coded blocks that are not in ``spanned``, and add them to it."""
    check_column_count(2 ** sum(factor.is_categorical for factor in term.factors))
    blocks = []
    for choice in product(*([f, None] if f.is_categorical else [f] for f in term.factors)):
        block = {factor: False for factor in choice if factor is not None}
        if frozenset(block) not in spanned:
            spanned.add(frozenset(block))
            blocks.append(block)
    return blocks


def _merge_blocks(blocks: Iterable[Block]) -> list[Block]:
    """Merge ``a`` and ``a`` times treatment-coded ``g`` into ``a`` times fully coded ``g``."""
    merged: list[Block] = []
    for block in sorted(blocks, key=len):
        for smaller in merged:
            difference = block.keys() - smaller.keys()
            if len(difference) != 1 or not smaller.items() < block.items():
                continue
            if not block[g := difference.pop()]:
                others = [b for b in merged if b is not smaller]
                merged = _merge_blocks([*others, block | {g: True}])
                break
        else:
            merged.append(block)
    return merged


def _build_design(
    blocks: dict[Term, list[Block]],
    columns: Sequence[Column],
    observed: Array,
    standardize: bool,
    definitions: Mapping[int, Expression] = frozendict(),
) -> Design:
    factors = dict.fromkeys(factor for term in blocks for factor in term.factors)
    encoders = {f: fit_encoder(f, columns, observed, standardize) for f in factors}
    if definitions:
        encoders = {f: encoder.substitute_columns(definitions) for f, encoder in encoders.items()}
    codings = {
        term: [[_list_columns(encoders[f], full) for f, full in b.items()] for b in parts]
        for term, parts in blocks.items()
    }
    check_column_count(sum(prod(map(len, block)) for parts in codings.values() for block in parts))
    terms = {t: [c for b in parts for c in _cross_columns(b)] for t, parts in codings.items()}
    return Design(terms, columns)


def _list_columns(encoder: Encoder, full: bool) -> Coding:
    return [(name, (encoder, k)) for k, name in encoder.list_columns(full)]


def _cross_columns(codings: list[Coding]) -> list[tuple[str, Product]]:
    """Return each product of one column per factor; the first factor varies fastest."""
    choices = [choice[::-1] for choice in product(*reversed(codings))]
    return [
        (":".join(name for name, _ in choice) or INTERCEPT.name, tuple(m for _, m in choice))
        for choice in choices
    ]
