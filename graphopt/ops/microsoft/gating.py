"""The gates, mixers and recurrent states that ONNX Runtime has for recent language models."""

from __future__ import annotations

from graphopt.ir import DType, Shape
from graphopt.ops.core.operands import expect, named_dtype, positive, shape_of
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import Result, shape_rule
from graphopt.symbolic import divisible, product


@shape_rule("com.microsoft::BranchwiseRMSNorm", "com.microsoft::HyperConnectionPostMix")
@shape_rule("com.microsoft::EngramGate", "com.microsoft::LinearAttentionGate")
@shape_rule("com.microsoft::GatedAdd", "com.microsoft::ScaledSiLU")
def gated(op: Site, x: Shape) -> list[Result]:
    return [x, x]


@shape_rule("com.microsoft::HyperConnectionPreMix")
def mix_streams(op: Site, x: Shape) -> Shape:
    if not op.attr("num_branches"):
        op.rank(x, "the streams", 2)
        return (*x[:-2], x[-1])
    op.rank(x, "the streams", 1)
    branches = positive(op, "num_branches")
    op.require(divisible(x[-1], branches), "{} features don't form {} branches", x[-1], branches)
    return (*x[:-1], x[-1] // branches)


@shape_rule("com.microsoft::MoEGroupRouter", dtype=[None, DType.FLOAT, DType.FLOAT])
def group_router(op: Site, x: Shape, bias: Shape) -> list[Result]:
    op.rank(x, "the logits", 1)
    op.rank(bias, "expert_bias", 1, 1)
    return [(product(x[:-1]), bias[0])] * 3


@shape_rule("com.microsoft::GatedDeltaNet", dtype=[None, DType.FLOAT, DType.FLOAT])
def gated_delta_net(op: Site, query: Shape, key: Shape | None, value: Shape | None) -> list[Result]:
    state = shape_of(op, 6)
    if state is not None:
        op.rank(state, "initial_state", 4, 4)
    if value is None:  # The query packs all three, and only the state tells them apart.
        return [state and (*query[:-1], *state[1:3]), state]
    op.rank(query, "the query", 3, 4)
    op.rank(value, "the value", len(query), len(query))
    if state is None and len(query) == 4:
        state = (query[0], *value[2:], query[3])
    elif state is None and (offsets := shape_of(op, 3)):
        state = (op.size(offsets[0] - 1), *value[1:], query[2])
    return [value, state]


@shape_rule("com.microsoft::VarlenCausalConvWithState")
def packed_causal_conv(
    op: Site, x: Shape, w: Shape, offsets: Shape, bias: Shape | None, state: Shape
) -> list[Result]:
    op.rank(x, "the input", 2, 2)
    op.rank(state, "initial_state", 3, 3)
    expect(op, 1, "the weight", x[1], 1, None)
    return [x, state, (state[0], op.attr("state_update_capacity", 0), x[1])]


@shape_rule("com.microsoft::GatherPacked", dtype=named_dtype("output_dtype", DType.BFLOAT16))
def gather_packed(op: Site, table: Shape, indices: Shape) -> Shape:
    op.rank(table, "the table", 2, 2)
    return (*indices, positive(op, "K"))
