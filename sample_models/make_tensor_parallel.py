"""Write a transformer block, split between two ranks, next to this file. Needs only onnx."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

FOLDER = Path(__file__).parent / "tensor_parallel"
RANKS, WIDTH, HEAD, HIDDEN = 2, 16, 4, 32

# Each rank has half of the heads and half of the hidden units. The two projections back to the
# full width therefore give partial sums, which an AllReduce adds up.
BLOCK = """
<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
block (float[batch, sequence, 16] x) => (float[batch, sequence, 16] y)
<int64[4] split_heads = {{0, 0, {heads}, 4}}, int64[3] join_heads = {{0, 0, {width}}},
 float scale = {{0.5}}>
{{
    [norm1] normed = LayerNormalization(x, norm1_gain, norm1_bias)
    [q_proj] q = MatMul(normed, q_weight)
    [k_proj] k = MatMul(normed, k_weight)
    [v_proj] v = MatMul(normed, v_weight)
    [q_split] q_heads = Reshape(q, split_heads)
    [k_split] k_heads = Reshape(k, split_heads)
    [v_split] v_heads = Reshape(v, split_heads)
    [q_turn] queries = Transpose<perm = [0, 2, 1, 3]>(q_heads)
    [k_turn] keys = Transpose<perm = [0, 2, 3, 1]>(k_heads)
    [v_turn] values = Transpose<perm = [0, 2, 1, 3]>(v_heads)
    [score] scores = MatMul(queries, keys)
    [rescale] scaled = Mul(scores, scale)
    [softmax] attention = Softmax(scaled)
    [attend] attended = MatMul(attention, values)
    [turn_back] by_token = Transpose<perm = [0, 2, 1, 3]>(attended)
    [join] context = Reshape(by_token, join_heads)
    [o_proj] projected = MatMul(context, o_weight)
    [o_reduce] reduced = com.microsoft.AllReduce(projected)
    [o_shift] shifted = Add(reduced, o_bias)
    [residual1] hidden = Add(x, shifted)

    [norm2] normed2 = LayerNormalization(hidden, norm2_gain, norm2_bias)
    [up_proj] up = MatMul(normed2, up_weight)
    [up_shift] up_shifted = Add(up, up_bias)
    [activate] active = Relu(up_shifted)
    [down_proj] down = MatMul(active, down_weight)
    [down_reduce] down_reduced = com.microsoft.AllReduce(down)
    [down_shift] down_shifted = Add(down_reduced, down_bias)
    [residual2] y = Add(hidden, down_shifted)
}}
"""

# The whole shape of each weight, and the axis along which the ranks share it out.
WEIGHTS = {
    **{f"norm{n}_{part}": ((WIDTH,), None) for n in (1, 2) for part in ("gain", "bias")},
    **{f"{name}_weight": ((WIDTH, WIDTH), 1) for name in "qkv"},
    "o_weight": ((WIDTH, WIDTH), 0),
    "o_bias": ((WIDTH,), None),
    "up_weight": ((WIDTH, HIDDEN), 1),
    "up_bias": ((HIDDEN,), 0),
    "down_weight": ((HIDDEN, WIDTH), 0),
    "down_bias": ((WIDTH,), None),
}


def block(rank: int, ranks: int = RANKS) -> onnx.ModelProto:
    model = onnx.parser.parse_model(
        BLOCK.format(heads=WIDTH // HEAD // ranks, width=WIDTH // ranks)
    )
    rng = np.random.default_rng(0)
    for name, (shape, axis) in WEIGHTS.items():
        whole = rng.normal(0, 0.3, shape).astype(np.float32)
        part = whole if axis is None else np.split(whole, ranks, axis)[rank]
        model.graph.initializer.append(onnx.numpy_helper.from_array(part, name))
    return model


def without(model: onnx.ModelProto, collective: str) -> onnx.ModelProto:
    (dropped,) = (node for node in model.graph.node if node.name == collective)
    for node in model.graph.node:
        node.input[:] = [dropped.input[0] if n == dropped.output[0] else n for n in node.input]
    model.graph.node.remove(dropped)
    return model


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    onnx.save(without(without(block(0, 1), "o_reduce"), "down_reduce"), FOLDER / "block.onnx")
    for rank in range(RANKS):
        onnx.save(block(rank), FOLDER / f"block_rank{rank}.onnx")
        onnx.save(without(block(rank), "o_reduce"), FOLDER / f"unreduced_rank{rank}.onnx")


if __name__ == "__main__":
    main()
