"""Parsing of expression text: Python's grammar, with R's precedence for logical operators."""

import ast
import re
from contextlib import suppress

_LOGICAL_OPERATORS = {r"&&?": " and ", r"\|\|?": " or ", r"!(?!=)": " not "}


def parse_syntax_tree(code: str) -> ast.expr:
    """Parse ``code``, whose string literals are escaped by `Namespace.escape_names`."""
    for pattern, keyword in _LOGICAL_OPERATORS.items():
        code = re.sub(pattern, keyword, code)
    return _InversionRewriter().visit(ast.parse(f"({code})", mode="eval").body)


def normalize_code(code: str) -> str:
    """Format ``code`` as formulaic does, unless that changes its grouping."""
    tree = parse_syntax_tree(code)
    with suppress(SyntaxError):
        python_tree = ast.parse(f"({code})", mode="eval")
        formatted = ast.unparse(python_tree)
        if _has_same_grouping(python_tree, tree):
            return formatted
    return ast.unparse(tree)


def _has_same_grouping(python_tree: ast.AST, tree: ast.expr) -> bool:
    """Whether formatting ``python_tree`` gives text that parses to ``tree``, literals aside."""
    formatted, expected = (
        re.sub(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", "''", ast.unparse(node))
        for node in (python_tree, tree)
    )
    return ast.unparse(parse_syntax_tree(formatted)) == expected


class _InversionRewriter(ast.NodeTransformer):
    """Rewrites ``~`` as ``not``. Before a comparison, as in ``~x > 2``, it negates all of it."""

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Invert):
            node.op = ast.Not()
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        left = node.left
        is_parenthesized = (left.lineno, left.col_offset) != (node.lineno, node.col_offset)
        if is_parenthesized or not (isinstance(left, ast.UnaryOp) and type(left.op) is ast.Invert):
            return self.generic_visit(node)
        comparison = ast.Compare(left.operand, node.ops, node.comparators)
        return ast.UnaryOp(ast.Not(), self.visit(ast.copy_location(comparison, left.operand)))
