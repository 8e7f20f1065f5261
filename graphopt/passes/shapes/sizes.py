"""Computing each size once, from the cheapest source."""

from __future__ import annotations

from collections import Counter
from functools import partial
from itertools import islice

from graphopt.ir import DType, Graph, Node, Value, is_visible
from graphopt.ops import is_pure
from graphopt.pipeline import Unit, graph_pass
from graphopt.rewrite import Rewriter, editable_graphs
from graphopt.rewrite.building.size_recipes import Catalog, Recipe, Step, build, cost, parts_of
from graphopt.symbolic import Expr

_MOST_COUNTED = 32  # Nodes that one rewrite frees. No recipe worth having is longer.
_MOST_USES = 8


@graph_pass("share-sizes", needs=("shapes",))
def share_sizes(unit: Unit) -> None:
    """Compute each size, and each vector of sizes, once and with the fewest nodes."""
    edit, editable = unit.edit, set(editable_graphs(unit))
    catalog = Catalog(edit.opset)
    reuse, rebuild = partial(reuse_size, catalog), partial(rebuild_size, catalog)
    entered: set[Graph] = set()
    for node in unit.model.graph.walk():
        if node.graph not in editable:
            continue
        catalog.at = node
        if node.graph not in entered:
            entered.add(node.graph)
            for value in node.graph.inputs:
                _offer(value, catalog, edit)
        made = list(node.outputs)
        if len(made) == 1 and edit.fact(made[0]).symbolic is not None and is_pure(node):
            if edit.attempt("reuse-size", node, reuse):
                continue
            before = node.previous
            if edit.attempt("rebuild-size", node, rebuild):
                made = _made_between(before, node)
        catalog.at = node.next
        for value in made:
            _offer(value, catalog, edit)


def reuse_size(catalog: Catalog, node: Node, edit: Rewriter) -> Value | None:
    """A size that was computed before -> the earlier one"""
    return catalog.twin(edit.fact(node.output))


def rebuild_size(catalog: Catalog, node: Node, edit: Rewriter) -> Value | None:
    """Unsqueeze(Gather(Shape(f(x)), 1)) -> Shape(x, start=1, end=2), and so on"""
    fact = edit.fact(node.output)
    assert fact.symbolic is not None
    if fact.dtype is not DType.INT64 or fact.symbolic.ndim > 1:
        return None
    dims = tuple(fact.symbolic.flat)
    recipes = catalog.vectors(dims) if fact.symbolic.ndim else catalog.scalars(dims[0])
    gains = {recipe: _freed(node, recipe) - cost(recipe) for recipe in recipes}
    best = max(gains, key=gains.__getitem__, default=None)
    if best is None or gains[best] < 0 or (gains[best] == 0 and not _reads_earlier(best, node)):
        return None
    widened = (p for p in parts_of(best) if isinstance(p, Value) and p.produced_by("Cast"))
    if node.key == "Cast" and any(widened):
        return None  # That would move the work back from int32 to int64.
    return build(best, edit)


def _offer(value: Value, catalog: Catalog, edit: Rewriter) -> None:
    if value.mutable or not (value.is_input or value.uses):
        return
    fact = edit.fact(value)
    if fact.symbolic is not None:
        catalog.add_value(value, fact)
    elif fact.shape and _may_be_measured(value) and any(isinstance(d, Expr) for d in fact.shape):
        catalog.add_tensor(value, fact.shape)


def _may_be_measured(value: Value) -> bool:
    """A Shape must not keep a tensor alive, nor part a node from a user it could fuse with."""
    if value.is_input:
        return True
    return len(value.uses) > 1 and any(
        user.key != "Shape" for user, _ in islice(value.uses, _MOST_USES)
    )


def _made_between(before: Node, replaced: Node) -> list[Value]:
    """The outputs of the nodes that took the place of one. Removed nodes keep their links."""
    made, node = [], replaced.next.previous
    while not node.is_sink and (before.is_sink or node.position > before.position):
        made.append(node.output)
        node = node.previous
    return made[::-1]


def _freed(root: Node, recipe: Recipe) -> int:
    """How many nodes go with the root, if the recipe takes its place."""
    kept = set(parts_of(recipe))
    lost: Counter[Value] = Counter()
    freed = [root]
    for node in freed:
        for value in node.inputs:
            lost[value] += 1
            producer = value.producer
            if producer is None or value in kept or lost[value] < len(value.uses):
                continue
            if len(producer.outputs) == 1 and is_pure(producer) and len(freed) < _MOST_COUNTED:
                freed.append(producer)
    return len(freed)


def _reads_earlier(recipe: Recipe, node: Node) -> bool:
    """Whether the recipe spares an inner tensor its Shape, which may stand in a fusion's way."""
    measured = node.inputs[0].producer if node.key == "Shape" else None
    if measured is None:
        return False
    steps = (part for part in parts_of(recipe) if isinstance(part, Step))
    read = (step.operands[0] for step in steps if step.op_type == "Shape")
    return all(isinstance(value, Value) and is_visible(value, measured) for value in read)
