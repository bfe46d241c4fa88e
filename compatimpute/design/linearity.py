"""Symbolic test of whether an expression is affine in a column or in its logarithm."""

from compatimpute.design.expression import LOGARITHMS, Expression, find_variables

NONLINEAR_DEGREE = 2


def compute_degree(expression: Expression, j: int, scale: str) -> int:
    """Return 0 if column j is absent, 1 if the expression is affine on ``scale``, else more."""
    op, args, value = expression
    if op == "column" and value == j:
        return 1 if scale == "identity" else NONLINEAR_DEGREE
    degrees = [compute_degree(arg, j, scale) for arg in args]
    if not any(degrees):
        return 0
    if op in LOGARITHMS:
        return 1 if scale == "log" and _is_power_law(args[0], j) else NONLINEAR_DEGREE
    if op in ("add", "subtract", "negative"):
        return max(degrees)
    if op == "multiply":
        return sum(degrees)
    if op == "divide" and not degrees[1] or op == "power" and args[1] == ("constant", (), 1):
        return degrees[0]
    return NONLINEAR_DEGREE


def _is_power_law(expression: Expression, j: int) -> bool:
    """Whether the expression is a power of column j times a factor independent of j."""
    op, args, _ = expression
    if op == "column" or j not in find_variables(expression):
        return True
    is_power = op == "sqrt" or op == "power" and args[1].op == "constant"
    return (is_power or op in ("multiply", "divide")) and all(_is_power_law(arg, j) for arg in args)
