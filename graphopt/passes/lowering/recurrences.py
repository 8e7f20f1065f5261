"""RNN, GRU and LSTM over a short sequence of a fixed length, a step at a time."""

from __future__ import annotations

import numpy as np

from graphopt.ir import Node, Value
from graphopt.ops.core.signatures import attribute_of
from graphopt.passes.lowering.control_flow import MAX_TRIPS
from graphopt.rewrite.building.lowering import Builder, lowering, require

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_BIAS, _LENGTHS, _FIRST_STATE, _PEEPHOLES = 3, 4, 5, 7


@lowering(*_GATES)
def unrolled_recurrence(node: Node, edit: Builder) -> list[Value] | None:
    """The cell, once for each position and direction."""
    if attribute_of(node, "layout"):
        return None
    given, direction = node.attributes, attribute_of(node, "direction")
    ways = (False, True) if direction == "bidirectional" else (direction == "reverse",)
    usual = _ACTIVATIONS[node.key] * len(ways)
    unusual = given.get("clip") or given.get("input_forget") or node.optional(_PEEPHOLES)
    require(
        not unusual and given.get("activations", usual) == usual, "its cell isn't the usual one"
    )
    length = edit.known_size(node.inputs[0], 0)
    require(0 < length <= MAX_TRIPS, f"it makes {length} steps")
    if lengths := node.optional(_LENGTHS):
        require(set(edit.known_ints(lengths)) == {length}, "its rows have lengths of their own")
    runs = [_Direction(node, index, edit).run(length, back) for index, back in enumerate(ways)]
    states = (edit.stack(list(each), 0) for each in zip(*(run[1:] for run in runs), strict=True))
    return [edit.stack([run[0] for run in runs], 1), *states]


class _Direction:
    def __init__(self, node: Node, index: int, edit: Builder) -> None:
        self.node, self.index, self.edit = node, index, edit
        self.size = edit.known_size(node.inputs[2], 2)
        self.width = self.size * _GATES[node.key]
        self.weight, self.recurrent = (edit.transpose(self._own(i), (1, 0)) for i in (1, 2))
        self.bias = self._own(_BIAS) if node.optional(_BIAS) else None

    def run(self, length: int, backwards: bool) -> list[Value]:
        """All the hidden states, and the last of each kind of state."""
        edit, node = self.edit, self.node
        x = node.inputs[0]
        projected = self._biased(edit.MatMul(x, self.weight), 0)
        zeros = edit.like(x, np.zeros((edit.known_size(x, 1), self.size)))
        places = range(_FIRST_STATE, _FIRST_STATE + 1 + (node.key == "LSTM"))
        state = [self._own(place) if node.optional(place) else zeros for place in places]
        hidden = []
        for step in range(length)[:: -1 if backwards else 1]:
            state = self._step(edit.Gather(projected, np.array(step), axis=0), *state)
            hidden.append(state[0])
        return [edit.stack(hidden[:: -1 if backwards else 1], 0), *state]

    def _step(self, x: Value, h: Value, c: Value | None = None) -> list[Value]:
        edit = self.edit
        from_h = self._biased(edit.MatMul(h, self.recurrent), self.width)
        total = edit.Add(x, from_h)
        if self.node.key == "RNN":
            return [edit.Tanh(total)]
        first, second = (edit.Sigmoid(self._gate(total, index)) for index in (0, 1))
        if c is not None:  # Input, output, forget and cell gate.
            kept = edit.Mul(edit.Sigmoid(self._gate(total, 2)), c)
            c = edit.Add(kept, edit.Mul(first, edit.Tanh(self._gate(total, 3))))
            return [edit.Mul(second, edit.Tanh(c)), c]
        if attribute_of(self.node, "linear_before_reset"):  # Update and reset gate.
            reset = edit.Mul(second, self._gate(from_h, 2))
        else:
            product = edit.MatMul(edit.Mul(second, h), self.recurrent)
            reset = self._gate(self._biased(product, self.width), 2)
        fresh = edit.Tanh(edit.Add(self._gate(x, 2), reset))
        return [edit.Add(edit.Mul(edit.Sub(1, first), fresh), edit.Mul(first, h))]

    def _own(self, place: int) -> Value:
        return self.edit.Gather(self.node.inputs[place], np.array(self.index), axis=0)

    def _biased(self, x: Value, start: int) -> Value:
        if self.bias is None:
            return x
        return self.edit.Add(x, self.edit.slice(self.bias, 0, start, start + self.width))

    def _gate(self, x: Value, index: int) -> Value:
        return self.edit.slice(x, 1, index * self.size, (index + 1) * self.size)
