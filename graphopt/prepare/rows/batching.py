"""Following the rows from the inputs to the outputs."""

from __future__ import annotations

from collections.abc import Mapping

from graphopt.analyses.axes import axes_of
from graphopt.inference.explain.cuts import cut_before
from graphopt.ir import ABSENT, DType, Graph, Model, Node, Shape, Value
from graphopt.ops import Effect, Reduction, Reshaping, Trait, effect_of, has_trait, is_a
from graphopt.ops.core.traits import MEASURES
from graphopt.prepare.editor import Editor, frozen_queries
from graphopt.prepare.rows import computing, control, moving  # noqa: F401
from graphopt.prepare.rows.fitting import enter_lane, fitted, is_alike
from graphopt.prepare.rows.lanes import lanes_of, rule_for
from graphopt.prepare.rows.layers import RECURRENT
from graphopt.prepare.rows.lookups import LOOKUPS, look_up_by_row
from graphopt.prepare.rows.places import Place, Rows, places_at
from graphopt.symbolic import Dim, product, symbol

_CONTROL = {"If": control.follow_branches, "Loop": control.follow_loop, "Scan": control.follow_scan}
_MIXES = "would mix the rows"
_REASONS = {
    "DynamicQuantizeLinear": "would take one scale for all rows; quantize after the batch is set",
    **dict.fromkeys(RECURRENT, "would take the rows for steps in time"),
}


def rebatch(
    model: Model, axes: Mapping[Value, int], batch: int, count: int | None, is_stated: bool
) -> list[Place | None]:
    """Have the model take `count` rows, or with None any number, where it took `batch`.

    `axes` has the inputs that hold rows. `is_stated` says that they are a batch for certain.
    Returns where each output has rows. Declarations are left to the caller.
    After a StuckError the model is of no more use.
    """
    ask = frozen_queries(model)
    with Editor(model) as edit:
        number: Dim = symbol("(rows)", 1) if count is None else count
        rows = Rows(ask, edit, batch, number)
        for value, axis in axes.items():
            rows.settle(value, Place(axis))
        _Follower(rows, is_stated).follow(model.graph)
        edit.before(model.graph.sink)
        leads = 0 in axes.values()
        return [_deliver(rows, index, leads) for index in range(len(model.graph.outputs))]


