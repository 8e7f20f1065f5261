"""Rewriting layers to float16, with the nodes between them that save Casts."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from graphopt.analyses import Queries
from graphopt.analyses.fragility import Fragility, is_weight
from graphopt.ir import ABSENT, DType, Node, Value, is_visible
from graphopt.ops.core.signatures import schema_of
from graphopt.ops.core.traits import MEASURES
from graphopt.precision.kept_by_hand import KeptByHand
from graphopt.precision.layers import RULE
from graphopt.precision.min_cut import smallest_side
from graphopt.precision.streams import halved
from graphopt.rewrite import Rewriter, editable_graphs
from graphopt.rewrite.matching.affine import stored

_INDIFFERENT = (*MEASURES, "Cast")  # They give the same for either type.


def surroundings(
    layers: Collection[Node], others: Collection[Node], fragility: Fragility, kept: KeptByHand
) -> list[Node]:
    """The layers and the nodes that go with them, in order. Where it is a tie, float32 stays."""
    ask = fragility.ask
    graphs = list(editable_graphs(ask.unit))
    nodes = [node for graph in graphs for node in graph]
    # A layer may be kept because its input overflows, so what computes that input stays too.
    feeding = {value.producer for node in others for value in node.inputs}
    free = [
        node
        for node in nodes
        if node not in layers
        and node not in others
        and node not in feeding
        and not node.protected
        and node.outputs
        if ask.dtype(node.output) is DType.FLOAT
        and not (kept.covers(node) or fragility.objection_to_half(node))
    ]

    def group(value: Value) -> list[Node | None]:
        """None stands for whatever needs the value in float32."""
        readers = [(user, i) for user, i in value.uses if user.key not in _INDIFFERENT]
        return [
            value.producer,
            *(user if i in _retyped(user, ask) else None for user, i in readers),
        ]

    floats = (v for graph in graphs for v in graph.values() if ask.dtype(v) is DType.FLOAT)
    groups = [group(value) for value in floats if value.constant is None]
    chosen = smallest_side(groups, layers, free)
    return [node for node in nodes if node in chosen]


def _retyped(node: Node, ask: Queries) -> Iterator[int]:
    """The inputs that have to be of the result's type, unlike a Resize's scales."""
    if (schema := schema_of(node)) is None:
        return
    for index, value in enumerate(node.inputs):
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        # The specification lets Attention mix types, but runtimes don't.
        is_tied = formal.type_str == schema.outputs[0].type_str or node.key == "Attention"
        if is_tied and value is not ABSENT and ask.dtype(value) in (DType.FLOAT, DType.UNDEFINED):
            yield index


class Halver:
    """Puts each node between Casts, and lets its readers in float16 bypass the second one."""

    def __init__(self, edit: Rewriter, nodes: Collection[Node]) -> None:
        self.edit = edit
        self.nodes = dict.fromkeys(nodes)  # In the graph's order.
        self._halves: dict[Value, Value] = {}
        self._widened: list[Value] = []

    def lower(self) -> set[Node]:
        """Returns the nodes that the rewriter refuses."""
        refused = {node for node in self.nodes if not self.edit.attempt(RULE, node, self._in_half)}
        for value in self._widened:
            self._bypass(value)
        return refused

    def _in_half(self, node: Node, edit: Rewriter) -> list[Value]:
        inputs = list(node.inputs)
        for index in _retyped(node, edit):
            inputs[index] = self._half(inputs[index])
        results = list(edit.copy(node, inputs).outputs)
        for index, half in enumerate(results):
            if half is not ABSENT and edit.dtype(node.outputs[index]) is DType.FLOAT:
                results[index] = wide = self._cast(half, DType.FLOAT, node.outputs[index])
                self._halves[wide] = half
                self._widened.append(wide)
        return results

    def _half(self, value: Value) -> Value:
        edit = self.edit
        half = self._halves.get(value)
        if half is None or not is_visible(half, edit.root):
            half = self._halves[value] = self._narrowed(value)
        return half

    def _narrowed(self, value: Value) -> Value:
        edit, tensor = self.edit, stored(value, self.edit)
        # A weight that stays in the file for other readers isn't stored a second time.
        if tensor is not None and (not is_weight(tensor) or self.nodes.keys() >= {*value.users}):
            return edit.constant(halved(tensor), f"{value.name}.float16")
        source = cast.inputs[0] if (cast := value.produced_by("Cast")) else value
        if edit.dtype(source) is DType.FLOAT16:
            return source
        while edit.anchor.graph is not value.graph and edit.anchor.graph.owner is not None:
            edit.anchor = edit.anchor.graph.owner  # Once, and not in each turn of a loop.
        is_narrow = DType.FLOAT16.holds_every(edit.dtype(source))
        half = self._cast(source if is_narrow else value, DType.FLOAT16, value)
        half.name = f"{value.name}.float16"
        edit.anchor = edit.root
        return half

    def _cast(self, value: Value, dtype: DType, named_after: Value) -> Value:
        result = self.edit.add("Cast", value, to=dtype)
        assert result.producer is not None
        result.producer.name = f"{named_after.name}.to_{dtype}"
        return result

    def _bypass(self, wide: Value) -> None:
        """Drop the Cast back to float32 if nothing needs it."""
        half = self._halves[wide]
        for user in wide.users:
            if user.key == "Cast" and user.attributes["to"] == DType.FLOAT16:
                self.edit.attempt(RULE, user, lambda node, edit: half)
        if all(user.key in _INDIFFERENT and not user.protected for user in wide.users):
            wide.replace_uses(half)
            self.edit.erase_unused([wide])
        half.name = half.name or f"{wide.name}.float16"
