"""Parsing of formula text, and expansion of its operators into terms.

formulaic builds the syntax tree. Its operators are applied here, so that an expansion past the
size limit fails early and ``x**2`` is not interpreted as ``x``.
"""

import re
from collections.abc import Collection, Sequence
from functools import reduce
from itertools import chain
from operator import mul
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Token

from compatimpute.data.column import Column
from compatimpute.design.names import Namespace
from compatimpute.design.strata import parse_strata
from compatimpute.design.terms import (
    INTERCEPT,
    MAX_COLUMNS,
    Factor,
    Term,
    build_column_factor,
    build_main_effects,
    drop_duplicates,
    prefix_errors,
)
from compatimpute.design.translation import parse_factor

_PARSER = DefaultFormulaParser()
_SINGLE_MODEL_HINT = "A formula describes one regression; write random effects as (1 + x | school)."
_QUOTING_HINT = "Put backticks around a column name that is not an identifier, as in `body mass`."


def parse_terms(text: str, columns: Sequence[Column], exclude: Collection[int] = ()) -> list[Term]:
    """Return the terms of a formula in the order written, with the intercept if it has one."""
    names = Namespace(columns)
    try:
        code = _get_right_hand_side(names.escape_names(text), names)
        _check_ambiguous_numbers(code, names)
        code, calls = _extract_calls(code)
        return _TermExpander(names, exclude, calls).expand(_PARSER.get_ast(code))
    except (FormulaicError, SyntaxError, RecursionError) as error:
        reason = names.restore_names(str(error).partition("\n")[0]).rstrip(".")
        hint = _SINGLE_MODEL_HINT if "`|`" in reason else _QUOTING_HINT
        raise ValueError(f"Cannot parse the formula {text!r}: {reason}. {hint}") from None


def _get_right_hand_side(code: str, names: Namespace) -> str:
    left, right = "", code
    if sides := re.fullmatch(r"([^~]*)~(.*)", code, flags=re.DOTALL):
        is_balanced = sides[1].count("(") == sides[1].count(")") and "{" not in sides[1]
        left, right = (sides[1].strip(), sides[2]) if is_balanced else ("", code)
    if left in names and left:
        raise ValueError(
            f"The formula's outcome {names.get_label(left)!r} is a column of X. "
            "Drop it from X and pass it as y."
        )
    if not re.fullmatch(r"[\w.]*", left):
        raise ValueError(
            f"The formula's left-hand side, {names.restore_names(left)}, must be a bare name. "
            "Transform y yourself, and pass the right-hand side alone."
        )
    if not right.strip():
        raise ValueError("The formula is empty. Name its terms, as in 'x * z', or pass None.")
    return right


def _check_ambiguous_numbers(code: str, names: Namespace) -> None:
    """Reject a bare 0 or 1 if a column has that name."""
    if "0" not in names and "1" not in names or code.strip() == "1":
        return
    previous = ""
    for token in tokenize(code):
        text = token.token
        if text in ("0", "1") and text in names and previous != "-" and previous != "**":
            raise ValueError(
                f"The {text} in the formula could be a column or the intercept. Write `{text}` in "
                "backticks for the column, or '- 1' for no intercept."
            )
        previous = text


def _extract_calls(code: str) -> tuple[str, dict[str, str]]:
    """Replace Python code by placeholders, since formulaic reformats it by Python's precedence."""
    calls: dict[str, str] = {}
    fragments, end = [], 0
    for token in tokenize(code):
        if token.kind is Token.Kind.PYTHON:
            start, placeholder = code.index(token.token, token.source_start), f"call({len(calls)})"
            calls[placeholder] = token.token
            fragments += [code[end:start], placeholder]
            end = start + len(token.token)
    return "".join(fragments) + code[end:], calls


class _TermExpander:
    def __init__(self, names: Namespace, exclude: Collection[int], calls: dict[str, str]) -> None:
        self.names = names
        self.exclude = exclude
        self.calls = calls

    def expand(self, node: Any) -> list[Term]:
        # A long sum is a left-deep tree; iterate to avoid Python's recursion limit.
        pending = []
        while not isinstance(node, Token) and len(node.args) == 2:
            pending.append((node.operator.symbol, node.args[1]))
            node = node.args[0]
        terms = self._expand_operand(node)
        for symbol, right in reversed(pending):
            if symbol == "+":
                terms += self.expand(right)
                # Deduplicating after every addition would take quadratic time.
                terms = drop_duplicates(terms) if len(terms) > 2 * MAX_COLUMNS else terms
            elif symbol == "**":
                terms = self._expand_power(drop_duplicates(terms), right)
            else:
                terms = _apply_operator(symbol, drop_duplicates(terms), self.expand(right))
        return drop_duplicates(terms)

    def _expand_operand(self, node: Any) -> list[Term]:
        if isinstance(node, Token):
            if strata := parse_strata(self.calls.get(node.token, ""), self.names):
                return strata
            is_intercept = node.token == "1" and node.kind is Token.Kind.VALUE
            return [INTERCEPT if is_intercept else Term((self._parse_factor(node),))]
        if node.operator.symbol == ".":
            return drop_duplicates(build_main_effects(self.names.columns, self.exclude))
        return _apply_operator(node.operator.symbol, [], self.expand(node.args[0]))

    def _parse_factor(self, token: Token) -> Factor:
        text, names = token.token, self.names
        if token.kind is Token.Kind.PYTHON:
            return parse_factor(self.calls[text], names)
        with prefix_errors(label := names.get_label(text)):
            if token.kind is Token.Kind.VALUE:
                raise ValueError("put a column's name in backticks, and arithmetic inside I()")
            return build_column_factor(names.columns, names.get_index(text), label)

    @staticmethod
    def _expand_power(terms: list[Term], exponent: Any) -> list[Term]:
        power = exponent.token if isinstance(exponent, Token) else "..."
        if len(terms) == 1:
            name = terms[0].name
            raise ValueError(
                f"In a formula, {name}**{power} and {name}^{power} cross terms and would mean just "
                f"{name}. For the power, write I({name}**{power})."
            )
        if not power.isdecimal() or int(power) < 1:
            raise ValueError(
                "The exponent of a sum of terms must be a positive integer, as in "
                "(a + b + c)**2. Put arithmetic inside I()."
            )
        crossed = terms
        for _ in range(min(int(power), len(terms)) - 1):
            crossed = _apply_operator(":", crossed, terms)
        return crossed


def _apply_operator(symbol: str, left: list[Term], right: list[Term]) -> list[Term]:
    match symbol:
        case "+":
            return left + right
        case "-":
            removed = set(right)
            return [term for term in left if term not in removed]
        case ":":
            return drop_duplicates(a * b for a in left for b in right)
        case "*":
            return drop_duplicates(chain(left, right, _apply_operator(":", left, right)))
        case "/":
            return drop_duplicates(
                left + _apply_operator(":", [reduce(mul, left, INTERCEPT)], right)
            )
        case "in":
            return _apply_operator("/", right, left)
    raise ValueError(f"The operator {symbol!r} is not allowed here. {_SINGLE_MODEL_HINT}")
