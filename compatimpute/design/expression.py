"""Expression trees over table columns, evaluated elementwise without ``eval``."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from compatimpute._typing import Array

# ``values[j]`` is column j's array: a list, a dict, or an array with columns on its first axis.
type Values = Any


class Expression(NamedTuple):
    """An operation on sub-expressions.

    ``value`` is the index of a "column", the number of a "constant", the result for each category
    code of a "lookup", the members of an "isin", the thresholds of a "digitize", or the ``ddof``
    of a "std".
    """

    op: str
    args: tuple[Expression, ...] = ()
    value: Any = None


def make_column(index: int) -> Expression:
    return Expression("column", value=index)


def make_constant(number: float) -> Expression:
    return Expression("constant", value=float(number))


def make_node(op: str, *args: Expression) -> Expression:
    """Build an operation node, with constant folding."""
    node = Expression(op, args)
    if op in OPERATIONS and all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return make_constant(float(evaluate(node, ())))
    return node


def _apply_predicate(predicate: np.ufunc, left: Array, right: Array) -> Array:
    return np.where(np.isnan(left + right), np.nan, predicate(left, right))


def _select_where(condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(np.isnan(condition), np.nan, np.where(condition, if_true, if_false))


_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
PREDICATES: dict[str, Callable[..., Array]] = {
    predicate.__name__: partial(_apply_predicate, predicate)
    for predicate in (*_COMPARISONS, np.logical_and, np.logical_or)
}
_UNARY = (
    "log log2 log10 log1p exp exp2 expm1 sqrt cbrt abs sign negative floor ceil round "
    "sin cos tan tanh arcsin arctan arcsinh"
)
_BINARY = "add subtract multiply divide power floor_divide mod minimum maximum"
ARITY = {**dict.fromkeys(_UNARY.split(), 1), **dict.fromkeys(_BINARY.split(), 2)}
OPERATIONS: dict[str, Callable[..., Array]] = {name: getattr(np, name) for name in ARITY}
OPERATIONS |= {**PREDICATES, "expit": expit, "where": _select_where}
ARITY |= {"expit": 1, "where": 3}
LOGARITHMS = ("log", "log2", "log10")
STATISTICS = ("mean", "median", "min", "max", "std")


def evaluate(expression: Expression, values: Values) -> Array:
    """Evaluate an expression whose statistics are fitted; NaN propagates."""
    op, args, value = expression
    if op == "column":
        return values[value]
    if op == "constant":
        return value
    if op == "lookup":
        codes = np.nan_to_num(evaluate(args[0], values), nan=len(value))
        return np.array([*value, np.nan])[codes.astype(int)]
    if op == "isin":
        operand = evaluate(args[0], values)
        return np.where(np.isnan(operand), np.nan, np.isin(operand, value))
    if op == "digitize":
        operand = evaluate(args[0], values)
        return np.where(np.isnan(operand), np.nan, np.searchsorted(value, operand, side="right"))
    return OPERATIONS[op](*[evaluate(arg, values) for arg in args])


def substitute_columns(
    expression: Expression, replacements: Mapping[int, Expression]
) -> Expression:
    """Replace each column whose index is a key of ``replacements``."""
    if expression.op == "column":
        return replacements.get(expression.value, expression)
    args = tuple(substitute_columns(arg, replacements) for arg in expression.args)
    return expression._replace(args=args)


def fit_statistics(expression: Expression, values: Values) -> Expression:
    """Replace each statistic, such as ``x.mean()``, by its value over the observed rows."""
    op, args, value = expression
    if not args:
        return expression
    args = tuple(fit_statistics(arg, values) for arg in args)
    if op not in STATISTICS:
        return Expression(op, args, value) if value is not None else make_node(op, *args)
    sample = evaluate_finite(args[0], values)
    if op == "std":
        # Avoid division by zero for a constant column.
        return make_constant(sample.std(ddof=value) if sample.size and np.ptp(sample) else 1.0)
    return make_constant(getattr(np, op)(sample) if sample.size else 0.0)


def evaluate_finite(expression: Expression, values: Values) -> Array:
    """Evaluate the expression and return its finite values."""
    with np.errstate(all="ignore"):
        result = np.atleast_1d(evaluate(expression, values))
    return result[np.isfinite(result)]


def iter_nodes(expression: Expression) -> Iterator[Expression]:
    """Yield the nodes in post-order, except statistics and their arguments."""
    if expression.op not in STATISTICS:
        for arg in expression.args:
            yield from iter_nodes(arg)
        yield expression


def count_nodes(expression: Expression) -> int:
    """Count operations and operands; a shared subtree counts each time that it is used."""
    return 1 + sum(map(count_nodes, expression.args))


def find_variables(expression: Expression) -> frozenset[int]:
    """Return the indices of the columns on which a row's value depends."""
    return frozenset(node.value for node in iter_nodes(expression) if node.op == "column")
