"""Translation of Python syntax, such as ``log(x + 1)``, to expressions and factors."""

import ast
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np

from compatimpute.data.column import Column
from compatimpute.design.bases import (
    BasisSpec,
    BasisSpline,
    Indicators,
    NaturalBSpline,
    NaturalSpline,
    Polynomial,
)
from compatimpute.design.expression import (
    ARITY,
    OPERATIONS,
    PREDICATES,
    STATISTICS,
    Expression,
    count_nodes,
    make_column,
    make_constant,
    make_node,
)
from compatimpute.design.names import Namespace, format_suggestion
from compatimpute.design.syntax import normalize_code, parse_syntax_tree
from compatimpute.design.terms import Factor, build_column_factor, is_numeric, prefix_errors

_MAX_NODE_COUNT = 500
_SIZE_ERROR = f"an expression is limited to {_MAX_NODE_COUNT} operations and operands"

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_SYNONYMS = {
    "absolute": "abs",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "ceiling": "ceil",
    "factor": "C",
    "as_factor": "C",
    "ifelse": "where",
    "nanmean": "mean",
    "nanmedian": "median",
    "pmax": "maximum",
    "pmin": "minimum",
    "pow": "power",
    "sd": "std",
}
_BASIS_SPECS: dict[str, Callable[..., BasisSpec]] = {
    "poly": Polynomial,
    "bs": BasisSpline,
    "cr": NaturalSpline,
    "cs": NaturalSpline,
    "ns": NaturalBSpline,
}


def _make_scale(x: Expression, center: Any = True, scale: Any = True, ddof: int = 1) -> Expression:
    shift = make_node("mean", x) if center is True else make_constant(center)
    if scale is True and center is not True:
        raise ValueError("scaling by the standard deviation needs center=True")
    divisor = _make_std(x, ddof) if scale is True else make_constant(scale or 1)
    return make_node("divide", make_node("subtract", x, shift), divisor)


def _make_standardize(
    x: Expression, center: Any = True, rescale: Any = True, ddof: int = 0
) -> Expression:
    return _make_scale(x, center, rescale, ddof)


def _make_std(x: Expression, ddof: int = 1) -> Expression:
    return Expression("std", (x,), ddof)


def _make_logit(x: Expression) -> Expression:
    return make_node("log", make_node("divide", x, make_node("subtract", make_constant(1), x)))


def _make_clip(x: Expression, lower: float | None = None, upper: float | None = None) -> Expression:
    x = x if lower is None else make_node("maximum", x, make_constant(lower))
    return x if upper is None else make_node("minimum", x, make_constant(upper))


# Functions of one expression whose other arguments are literals.
_MACROS: dict[str, Callable[..., Expression]] = {
    "I": lambda x: x,
    "center": lambda x: make_node("subtract", x, make_node("mean", x)),
    "scale": _make_scale,
    "standardize": _make_standardize,
    "clip": _make_clip,
    "square": lambda x: make_node("power", x, make_constant(2)),
    "reciprocal": lambda x: make_node("divide", make_constant(1), x),
    "logit": _make_logit,
    "std": _make_std,
}


def parse_expression(text: str, columns: Sequence[Column]) -> Expression:
    """Parse a standalone expression, such as ``weight / height**2``, as if it were inside I()."""
    names = Namespace(columns)
    with prefix_errors(text), _report_parser_errors():
        return _translate(parse_syntax_tree(names.escape_names(text)), names)


def parse_factor(code: str, names: Namespace) -> Factor:
    """Parse one factor's escaped code. Only the listed functions and operators are allowed."""
    with prefix_errors(names.restore_names(code)), _report_parser_errors():
        name = names.restore_names(normalize_code(code))
        factor = _translate_factor(name, parse_syntax_tree(code), names)
        if not factor.variables:
            raise ValueError("it has the same value in every row")
        return factor


@contextmanager
def _report_parser_errors() -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        hint = "put backticks around a column name that is not an identifier"
        raise ValueError(f"{error.msg}; {hint}") from None
    except RecursionError, MemoryError:  # Python's parser raises either for deep nesting
        raise ValueError(_SIZE_ERROR) from None


