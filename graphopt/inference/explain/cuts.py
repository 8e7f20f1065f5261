"""Where to cut a detector, so that what is left has static shapes."""

from __future__ import annotations

import shlex

from graphopt.ir import Node


def cut_before(node: Node | None) -> str | None:
    """What to do about a NonMaxSuppression: return its boxes and scores instead."""
    if node is None or node.key != "NonMaxSuppression" or node.graph.owner is not None:
        return None
    names = ",".join(value.name for value in node.inputs[:2])
    return f"have run-passes cut the model before it, with --outputs {shlex.quote(names)}"
