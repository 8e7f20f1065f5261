"""The input values and sizes at which a model changes its behaviour.

A constant that something is compared with, clamped to or looked up among is traced back to the
inputs. Random numbers would hardly ever hit 16000, or pass 900.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphopt.inference import Inference
from graphopt.ir import ABSENT, DType, Node, Value
from graphopt.symbolic import Symbol

Mark: TypeAlias = float | str

_MOST_MARKS = 256  # For one value.
_LARGEST = 1e9  # Past this, a constant stands for infinity.
_LEAST_CUT = 16  # The usual sizes are past any smaller one.
_COMPARING = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Min", "Max", "Clip"}
_BENDING_AT = {
    **dict.fromkeys(("Log", "Sqrt", "Relu", "LeakyRelu", "Sign", "Sigmoid", "Tanh"), (0.0,)),
    **dict.fromkeys(("Acos", "Asin", "Atanh", "Acosh"), (-1.0, 1.0)),
}
_LISTING = ("cats_", "keys_", "nodes_values", "pool_", "stopwords", "threshold", "replaced_value")
_KEEPING = {
    *("Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Expand", "Tile", "Slice", "Split", "Gather", "GatherElements", "GatherND", "Pad", "Abs"),
    *("ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum", "TopK", "MaxPool", "Floor", "Ceil"),
    *("Round", "Relu", "Clip", "StringNormalizer", "ArrayFeatureExtractor", "Imputer"),
}
_MERGING = {"Concat", "Min", "Max", "Where", "FeatureVectorizer"}


class Nearby(float):
    """A mark that isn't to be hit exactly, since rounding decides what happens right on it."""


class Landmarks:
    """Those of all the given models, by the name of the input or of the dim."""

    def __init__(self, *inferences: Inference) -> None:
        self.values: defaultdict[str, list[Mark]] = defaultdict(list)
        self.sizes: defaultdict[str, list[int]] = defaultdict(list)
        self.selectors: set[str] = set()  # The inputs that are tested for equality.
        for inference in inferences:
            tracer = _Tracer(inference)
            marks = tracer.marks
            for value in inference.model.graph.inputs:
                if marks[value] and _selects(value):
                    self.selectors.add(value.name)
                self.values[value.name] = _distinct([*self.values[value.name], *marks[value]])
            compared = ((name, marks[v]) for v in marks for name in _dims_in(inference, v))
            for name, found in (*compared, *tracer.cuts()):
                sizes = (int(mark) for mark in found if not isinstance(mark, str) and mark > 1)
                self.sizes[name] = _distinct([*self.sizes[name], *sizes])


