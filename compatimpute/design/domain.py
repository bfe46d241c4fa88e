"""Domains of expressions: validation of observed values, and implied bounds on columns."""

from collections.abc import Callable, Iterator, Sequence
from math import inf

import numpy as np

from compatimpute._typing import Array
from compatimpute.data.column import Column
from compatimpute.design.expression import (
    LOGARITHMS,
    Expression,
    Values,
    evaluate,
    evaluate_finite,
    find_variables,
    fit_statistics,
    iter_nodes,
)

Bounds = tuple[int, float, float]  # column index, lower bound, upper bound

_DOMAINS = {
    **dict.fromkeys([*LOGARITHMS, "sqrt"], (0.0, inf)),
    "log1p": (-1.0, inf),
    "arcsin": (-1.0, 1.0),
}
_INVERSES: dict[str, Callable[[Array], Array]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda y: 10.0**y,
    "log1p": np.expm1,
    "exp": lambda y: np.log(np.maximum(y, 0)),
    "sqrt": lambda y: np.maximum(y, 0) ** 2,
    "negative": np.negative,
}


def check_defined(expression: Expression, values: Values, columns: Sequence[Column]) -> None:
    """Raise ValueError if the expression is not finite in a row where its columns are observed."""
    for arg in expression.args:
        check_defined(arg, values, columns)
    if expression.args and (variables := sorted(find_variables(expression))):
        with np.errstate(all="ignore"):
            undefined_mask = ~np.isfinite(evaluate(fit_statistics(expression, values), values))
        undefined_mask = undefined_mask & ~np.isnan([values[j] for j in variables]).any(axis=0)
        if undefined_mask.any():
            row = undefined_mask.argmax()
            example = " and ".join(
                f"column {columns[j].name!r} is {values[j][row]:g}" for j in variables
            )
            raise ValueError(
                f"{_describe_failure(expression.op)} in {undefined_mask.sum():,} observed row(s), "
                f"such as where {example}"
            )


def _describe_failure(op: str) -> str:
    if op in (*LOGARITHMS, "log1p"):
        return "it takes the log of zero or of a negative number"
    if op in ("divide", "floor_divide", "mod"):
        return "it divides by zero"
    return f"its {op} is undefined or infinite"


def find_bounds(expression: Expression, values: Values) -> Iterator[Bounds]:
    """Yield the bounds that functions with a restricted domain, such as log, impose on columns."""
    for op, args, _ in iter_nodes(expression):
        if op in _DOMAINS:
            yield from _solve_bounds(args[0], *_DOMAINS[op], values)
        elif op == "power" and (evaluate_finite(args[1], values) % 1).any():
            yield from _solve_bounds(args[0], 0.0, inf, values)


def _solve_bounds(node: Expression, low: float, high: float, values: Values) -> Iterator[Bounds]:
    """Yield column bounds that keep the expression between ``low`` and ``high``."""
    op, args, value = node
    varying = [arg for arg in args if arg.op != "constant"]
    if op == "column":
        yield value, low, high
    elif len(varying) == 1:
        with np.errstate(all="ignore"):
            endpoints = _invert_operation(node, np.array([low, high]))
        if endpoints is not None and not np.isnan(endpoints).any():
            low, high = float(endpoints.min()) + 0.0, float(endpoints.max())
            yield from _solve_bounds(varying[0], low, high, values)
    elif op in ("multiply", "divide") and (low, high) in ((0, inf), (-inf, 0)):
        # If each operand has a constant sign in the data, restrict it to that sign.
        operands = [evaluate_finite(arg, values) for arg in args]
        if all((x >= 0).all() or (x <= 0).all() for x in operands):
            for arg, x in zip(args, operands, strict=True):
                low, high = (0.0, inf) if (x >= 0).all() else (-inf, 0.0)
                yield from _solve_bounds(arg, low, high, values)


def _invert_operation(expression: Expression, endpoints: Array) -> Array | None:
    """Invert the outermost operation at the endpoints; return None if it is not monotone."""
    op, args, _ = expression
    if op in _INVERSES:
        return _INVERSES[op](endpoints)
    if op not in ("add", "subtract", "multiply", "divide"):
        return None
    is_constant_first = args[0].op == "constant"
    number = args[0 if is_constant_first else 1].value
    if op == "add":
        return endpoints - number
    if op == "subtract":
        return number - endpoints if is_constant_first else endpoints + number
    if op == "multiply":
        return endpoints / number
    if not is_constant_first:
        return endpoints * number
    return number / endpoints if endpoints[0] >= 0 else None
