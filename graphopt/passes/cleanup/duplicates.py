"""Computing each thing once, and storing each constant once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator, MutableMapping

from graphopt.analyses import SENSITIVITIES
from graphopt.ir import ABSENT, Graph, Node, TensorKey, Value, needs_copy, operation_key
from graphopt.ops import Commutative, Trait, has_trait, is_a, is_pure
from graphopt.ops.core.signatures import defaults_of
from graphopt.pipeline import Unit, graph_pass
from graphopt.rewrite import Rewriter, editable_graphs
from graphopt.rewrite.building.folding import SMALL_ELEMENTS

_WORTH_MOVING_BYTES = 1024  # Out of one subgraph, so that another can read it too.


@graph_pass("merge-common-subexpressions")
def merge_common_subexpressions(unit: Unit) -> None:
    """Compute once what several nodes compute from the same inputs or equal small constants."""
    _merge_constants(unit, small=True)
    graphs = list(editable_graphs(unit))
    _Merger(unit.edit, set(graphs)).merge(graphs[0], {})


@graph_pass("merge-duplicate-weights", preserves=SENSITIVITIES)
def merge_duplicate_weights(unit: Unit) -> None:
    """Store equal initializers once."""
    # It runs late, since nothing can be folded into a weight that is shared.
    _merge_constants(unit, small=False)


def _merge_constants(unit: Unit, *, small: bool) -> None:
    graphs = list(editable_graphs(unit))
    # Data is read only to tell apart tensors of one type and shape.
    alike: dict[Hashable, list[Value]] = {}
    for value in (value for graph in graphs for value in graph.initializers):
        tensor = value.constant
        if tensor is not None and (tensor.size <= SMALL_ELEMENTS) == small and tensor.available:
            alike.setdefault((tensor.dtype, tensor.shape), []).append(value)
    for values in alike.values():
        firsts: dict[TensorKey, Value] = {}
        for value in values if len(values) > 1 else ():
            assert value.constant is not None
            first = firsts.setdefault(TensorKey(value.constant), value)
            if first is not value and value.uses and not needs_copy(value, first):
                _share(first, value, graphs[0])


def _share(kept: Value, duplicate: Value, root: Graph) -> None:
    if kept.graph not in _around(duplicate.graph):
        tensor = kept.constant
        assert tensor is not None
        is_output = kept in kept.graph.outputs or duplicate in duplicate.graph.outputs
        if is_output or tensor.nbytes < _WORTH_MOVING_BYTES:
            return
        if any(value.name == kept.name for value in root.values()):
            kept.name = ""
        kept.graph.remove_initializer(kept)
        root.add_initializer(kept, tensor)
    duplicate.replace_uses(kept)
    duplicate.graph.remove_initializer(duplicate)


def _around(graph: Graph | None) -> Iterator[Graph]:
    while graph is not None:
        yield graph
        graph = graph.parent


class _Merger:
    def __init__(self, edit: Rewriter, editable: set[Graph]) -> None:
        self.edit = edit
        self.editable = editable

    def merge(self, graph: Graph, seen: MutableMapping[Hashable, Node]) -> None:
        """`seen` has the earlier nodes by their inputs, and where those clash, in full."""
        described: set[Node] = set()
        for node in graph:
            for subgraph in node.subgraphs:
                if subgraph in self.editable:
                    self.merge(subgraph, ChainMap({}, seen))
            reads = (node.key, _operands(node))
            first = seen.setdefault(reads, node)
            if first is node or not _may_merge(node):
                continue
            if first not in described:
                described.add(first)
                seen.setdefault((reads, self._operation(first)), first)
            twin = seen.setdefault((reads, self._operation(node)), node)
            if twin is not node and twin.live and is_pure(twin):
                self._reuse(twin, node)

    def _reuse(self, twin: Node, node: Node) -> None:
        self.edit.attempt("reuse-earlier-result", node, lambda node, edit: twin.outputs)

    def _operation(self, node: Node) -> Hashable:
        """The same whether defaults are spelled out or not, and however the axis is counted."""
        if node.subgraphs or node.function:
            return operation_key(node)
        attributes = {**defaults_of(node), **node.attributes}
        axis = attributes.get("axis")
        if has_trait(node, Trait.HAS_AXIS) and isinstance(axis, int) and axis < 0:
            rank = self.edit.rank(node.inputs[0]) or 0
            attributes["axis"] = axis + rank if axis + rank >= 0 else axis
        outputs = [value if value is ABSENT else Value() for value in node.outputs]
        return operation_key(Node(node.op_type, (), outputs, attributes, opset=node.opset))


def _operands(node: Node) -> Hashable:
    inputs = node.inputs
    if len(inputs) == 2 and is_a(node, Commutative):
        return frozenset(inputs)
    while inputs and inputs[-1] is ABSENT:
        inputs = inputs[:-1]
    return tuple(inputs)


def _may_merge(node: Node) -> bool:
    """Runtimes want each quantized operator to have DequantizeLinear nodes of its own."""
    if node.op_type in ("Constant", "DequantizeLinear") or not is_pure(node):
        return False
    return node.key == "Shape" or not any(v.produced_by("DequantizeLinear") for v in node.inputs)