class _Tracer:
    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        self.marks: defaultdict[Value, list[Mark]] = defaultdict(list)
        for node in reversed(list(inference.nodes())):
            after = [mark for value in node.outputs for mark in self.marks.get(value, ())]
            for value, marks in (*self._own(node), *(self._back(node, after) if after else ())):
                self._add(value, marks)

    def cuts(self) -> Iterator[tuple[str, list[Mark]]]:
        """The input dims that a Slice cuts, each with the positions at which it does."""
        for node in self.inference.nodes():
            if node.key == "Slice":
                before, after = (
                    self.inference.fact(v).shape for v in (node.inputs[0], node.output)
                )
                ends = [abs(end) for value in node.inputs[1:3] for end in self._elements(value)]
                for dim, cut in zip(before or (), after or (), strict=False):
                    if isinstance(dim, Symbol) and cut != dim:
                        yield dim.name, [end for end in ends if _LEAST_CUT <= end < _LARGEST]

    def _add(self, value: Value, marks: Iterable[Mark]) -> None:
        if value is ABSENT or self.inference.fact(value).constant is not None:
            return
        usable = [mark for mark in marks if isinstance(mark, str) or abs(mark) < _LARGEST]
        self.marks[value] = _distinct([*self.marks[value], *usable])
        if value.is_input and (owner := self.inference.node_around(value.graph)) is not None:
            # Inputs line up from the end: a Loop may leave out those before its state.
            given = [each for each in owner.inputs if each is not ABSENT]
            if outer := dict(zip(value.graph.inputs[::-1], given[::-1], strict=False)).get(value):
                self._add(outer, usable)

    def _own(self, node: Node) -> Iterator[tuple[Value, Sequence[Mark]]]:
        if not node.inputs:
            return
        op, x = node.op_type, node.inputs[0]
        if op in _COMPARING:
            marks = [mark for value in node.inputs for mark in self._elements(value)]
            marks += [node.attributes[end] for end in ("min", "max") if end in node.attributes]
            yield from ((value, marks) for value in node.inputs if marks)
        elif op in _BENDING_AT:
            yield x, [Nearby(mark) for mark in _BENDING_AT[op]]
        elif op == "Cast" and node.attributes.get("to") == DType.BOOL:
            yield x, (0.0,)
        elif op == "Scaler":
            yield x, _unscaled(node, (-1.0, 0.0, 1.0))
        for name, listed in node.attributes.items():
            if name.startswith(_LISTING) and isinstance(listed, tuple | float | int):
                yield x, listed if isinstance(listed, tuple) else (listed,)

    def _back(self, node: Node, marks: list[Mark]) -> Iterator[tuple[Value, Sequence[Mark]]]:
        """The operands that give these results."""
        op, numbers = node.op_type, [mark for mark in marks if not isinstance(mark, str)]
        if op in _MERGING:
            yield from ((value, marks) for value in node.inputs)
        elif op in _KEEPING:
            yield node.inputs[0], marks
        elif op == "Neg":
            yield node.inputs[0], [type(number)(-number) for number in numbers]
        elif op == "Scaler":
            yield node.inputs[0], _unscaled(node, numbers)
        elif op in ("Add", "Sub", "Mul", "Div") and len(node.inputs) == 2:
            for side, value in enumerate(node.inputs):
                if others := [c for c in self._elements(node.inputs[1 - side]) if c]:
                    y, c = np.array(numbers)[:, None], np.array(others)
                    with np.errstate(all="ignore"):
                        left = {"Add": y - c, "Sub": y + c, "Mul": y / c, "Div": y * c}
                        right = {**left, "Sub": c - y, "Div": c / y}
                    yield value, [Nearby(x) for x in (right if side else left)[op].flat]

    def _elements(self, value: Value) -> list[Any]:
        constant = self.inference.fact(value).constant
        if constant is None or constant.size > 16:
            return []
        array = constant.numpy().ravel()
        if constant.dtype is DType.STRING:
            return [
                word.decode(errors="replace") if isinstance(word, bytes) else word for word in array
            ]
        return [] if array.dtype.kind == "c" else list(array.astype(float).tolist())


def _selects(value: Value) -> bool:
    pending = [value]
    while pending:
        for user in pending.pop().users:
            if user.op_type == "Equal" or user.attributes.get("to") == DType.BOOL:
                return True
            pending += user.outputs if user.op_type in _KEEPING else ()
    return False


def _unscaled(scaler: Node, results: Sequence[float]) -> list[float]:
    offsets, scales = (scaler.attributes.get(name, ()) for name in ("offset", "scale"))
    columns = zip(offsets, scales, strict=False)
    return [
        Nearby(offset + result / scale) for offset, scale in columns if scale for result in results
    ]


def _dims_in(inference: Inference, value: Value) -> set[str]:
    """The input dims that a value holds as they are, or counts up to."""
    fact = inference.fact(value)
    elements = list(() if fact.symbolic is None else fact.symbolic.flat)
    if value.produced_by("Range"):
        elements += fact.shape or ()
    plain = (e for e in elements if isinstance(e, Symbol))
    return {element.name for element in plain if not element.opaque}


def _distinct(marks: list[Any]) -> list[Any]:
    unique = list(dict.fromkeys(marks))
    return unique[:: len(unique) // _MOST_MARKS + 1]