def _translate_factor(name: str, node: ast.expr, names: Namespace) -> Factor:
    if isinstance(node, ast.Call):
        function, args = _split_call(node)
        if function == "C" and args:
            return _translate_categorical(name, args, node.keywords, names)
        if function in _BASIS_SPECS and args:
            basis_spec = _apply_literals(_BASIS_SPECS[function], args[1:], node.keywords)
            return Factor(name, _translate(args[0], names), basis_spec)
    index = _get_column_index(node, names)
    if index is not None:
        return build_column_factor(names.columns, index, name)
    return Factor(name, _translate(node, names))


def _translate(node: ast.expr, names: Namespace) -> Expression:
    expression = _dispatch_node(node, names)
    # Checked at every node: scale() uses its argument three times, so nesting grows exponentially.
    if count_nodes(expression) > _MAX_NODE_COUNT:
        raise ValueError(_SIZE_ERROR)
    return expression


def _dispatch_node(node: ast.expr, names: Namespace) -> Expression:
    match node:
        case ast.Constant(value=int() | float() as number):
            return make_constant(number)
        case ast.Name() | ast.Attribute():
            return _translate_name(ast.unparse(node), names)
        case ast.UnaryOp(op=ast.UAdd()):
            return _translate(node.operand, names)
        case ast.UnaryOp(op=ast.USub()):
            return make_node("negative", _translate(node.operand, names))
        case ast.UnaryOp():
            return make_node("equal", _translate(node.operand, names), make_constant(0))
        case ast.BinOp() if type(node.op) in _OPERATORS:
            return _translate_fold(_OPERATORS[type(node.op)], [node.left, node.right], names)
        case ast.BoolOp():
            return _translate_fold(_OPERATORS[type(node.op)], node.values, names)
        case ast.Compare():
            links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            predicates = [_translate_compare(*link, names) for link in links]
            return reduce(partial(make_node, "logical_and"), predicates)
        case ast.Call():
            return _translate_call(node, names)
    raise ValueError(f"{names.restore_names(ast.unparse(node))} is not allowed in a formula")


def _translate_fold(op: str, nodes: list[ast.expr], names: Namespace) -> Expression:
    return reduce(partial(make_node, op), [_translate(node, names) for node in nodes])


def _translate_name(name: str, names: Namespace) -> Expression:
    if name not in names and name in ("pi", "np.pi"):
        return make_constant(math.pi)
    index = names.get_index(name)
    column = names.columns[index]
    if is_numeric(column):
        return make_column(index)
    levels: Any = column.levels
    if not all(isinstance(level, Real) for level in levels):
        raise ValueError(
            f"column {column.name!r} contains labels, not numbers; compare it with one, "
            f"as in I({names.restore_names(name)} == {levels[0]!r})"
        )
    return Expression("lookup", (make_column(index),), tuple(map(float, levels)))


def _get_column_index(node: ast.expr, names: Namespace) -> int | None:
    """Return the column index if ``node`` is a bare column name, else None."""
    if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in names:
        return names.get_index(ast.unparse(node))
    return None


def _translate_compare(
    left: ast.expr, op: ast.cmpop, right: ast.expr, names: Namespace
) -> Expression:
    if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple | ast.Set):
        node = _translate_membership(left, right.elts, names)
        return node if isinstance(op, ast.In) else make_node("equal", node, make_constant(0))
    if type(op) not in _OPERATORS:
        raise ValueError("compare with <, <=, >, >=, ==, != or `in [...]`")
    predicate = _OPERATORS[type(op)]
    for side, (operand, label) in enumerate([(left, right), (right, left)]):
        index = _get_column_index(operand, names)
        if index is None or not isinstance(label, ast.Constant):
            continue
        if isinstance(label.value, str) or not _has_numeric_values(index, names):
            return _compare_label(index, predicate, label.value, bool(side), names)
    return _translate_fold(predicate, [left, right], names)


def _translate_membership(left: ast.expr, items: list[ast.expr], names: Namespace) -> Expression:
    """Translate ``left in [...]``; any number of literals becomes a single operation."""
    nodes = [_translate_compare(left, ast.Eq(), item, names) for item in items]
    if not nodes:
        raise ValueError("the list after `in` is empty")
    if all(node.op == "lookup" and node.args == nodes[0].args for node in nodes):
        return nodes[0]._replace(value=tuple(np.max([n.value for n in nodes], axis=0).tolist()))
    if all(node.op == "equal" and node.args[1].op == "constant" for node in nodes):
        members = sorted({node.args[1].value for node in nodes})
        return Expression("isin", nodes[0].args[:1], tuple(members))
    return reduce(partial(make_node, "logical_or"), nodes)


