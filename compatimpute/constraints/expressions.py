"""Construction and symbolic analysis of the expressions in constraints."""

from collections.abc import Mapping
from functools import partial, reduce
from typing import NamedTuple

from compatimpute._typing import Array
from compatimpute.design.expression import (
    PREDICATES,
    Expression,
    iter_nodes,
    make_column,
    make_constant,
    make_node,
)

DISCONTINUOUS_OPERATIONS = frozenset(
    [*PREDICATES, "lookup", "isin", "digitize", "where", "sign", "mod"]
    + ["floor", "ceil", "round", "floor_divide"]
)


class LinearForm(NamedTuple):
    """``intercept + sum(coef[j] * x[j])``."""

    coef: dict[int, float]
    intercept: float

    def multiply(self, factor: float) -> LinearForm:
        return LinearForm({j: factor * c for j, c in self.coef.items()}, factor * self.intercept)

    def add(self, other: LinearForm) -> LinearForm:
        sums = {j: self.coef.get(j, 0) + other.coef.get(j, 0) for j in self.coef | other.coef}
        return LinearForm({j: c for j, c in sums.items() if c}, self.intercept + other.intercept)

    def to_expression(self) -> Expression:
        terms = [make_scaled(make_column(j), c) for j, c in self.coef.items()]
        return reduce(partial(make_node, "add"), terms, make_constant(self.intercept))


def make_scaled(expression: Expression, factor: float) -> Expression:
    return expression if factor == 1 else make_node("multiply", make_constant(factor), expression)


def make_step_function(operand: Expression, thresholds: Array, values: Array) -> Expression:
    """Return ``values[k]``, where k is the number of thresholds at or below `operand`."""
    index = Expression("digitize", (operand,), tuple(thresholds.tolist()))
    return Expression("lookup", (index,), tuple(values.tolist()))


def extract_linear_form(expression: Expression) -> LinearForm | None:
    """Return the expression's coefficients, or None if it is not affine in its columns."""
    op, args, value = expression
    if op in ("column", "constant"):
        return LinearForm({value: 1.0}, 0.0) if op == "column" else LinearForm({}, value)
    match op, [extract_linear_form(arg) for arg in args]:
        case "negative", [LinearForm() as operand]:
            return operand.multiply(-1)
        case "add" | "subtract", [LinearForm() as left, LinearForm() as right]:
            return left.add(right.multiply(1 if op == "add" else -1))
        case "multiply", [LinearForm() as left, LinearForm() as right] if not left.coef:
            return right.multiply(left.intercept)
        case "multiply" | "divide", [LinearForm() as left, LinearForm() as right] if (
            right.intercept and not right.coef
        ):
            return left.multiply(right.intercept if op == "multiply" else 1 / right.intercept)
    return None


def is_continuous(expression: Expression) -> bool:
    return not any(node.op in DISCONTINUOUS_OPERATIONS for node in iter_nodes(expression))


def find_constants(expression: Expression) -> list[float]:
    """Return the numbers in the expression, which include its likely discontinuities."""
    constants: list[float] = []
    for op, _, value in iter_nodes(expression):
        constants += [value] if op == "constant" else value if op in ("digitize", "isin") else []
    return constants


def format_linear_form(form: LinearForm, names: Mapping[int, str]) -> str:
    terms = [(c, f"{abs(c):g} * " * (abs(c) != 1) + names[j]) for j, c in form.coef.items()]
    if form.intercept:
        terms.append((form.intercept, f"{abs(form.intercept):g}"))
    terms.sort(key=lambda term: term[0] < 0)
    return " ".join(f"{'+' if c > 0 else '-'} {text}" for c, text in terms).removeprefix("+ ")