class _Follower:
    def __init__(self, rows: Rows, is_stated: bool) -> None:
        self.rows = rows
        self.is_stated = is_stated
        # The results of recurrent nodes that got their single step with the batch first.
        self.batch_first: set[Value] = set()
        self.edit = rows.edit

    def follow(self, graph: Graph) -> None:
        nodes = list(graph)
        self.edit.before(graph.sink.next)
        self._offer(graph.inputs)
        for node, following in zip(nodes, [*nodes[1:], graph.sink], strict=False):
            self.edit.before(node)
            self._step(node)
            self.edit.before(following)
            self._offer(node.outputs)

    def _offer(self, values: list[Value]) -> None:
        rows = self.rows
        for value in values:
            shape, place = rows.ask.shape(value), rows.places.get(value)
            if value is not ABSENT and shape is not None:
                self.edit.offer(value, shape if place is None else rows.grown(shape, place))
                if place is None and (fact := rows.ask.fact(value)).symbolic is not None:
                    self.edit.catalog.add_value(value, fact)

    def _step(self, node: Node) -> None:
        rows = self.rows
        carriers = [value for value in node.inputs if value in rows.places]
        if node.key in _CONTROL:
            _CONTROL[node.key](rows, node, self.follow)
        elif not carriers and not any(value in rows.places for value in node.captures()):
            if Effect.RANDOM in effect_of(node):
                raise self.edit.stuck("would give all rows the same random numbers")
        elif node.protected:
            raise self.edit.stuck("keeps a state, or has a form from before opset 7")
        elif node.key in MEASURES:
            self._measure(node)
        elif is_a(node, Reshaping) and carriers == node.inputs[:1]:
            self._reshape(node)
        elif node.key == "CastLike" and node.inputs[1] in carriers:
            cast = self.edit.add(
                "Cast", node.inputs[0], to=rows.ask.dtype(node.output), **node.attributes
            )
            self.edit.take_over(node, [cast])
            if (place := rows.places.get(node.inputs[0])) is not None:
                rows.settle(node.output, place)
        else:
            self._compute(node, carriers)
        if not rows.guessed.isdisjoint(carriers):
            rows.guessed.update(node.outputs)

    def _measure(self, node: Node) -> None:
        """Sizes stay those of the original, and so does all that is computed from them."""
        edit, shape = self.edit, self.rows.shape(node.inputs[0])
        if node.key == "Size":
            result = edit.reshape(edit.sizes((product(shape),)), (1,), ())
        else:
            result = edit.sizes(shape[node.attributes.get("start") : node.attributes.get("end")])
        edit.take_over(node, [result])

    def _reshape(self, node: Node) -> None:
        rows, x = self.rows, node.inputs[0]
        source, shape, start = rows.shape(x), rows.shape(node.output), rows.places[x]
        places = list(places_at(shape, start.offset(source), rows.batch))
        if not places and shape and rows.batch == 1:
            places = [Place(0)]
        if not places:
            raise self.edit.stuck("would split the rows" if shape else "leaves the rows no axis")
        expected = 0 if x in self.batch_first else _axis_after(rows, node, start.axis)
        if expected is None and len(places) > 1:
            rows.guessed.add(node.output)
        place = min(places, key=lambda p: (p.axis != expected, shape[p.axis] != 1, p.outer != 1))
        self.edit.take_over(node, [rows.moved(x, shape, place)])
        rows.settle(node.output, place)

    def _compute(self, node: Node, carriers: list[Value]) -> None:
        rows = self.rows
        for value in (*node.inputs, *node.outputs) if rule_for(node) else ():
            if value is not ABSENT:
                rows.shape(value)
        lanes = lanes_of(node, rows.ask)
        if node.inputs[0] in carriers and _works_along_axes(node):
            # One row at a time could be done, but that isn't what the author wrote for a batch.
            x = node.inputs[0]
            shape, axis = rows.shape(x), rows.places[x].axis
            # For a single step, an optimizer drops the Transpose between batch and time.
            is_open = x in rows.guessed or (self.is_stated and node.key in RECURRENT)
            is_meant = shape[axis] == 1 and (not is_open or shape.count(1) == 1)
            if all(lane.inputs.get(0) != axis for lane in lanes):
                lanes = [] if is_meant else lanes
                self.batch_first.update(node.outputs[:1] if node.key in RECURRENT else ())
        if enter_lane(rows, node, lanes) or (node.key in LOOKUPS and look_up_by_row(rows, node)):
            return
        if (cure := cut_before(node)) is not None:
            raise self.edit.stuck(f"would put the boxes of all rows in one list; {cure}")
        unknown = "has no rule that shows it to keep the rows apart"
        raise self.edit.stuck(_REASONS.get(node.key, _MIXES if rule_for(node) else unknown))


def _works_along_axes(node: Node) -> bool:
    """Whether it combines the elements along the axes that are no lanes, and doesn't just move."""
    passes_on = has_trait(node, Trait.MOVES) or has_trait(node, Trait.CONTRACTS)
    names_axes = has_trait(node, Trait.HAS_AXIS) or is_a(node, Reduction) or node.key in RECURRENT
    return (names_axes or node.key == "CumSum") and not passes_on and node.key != "Concat"


def _axis_after(rows: Rows, node: Node, axis: int) -> int | None:
    """Where an axis ends up, if the operator says so."""
    before, after = len(rows.shape(node.inputs[0])), len(rows.shape(node.output))
    if node.key == "Flatten":
        split = node.attributes.get("axis", 1)
        return int(axis >= (split if split >= 0 else split + before))
    listed = axes_of(node, max(before, after), rows.ask)
    if listed is None:
        return None
    kept = [each for each in range(max(before, after)) if each not in listed]
    return kept[axis] if node.key == "Unsqueeze" else kept.index(axis) if axis in kept else None


def _deliver(rows: Rows, index: int, leads: bool) -> Place | None:
    """Give an output's rows an axis of their own, where it has one of the old batch's size."""
    sink = rows.edit.model.graph.sink
    value = sink.inputs[index]
    shape: Shape = rows.ask.shape(value) or ()
    place = rows.steady(value) if value in rows.places else None
    if place is None:
        # What folding made constant is still a result for each row.
        if not (leads and shape[:1] == (rows.batch,) and is_alike(rows, value, Place(0))):
            return None
        if rows.ask.dtype(value) is DType.INT64 and len(shape) == 1:
            return None  # More likely a size.
        place = Place(0)
    elif rows.batch == 1 and shape[place.axis] != 1:
        place = Place(shape.index(1)) if 1 in shape else place if place.axis == 0 else Place(0)
    elif rows.batch == 1 and leads and shape[0] == 1 and value in rows.guessed:
        place = place if place.offset(shape) == 1 else Place(0)
    sink.set_input(index, fitted(rows, value, place, shape[place.axis]))
    return place
