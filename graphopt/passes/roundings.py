"""Where a change in the last place of a float grows into a whole step."""

from __future__ import annotations

from graphopt.ir import Node, Value
from graphopt.ops import Elementwise, Reshaping, is_a
from graphopt.pipeline import Rewriter

_STEPPING = ("Floor", "Ceil", "Round", "Mod")
_LOOK_AHEAD = 16


def is_rounded_next(edit: Rewriter, value: Value) -> bool:
    """Whether a few elementwise nodes lead from this float to its rounding to a whole number.

    82 / 2 / 41 is 1, and 82 * (1 / 82) just below it.
    """
    users = list(value.users)
    for _ in range(_LOOK_AHEAD):
        if not users:
            break
        user = users.pop(0)
        if _steps(edit, user):
            return True
        if is_a(user, Elementwise) or is_a(user, Reshaping):
            users += user.output.users if edit.dtype(user.output).is_float else ()
    return False


def _steps(edit: Rewriter, node: Node) -> bool:
    return node.key in _STEPPING or (node.key == "Cast" and edit.dtype(node.output).is_integer)