def _has_numeric_values(index: int, names: Namespace) -> bool:
    column = names.columns[index]
    return is_numeric(column) or all(isinstance(level, Real) for level in column.levels or ())


def _compare_label(index: int, op: str, label: Any, reverse: bool, names: Namespace) -> Expression:
    column = names.columns[index]
    levels = column.levels or ()
    if label not in levels:
        hint = format_suggestion(str(label), map(repr, levels))
        raise ValueError(f"column {column.name!r} has no label {label!r}{hint}")
    if op not in ("equal", "not_equal") and not column.ordered:
        raise ValueError(f"the labels of column {column.name!r} have no order")
    operands = np.arange(len(levels)), levels.index(label)
    results = OPERATIONS[op](*(operands[::-1] if reverse else operands))
    return Expression("lookup", (make_column(index),), tuple(results.tolist()))


def _split_call(node: ast.Call) -> tuple[str, list[ast.expr]]:
    """Return the function name and arguments; ``x.mean()`` and ``np.mean(x)`` are ``mean(x)``."""
    function, args = ast.unparse(node.func), node.args
    if isinstance(node.func, ast.Attribute):
        function = node.func.attr
        if not args or ast.unparse(node.func.value) not in ("np", "numpy", "math"):
            args = [node.func.value, *args]
    return _SYNONYMS.get(function, function), args


def _translate_call(node: ast.Call, names: Namespace) -> Expression:
    function, args = _split_call(node)
    if function == "offset":
        raise ValueError("offsets are not terms; name a count's exposure column with exposure=")
    if function == "C" or function in _BASIS_SPECS:
        raise ValueError(f"{function}() cannot be nested inside another function")
    if function == "isin" and len(args) == 2:
        return _translate_compare(args[0], ast.In(), args[1], names)
    if ast.unparse(node.func) in ("np.std", "numpy.std") and len(args) == 1 and not node.keywords:
        return _make_std(_translate(args[0], names), ddof=0)
    if function in _MACROS and args:
        macro = partial(_MACROS[function], _translate(args[0], names))
        return _apply_literals(macro, args[1:], node.keywords)
    allowed = [*ARITY, *STATISTICS, *_MACROS, *_BASIS_SPECS, "C"]
    if function not in allowed:
        hint = format_suggestion(function, allowed)
        raise ValueError(f"{names.restore_names(function)} is not an allowed function{hint}")
    if node.keywords or len(args) != ARITY.get(function, 1):
        raise ValueError(f"{function}() takes {ARITY.get(function, 1)} positional argument(s)")
    return make_node(function, *[_translate(arg, names) for arg in args])


def _apply_literals(function: Callable, args: list[ast.expr], keywords: list[ast.keyword]) -> Any:
    kwargs = {str(keyword.arg): _parse_literal(keyword.value) for keyword in keywords}
    return function(*map(_parse_literal, args), **kwargs)


def _parse_literal(node: ast.expr) -> Any:
    try:
        value = ast.literal_eval(node)
    except ValueError:
        raise ValueError(f"{ast.unparse(node)} must be a literal number, label or list") from None
    return tuple(value) if isinstance(value, list) else value


def _translate_categorical(
    name: str, args: list[ast.expr], keywords: list[ast.keyword], names: Namespace
) -> Factor:
    reference = _parse_reference([*args[1:], *(keyword.value for keyword in keywords)])
    index = _get_column_index(args[0], names)
    if index is not None:
        return Factor(name, make_column(index), Indicators(names.columns[index].levels, reference))
    expression = _translate(args[0], names)
    is_membership = isinstance(args[0], ast.Call) and _split_call(args[0])[0] == "isin"
    is_predicate = expression.op in PREDICATES or isinstance(args[0], ast.Compare) or is_membership
    return Factor(name, expression, Indicators((False, True) if is_predicate else None, reference))


def _parse_reference(options: list[ast.expr]) -> Any:
    """Return the level in ``Treatment(level)`` or ``contr.treatment(base=level)``, if any."""
    contrast_names = ("Treatment", "contr.treatment")
    match options:
        case []:
            return None
        case [bare] if ast.unparse(bare) in contrast_names:
            return None
        case [ast.Call() as call] if ast.unparse(call.func) in contrast_names:
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
            return _parse_literal(arguments[0]) if arguments else None
    raise ValueError("C() takes only a reference level, as in C(g, Treatment('b'))")
