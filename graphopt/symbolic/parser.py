"""Reading the syntax that expressions print in."""

import ast
import operator
import warnings
from collections.abc import Callable

from graphopt.symbolic.expr import (
    MAX_EXPANDED_SIZE,
    MAX_EXPRESSION_SIZE,
    Dim,
    size_of,
    too_large,
)
from graphopt.symbolic.extrema import maximum, minimum

_MAX_LENGTH = 10_000
_SYNTAX = "use names, integers, + - * // %, min and max"
_OPERATORS: dict[type[ast.operator], Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def parse(text: str, resolve: Callable[[str], Dim]) -> Dim:
    """The dim that `text` describes. `resolve` gives the meaning of `name`, `x[0]` or `x[-1]`.

    Raises ValueError for any other syntax. What `resolve` raises passes through.
    """
    source = text.strip()
    quoted = repr(source if len(source) <= 60 else f"{source[:57]}...")
    oversized = ValueError(f"{quoted} is too large for a dim expression")
    if len(source) > _MAX_LENGTH:
        raise oversized
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval")
    except (SyntaxError, ValueError):
        raise ValueError(f"{quoted} is not a dim expression: {_SYNTAX}") from None
    except (RecursionError, MemoryError):
        raise oversized from None
    lines = source.encode().splitlines()

    def spelling(node: ast.expr) -> str:
        # Not `Name.id`, which Python normalizes: a dim may be called "µ".
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return lines[node.lineno - 1][node.col_offset : end].decode()

    def read(node: ast.expr, depth: int) -> Dim:
        if depth > MAX_EXPRESSION_SIZE or size_of(dim := convert(node, depth)) > MAX_EXPANDED_SIZE:
            raise oversized
        return dim

    def convert(node: ast.expr, depth: int) -> Dim:
        match node:
            case ast.Constant(value=int(value)) if not isinstance(value, bool):
                if value >= 2**64:
                    raise oversized
                return value
            case ast.Name():
                return resolve(spelling(node))
            case ast.Subscript(value=ast.Name() as name) if (axis := _axis(node.slice)) is not None:
                return resolve(f"{spelling(name)}[{axis}]")
            case ast.UnaryOp(op=ast.USub()):
                return -read(node.operand, depth + 1)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                left, right = read(node.left, depth + 1), read(node.right, depth + 1)
                if right == 0 and isinstance(node.op, ast.FloorDiv | ast.Mod):
                    raise ValueError(f"{quoted} divides by 0")
                return _OPERATORS[type(node.op)](left, right)
            case ast.Call(func=ast.Name(id="min" | "max" as which), args=[_, _, *_], keywords=[]):
                if len(node.args) > MAX_EXPRESSION_SIZE:
                    raise oversized
                args = [read(arg, depth + 1) for arg in node.args]
                return minimum(*args) if which == "min" else maximum(*args)
        raise ValueError(f"{spelling(node)[:60]!r} is not allowed in a dim expression: {_SYNTAX}")

    if too_large(dim := read(tree.body, 0)):
        raise oversized
    return dim


def _axis(node: ast.expr) -> int | None:
    match node:
        case ast.Constant(value=int(axis)) if not isinstance(axis, bool):
            return axis
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(axis))):
            return -axis
    return None
