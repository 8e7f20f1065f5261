"""If, for a runtime without control flow."""

from __future__ import annotations

from graphopt.ir import Node, Value, clone_graph
from graphopt.ops import Elementwise, Reduction, Trait, has_trait, is_a, is_pure
from graphopt.rewrite.building.lowering import Builder, lowering, require


@lowering("If")
def both_branches(node: Node, edit: Builder) -> list[Value]:
    """Where(condition, then, else), if neither branch can fail where it wasn't meant to run"""
    require(is_pure(node), "a branch has an effect")
    branches = [node.attributes[name] for name in ("then_branch", "else_branch")]
    results = []
    for branch in branches:
        copy = clone_graph(branch)
        for value in copy.values():
            value.name, value.info = "", None
        nodes = list(copy)
        results.append(edit.inline(copy, []))
        for inner in nodes:
            require(_always_runs(inner, edit), f"{inner.title} in a branch could fail")
    for a, b in zip(*results, strict=True):
        require(edit.same_shape(a, b), "its branches give different shapes")
    condition = edit.reshape(node.inputs[0], 1)
    return [
        edit.Where(condition if edit.rank(a) else edit.reshape(condition), a, b)
        for a, b in zip(*results, strict=True)
    ]


def _always_runs(node: Node, edit: Builder) -> bool:
    if any(edit.fact(value).size is None for value in node.outputs):
        return False
    if node in edit.inference.failures:
        return False
    if node.key in ("Div", "Mod"):
        return edit.dtype(node.output).is_float
    if has_trait(node, Trait.TOTAL) or is_a(node, Elementwise):
        return True
    settings = (value for index, value in enumerate(node.inputs) if index and node.optional(index))
    is_fixed = all(edit.fact(value).constant is not None for value in settings)
    return is_fixed and (has_trait(node, Trait.TOTAL_IF_FIXED) or is_a(node, Reduction))
