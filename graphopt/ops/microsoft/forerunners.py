"""Operators that ONNX Runtime had before the standard did, or that the standard dropped."""

from __future__ import annotations

from graphopt.ir import DType, Shape
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import choice, integers, positive, shape_of
from graphopt.ops.core.rules import Dims, Ints
from graphopt.ops.core.site import Site
from graphopt.ops.core.sliding import windows_of
from graphopt.ops.core.table import Result, like, shape_rule
from graphopt.ops.standard.indexing import gather_nd
from graphopt.ops.standard.products import matmul
from graphopt.ops.standard.slicing import pad, slice_
from graphopt.symbolic import at_most

shape_rule("com.microsoft::GatherND")(gather_nd)
shape_rule("com.microsoft::Pad")(pad)
shape_rule("DynamicSlice")(slice_)


@shape_rule("com.microsoft::SampleOp", "MemcpyFromHost", "MemcpyToHost")
def copied(op: Site, x: Fact) -> Result:
    return x.type


@shape_rule("Crop")
def crop(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 4, 4)
    if op.attr("scale"):
        return (*x[:2], *integers(op, "scale", 2, 0))
    left, top, right, bottom = integers(op, "border", 4, 0, required=True)
    return (*x[:2], op.size(x[2] - top - bottom), op.size(x[3] - left - right))


@shape_rule("com.microsoft::Unique", dtype=[None, DType.INT64, DType.INT64])
def unique(op: Site, x: Shape) -> list[Result]:
    op.rank(x, "the input", 1, 1)
    found = (op.data_dependent(0, hi=x[0]),)
    return [found, x, found]


@shape_rule("com.microsoft::UnfoldTensor")
def unfold(op: Site, x: Shape) -> Shape:
    axis, size = op.axis(op.attr("dim", -1), len(x)), positive(op, "size")
    op.require(at_most(size, x[axis]), "a window of {} doesn't fit into {}", size, x[axis])
    count = (x[axis] - size) // positive(op, "step", 1) + 1
    return (*x[:axis], op.size(count), *x[axis + 1 :], size)


@shape_rule("com.microsoft::ConvTransposeWithDynamicPads")
def conv_transpose_with_pads(op: Site, x: Shape, w: Shape, pads: Dims) -> Shape | None:
    op.rank(x, "the input", 3)
    op.rank(w, "the weight", len(x), len(x))
    if op.attr("auto_pad", "NOTSET") != "NOTSET":
        return None
    count = len(x) - 2
    op.same(len(pads), 2 * count, "the numbers of pads given and needed")
    extras = integers(op, "output_padding", count, 0)
    sizes = (
        op.size(window.reach(x[2 + i]) + extras[i] - pads[i] - pads[count + i])
        for i, window in enumerate(windows_of(op, w[2:]))
    )
    return (x[0], w[1] * positive(op, "group", 1), *sizes)


@shape_rule("com.microsoft::AttnLSTM")
def attention_lstm(op: Site, x: Shape) -> list[Result]:
    op.rank(x, "the input", 3, 3)
    both_ways = choice(op, "direction", "forward", "reverse", "bidirectional") == "bidirectional"
    state = (2 if both_ways else 1, x[1], positive(op, "hidden_size"))
    return [(x[0], *state), state, state]


@shape_rule("com.microsoft::WordConvEmbedding", dtype=like(1))
def word_conv_embedding(op: Site, words: Shape, w: Shape) -> Shape:
    op.rank(words, "the sequence", 2, 2)
    op.rank(w, "the weight", 4, 4)
    return (words[0], w[0])


@shape_rule("com.microsoft::MatMulFpQ4")
def matmul_with_blob(op: Site, a: Shape, blob: Fact, b: Ints) -> Shape:
    return matmul(op, a, b)


@shape_rule("com.microsoft::SparseToDenseMatMul", dtype=like(1))
def sparse_matmul(op: Site, a: Fact, b: Shape) -> Shape:
    """A sparse input has no known shape, unless it is a constant."""
    op.rank(b, "B", 2, 2)
    rows = shape_of(op, 0)
    count = rows[-1 if op.attr("transA") else 0] if rows else op.data_dependent(0)
    return (count, b[0 if op.attr("transB") else 1])
