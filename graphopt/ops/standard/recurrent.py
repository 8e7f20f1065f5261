"""RNN, GRU and LSTM."""

from __future__ import annotations

from graphopt.ir import Shape
from graphopt.ops.core.operands import choice, expect, positive
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import Result, cost_rule, declare, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import Dim, product

_QUANTIZED_LSTM = "com.microsoft::DynamicQuantizeLSTM"
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4, _QUANTIZED_LSTM: 4}


@shape_rule(*_GATES)
def recurrent(op: Site, x: Shape, w: Shape, r: Shape) -> list[Result]:
    for shape, what in ((x, "the input"), (w, "W"), (r, "R")):
        op.rank(shape, what, 3, 3)
    if op.node.key == _QUANTIZED_LSTM:
        w, r = (w[0], w[2], w[1]), (r[0], r[2], r[1])
    both_ways = choice(op, "direction", "forward", "reverse", "bidirectional") == "bidirectional"
    directions = 2 if both_ways else 1
    hidden = r[2] if op.attr("hidden_size") is None else positive(op, "hidden_size")
    gates = _GATES[op.node.key] * hidden
    op.same(x[2], w[2], "the input's features and those that W expects")
    op.same(r[2], hidden, "the columns of R and hidden_size")
    for weight, what in ((w, "W"), (r, "R")):
        op.same(weight[0], directions, f"the directions of {what} and of the node")
        op.same(weight[1], gates, f"the rows of {what} and the size of the gates")

    batch_first = op.attr("layout")
    steps, batch = (x[1], x[0]) if batch_first else x[:2]
    state = (batch, directions, hidden) if batch_first else (directions, batch, hidden)
    expect(op, 3, "the bias", directions, 2 * gates)
    expect(op, 4, "sequence_lens", batch)
    expect(op, 5, "initial_h", *state)
    expect(op, 6, "initial_c", *state)
    expect(op, 7, "the peepholes", directions, 3 * hidden)
    return [(batch, steps, directions, hidden) if batch_first else (steps, *state), state, state]


@cost_rule(*_GATES)
def recurrent_cost(op: Site, x: Shape, w: Shape, r: Shape) -> Dim:
    return x[0] * x[1] * (product(w) + product(r))


declare(Trait.HIDES_ZERO_SIGN, "GRU", "LSTM", "RNN")
declare(Trait.STEPS, "com.microsoft::DynamicQuantizeLSTM")
declare(Trait.LAYER, "GRU", "LSTM", "RNN")
