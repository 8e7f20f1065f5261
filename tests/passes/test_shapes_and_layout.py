"""Shape arithmetic, idle nodes, and runs of layout operators.

A case is a body over the inputs below, of which the model gets those that it names. `[1, 2]` as
an operand is an int64 vector, `#1` an int64 scalar, `#1.5` a float, and `@4x8` a float weight.
"""

# ruff: noqa: E501
import re

import numpy as np
import pytest
from onnx.helper import make_tensor_value_info

from tests.rewriting import assert_becomes, assert_never_fires, operators, optimized
from tests.support import Inferred, parse

INPUTS = {
    "x": "float[B, S, 8]",
    "x2": "float[B, S, 8]",
    "fixed": "float[2, 6, 4]",
    "m": "float[B, 6]",
    "m2": "float[B, 2]",
    "column": "float[B, 1]",
    "row": "float[8]",
    "v": "float[S]",
    "other": "float[T]",
    "ids": "float[B, S]",
    "image": "float[1, 2, 4, 4]",
    "heads": "float[B, 2, S, 16]",
    "flag": "bool",
}
MAX = 2**63 - 1
SIZES = "s = Shape(x) b = Gather(s, [0]) n = Gather(s, [1]) "


def model(body, opset=18):
    constants, rng = {}, np.random.default_rng(0)

    def constant(match):
        text = match[0]
        if text[0] == "[":
            declared, data = f"int64[{text.count(',') + 1}]", text[1:-1]
        elif text[0] == "#":
            declared, data = "float" if "." in text else "int64", text[1:]
        else:
            dims = [int(dim) for dim in text[1:].split("x")]
            declared = f"float{dims}"
            data = ", ".join(f"{n:.2f}" for n in rng.uniform(0.5, 1.5, np.prod(dims)))
        return constants.setdefault((declared, data), f"k{len(constants)}")

    body = re.sub(r"(?<![=\w])\[[-\d, ]+\]|#[-\d.]+|@[\dx]+", constant, body)
    inputs = [f"{kind} {name}" for name, kind in INPUTS.items() if re.search(rf"\b{name}\b", body)]
    weights = [f"{declared} {name} = {{{data}}}" for (declared, data), name in constants.items()]
    text = f"({', '.join(inputs)}) => () <{', '.join(weights)}> {{ {body} }}"
    proto = parse(text.replace("<>", ""), opset)
    inferred = Inferred(proto)
    for name in sorted({"y", "z"} & inferred.values.keys()):
        dtype, shape = inferred[name].type
        proto.graph.output.append(make_tensor_value_info(name, dtype, [None] * len(shape)))
    return proto


def grid(index, updates):
    """m[:, index] = updates, as TorchScript exports it."""
    return f"""s = Shape(m) b = Gather(s, #0) r = Range(#0, b, #1) rows = Reshape(r, [-1, 1])
        all = Add(rows, [{index}]) g = Shape(all) i = Expand(rows, g) j = Expand([{index}], g)
        i1 = Unsqueeze(i, [-1]) j1 = Unsqueeze(j, [-1]) at = Concat<axis=-1>(i1, j1)
        u = Expand({updates}, g) y = ScatterND(m, at, u)"""


def lookup(first, second):
    return f"""s = Shape(ids) b = Gather(s, #0) n = Gather(s, #1) r = Range(#0, b, #1)
        c = Range(#0, n, #1) rows = Unsqueeze(r, [1]) i = Expand(rows, s) j = Expand(c, s)
        i1 = Unsqueeze(i, [-1]) j1 = Unsqueeze(j, [-1]) at = Concat<axis=-1>({first}, {second})
        g = GatherND(ids, at) y = Neg(g)"""


def linear_layers(count):
    layers = (
        f"p{i} = MatMul(h{i}, @8x8) q{i} = Add(p{i}, @8) h{i + 1} = Tanh(q{i})"
        for i in range(count)
    )
    return f"h0 = Abs(x) {' '.join(layers)} y = Softmax<axis=1>(h{count})"


SWAP = "Transpose<perm=[0, 2, 1]>"

REWRITES = [
    # Idle nodes
    ("s = Shape(x) r = Reshape(x, s) e = Expand(r, s) t = Tile(e, [1, 1, 1]) y = Neg(t)", "Neg"),
    (f"a = Slice(x, [0], [{MAX}], [1]) p = Pad(a, [0, 0, 0, 0, 0, 0]) y = Neg(p)", "Neg"),
    ("a = Transpose<perm=[0, 1, 2]>(fixed) c = Concat<axis=0>(a) d = Split(c, [2]) y = Neg(d)", "Neg"),
    ("a = Resize(image, , , [1, 2, 4, 4]) p = MaxPool<kernel_shape=[1, 1]>(a) y = Neg(p)", "Neg"),
    ("a = ReduceMax(column, [1]) y = Neg(a)", "Neg"),
    # Sizes
    (SIZES + "t = Concat<axis=0>(b, n, [-1], [4]) y = Reshape(x, t)", "Reshape"),
    (SIZES + "t = Concat<axis=0>(b, [-1]) y = Reshape(x, t)", "Reshape"),
    ("s = Shape(x) n = Gather(s, #1) y = Unsqueeze(n, [0])", "Shape"),
    ("e = Exp(x) f = Add(e, row) y = Shape(f)", "Shape"),
    ("s = Shape(x) t = Shape(x2) a = ConstantOfShape(s) b = Expand(row, t) y = Concat<axis=0>(a, b)", "Shape ConstantOfShape Expand Concat"),
    (SIZES + "p = Add(n, n) q = Add(p, n) r = Add(q, [1]) w = Sub(r, [1]) y = Abs(w)", "Shape Mul"),
    (SIZES + "t = Concat<axis=0>([3], b, n, [8]) y = Expand(x, t)", "Expand"),
    (SIZES + "e = Sub(n, [1]) y = Slice(x, [0], e, [1])", "Slice"),
    (SIZES + "y = Slice(x, [1], n, [1])", "Slice"),
    # Reshapes and transposes
    ("a = Unsqueeze(x, [0]) b = Unsqueeze(a, [-1]) y = Squeeze(b, [0])", "Unsqueeze"),
    ("a = Reshape(fixed, [12, 4]) b = Unsqueeze(a, [0]) y = Flatten<axis=0>(b)", "Reshape"),
    ("a = Unsqueeze(m, [1]) y = Transpose<perm=[1, 0, 2]>(a)", "Unsqueeze"),
    (f"a = {SWAP}(x) y = Transpose(a)", "Transpose"),
    (f"a = Reshape(fixed, [2, 2, 3, 4]) e = Exp(a) f = Reshape(e, [4, 3, 4]) t = {SWAP}(f) y = Reshape(t, [2, 2, 4, 3])", "Reshape Exp Transpose"),
    (f"a = Reshape(fixed, [4, 3, 4]) t = {SWAP}(a) y = Reshape(t, [2, 2, 2, 2, 3])", "Reshape Transpose"),
    (f"a = {SWAP}(x) r = Reshape(a, [0, 2, 4, -1]) y = Transpose<perm=[0, 1, 3, 2]>(r)", "Reshape Transpose"),
    ("a = ReduceSum<keepdims=0>(x, [1]) y = Unsqueeze(a, [-2])", "ReduceSum"),
    ("a = ArgMax<axis=2>(fixed) y = Squeeze(a, [-1])", "ArgMax"),
    (f"a = {SWAP}(x) y = ReduceSum<keepdims=0>(a, [2])", "ReduceSum"),
    ("a = Unsqueeze(x, [0]) s = Shape(x) t = Gather(s, [1, 0, 2]) y = Reshape<allowzero=1>(a, t)", "Shape Gather Reshape"),
    # Broadcasting
    ("s = Shape(x) e = Expand(row, s) y = Add(x, e)", "Add"),
    ("s = Shape(x) e = ConstantOfShape(s) c = Cos(e) y = Sub(c, x)", "Sub"),
    ("e = Unsqueeze(row, [0, 1]) y = Mul(x, e)", "Mul"),
    ("e = Expand(row, [2, 8]) y = Expand(e, [3, 2, 8])", "Expand"),
    ("t = Transpose(m) e = Unsqueeze(t, [0]) u = Unsqueeze(m, [1]) y = MatMul(u, e)", "Transpose Unsqueeze MatMul"),
    # Slices, Concats and Pads
    ("a = Slice(v, [1], [-1]) y = Slice(a, [2], [-2])", "Slice"),
    (f"a = Slice(v, [1], [6], [0], [2]) y = Slice(a, [1], [{MAX}])", "Slice"),
    ("a = Slice(row, [-2], [-99], [0], [-1]) y = Slice(a, [5], [0], [0], [-2])", "Slice"),
    ("a = Slice(x, [-2], [9], [0]) y = Slice(a, [1], [3], [2])", "Slice"),
    ("a = Gather<axis=2>(x, [7, 1, 3]) y = Gather<axis=-1>(a, [-1, 0])", "Gather"),
    ("a = Gather<axis=2>(x, #3) y = Unsqueeze(a, [2])", "Gather"),
    ("a = Pad(m, [0, 1, 0, 2], #1.5) y = Pad(a, [1, 0], #1.5, [1])", "Pad"),
    ("a = Concat<axis=1>(m, m2) e = Slice(m, [0], [0], [1]) y = Concat<axis=-1>(a, e, m)", "Concat"),
    ("a, b = Split<axis=1>(m, [2, 4]) y = Concat<axis=1>(m2, a, b)", "Concat"),
    ("c = Concat<axis=1>(m2, m) a, b = Split<axis=1>(c, [2, 6]) y = Neg(a) z = Abs(b)", "Neg Abs"),
    ("c = Concat<axis=1>(m2, m) y = Slice(c, [3], [5], [1]) z = Gather<axis=1>(c, #-7)", "Slice Gather"),
    (f"c = Concat<axis=0>(v, other) n = Shape(v) a = Slice(c, n, [{MAX}]) y = Neg(a)", "Neg"),
    ("a, b = Split<axis=1>(m, [2, 4]) y, c = Split<axis=1>(b, [2, 2]) z = Add(a, c)", "Split Add"),
    ("z = Slice(m, [2], [9], [1]) y = Gather<axis=1>(m, [0, 1])", "Split"),
    # Indexing
    ("s = Shape(v) n = Squeeze(s) r = Range(#0, n, #1) g = Gather(v, r) y = Neg(g)", "Neg"),
    (lookup("i1", "j1"), "Neg"),
    (grid(-1, "#2.5"), "Where"),
    (grid(0, "column"), "Slice Concat"),
    ("i = Reshape([0, 1], [2, 1]) n = Neg(fixed) u = ScatterND(fixed, i, n) y = Abs(u)", "Neg Abs"),
    ("u = Unsqueeze(heads, [2]) e = Expand(u, [1, 1, 3, 1, 1]) y = Reshape(e, [0, 6, -1, 16])", "Gather"),
    # Regions
    (f"a = {SWAP}(fixed) r = ReduceMean(a, [-1]) d = Sub(a, r) g = Mul(d, @6) y = {SWAP}(g)", "ReduceMean Sub Mul"),
    (f"a = {SWAP}(x) b = {SWAP}(x2) c = Concat<axis=1>(a, b) p = Pad(c, [0, 1, 0, 0, 0, 2]) e = Slice(p, [1], [9], [1]) f = Softmax(e) y = {SWAP}(f)", "Concat Pad Slice Softmax"),
    (f"a = {SWAP}(x) b, c = Split<axis=1>(a, [4, 4]) d = Mul(b, c) y = Transpose(d)", "Split Mul Transpose"),
    ("a = Reshape(fixed, [48]) e = Exp(a) f = Mul(e, a) y = Reshape(f, [2, 6, 4])", "Exp Mul"),
    (linear_layers(5), "Reshape Abs" + " Gemm Tanh" * 5 + " Shape Reshape Softmax"),
]  # fmt: skip

REFUSALS = [
    ("skip-idle-reshape", "s = Shape(other) y = Expand(column, s)"),
    ("skip-whole-slice", "y = Slice(row, [-1], [-99], [0], [-1])"),
    ("skip-whole-slice", "y = Slice(v, [0], [4])"),
    ("skip-empty-pad", "y = Pad(row, [1, -1])"),
    ("skip-idle-transpose", "y = Transpose<perm=[0, 1, 3, 2]>(image)"),
    ("skip-idle-resize", 'y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(image, @8, , [1, 2, 4, 4])'),
    ("skip-idle-pool", "y = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(image)"),
    ("skip-idle-reduction", "y = ReduceL2(column, [1])"),
    ("skip-idle-reduction", "a = ReduceSum(column, [1]) y = Div(m, a)"),
    # With [0, -1, 4] an empty batch would fail.
    ("make-target-constant", SIZES + "d = Mul(n, [2]) t = Concat<axis=0>(b, d, [4]) y = Reshape(x, t)"),
    ("make-target-constant", SIZES + "t = Concat<axis=0>(n, b, [8]) y = Reshape<allowzero=1>(x, t)"),
    ("merge-reshapes", "a = Unsqueeze(ids, [0]) e = Transpose<perm=[0, 2, 1]>(a) y = Squeeze(e, [0]) z = Neg(e)"),
    ("skip-reshaped-input", "a = Unsqueeze(x, [0]) n = Shape<end=1>(x) t = Concat<axis=0>([0], n, [-1]) y = Reshape(a, t)"),
    ("transpose-without-reshapes", f"a = Reshape(fixed, [2, 8, 3]) t = {SWAP}(a) y = Reshape(t, [2, 4, 6])"),
    ("merge-transposes-across-reshape", f"a = {SWAP}(fixed) r = Reshape(a, [8, 6]) y = Transpose(r)"),
    ("absorb-into-reduction", "a = ReduceSum<keepdims=0>(fixed, [1]) y = Unsqueeze(a, [2])"),
    ("absorb-into-reduction", "z = ReduceSum<keepdims=0>(fixed, [1]) y = Unsqueeze(z, [1])"),
    ("reduce-without-transpose", "a = Transpose(fixed) y = ReduceSum<keepdims=0>(a, [1])"),
    ("make-expansion-constant", "s = Shape(ids) y = Expand(column, s)"),
    ("merge-expansions", "e = Expand(row, [2, 8]) y = Expand(e, [3, 1, 8])"),
    ("leave-to-broadcasting", "s = Shape(x) e = Expand(row, s) y = Add(e, row)"),
    ("leave-to-broadcasting", "s = Shape(x) e = Expand(row, s) y = PRelu(e, x)"),
    ("leave-to-broadcasting", "e = Unsqueeze(row, [1]) y = Add(e, row)"),
    ("leave-batch-to-broadcasting", "e = Unsqueeze(row, [0]) y = MatMul(column, e)"),
    ("expand-last", "z = Expand(row, [2, 8]) y = Exp(z)"),
    ("make-bounds-constant", SIZES + "e = Sub(n, [3]) y = Slice(x, [0], e, [1])"),
    ("merge-slices", "a = Slice(v, [-3], [9]) y = Slice(a, [1], [2])"),
    ("merge-slices", "a = Slice(v, [0], [4]) y = Slice(a, [0], [-1])"),
    ("merge-gathers", "a = Gather<axis=2>(fixed, [3, 1]) y = Gather<axis=1>(a, [1, 0])"),
    ("keep-gathered-axis", "a = Gather<axis=2>(x, #3) y = Unsqueeze(a, [0])"),
    ("merge-pads", "a = Pad(row, [1, 1], #1.5) y = Pad(a, [1, 1])"),
    ("merge-pads", "a = Pad(row, [-1, 0]) y = Pad(a, [1, 1])"),
    ("merge-pads", 'a = Pad<mode="reflect">(row, [1, 1]) y = Pad<mode="reflect">(a, [1, 1])'),
    ("drop-empty-parts", "y = Concat<axis=0>(v, other)"),
    ("merge-concats", "a = Concat<axis=0>(m, m) y = Concat<axis=1>(a, a)"),
    ("undo-split", "a, b = Split<axis=1>(m, [3, 3]) y = Concat<axis=1>(b, a) z = Concat<axis=0>(a, b)"),
    ("undo-concat", "c = Concat<axis=1>(m2, m) y, z = Split<axis=1>(c, [6, 2])"),
    ("take-from-part", "c = Concat<axis=1>(m2, m) y = Slice(c, [1], [5], [1])"),
    ("take-from-part", "c = Concat<axis=0>(v, row) y = Gather(c, #2)"),
    ("merge-splits", "z, b = Split<axis=1>(fixed, [2, 4]) y, c = Split<axis=2>(b, [2, 2])"),
    ("skip-counting-gather", "y = Gather(row, [0, 1, 2, 3, 4, 5, 7, 6])"),
    ("skip-counting-gather-nd", lookup("j1", "i1")),
    ("assign-without-indices", grid(0, "column").replace("ScatterND", 'ScatterND<reduction="add">')),
    ("assign-without-indices", "i = Reshape([1, 0], [2, 1]) n = Neg(fixed) y = ScatterND(fixed, i, n)"),
    ("repeat-by-gather", "u = Unsqueeze(heads, [1]) e = Expand(u, [1, 3, 1, 1, 1]) y = Reshape(e, [0, 6, -1, 16])"),
]  # fmt: skip

UNCHANGED = [
    "y = Slice(m, [0], [2], [1]) z = Slice(m, [3], [6], [1])",
    "y = Slice(m, [0], [2], [1]) z = Slice(m, [2], [5], [1])",
    f"a = {SWAP}(x) y = Exp(a)",
    f"a = {SWAP}(x) b = Add(a, v) y = {SWAP}(b)",
    "a = Reshape(fixed, [8, 6]) e = Softmax(a) y = Reshape(e, [2, 6, 4])",
    "a = Reshape(fixed, [8, 6]) e = Add(a, @6) y = Reshape(e, [2, 6, 4])",
    linear_layers(2),
    "y = Shape(v) z = Shape(other)",
]


@pytest.mark.parametrize(("body", "expected"), REWRITES)
def test_rewrite(body, expected):
    assert_becomes(model(body), expected)


@pytest.mark.parametrize(("rule", "body"), REFUSALS)
def test_guard(rule, body):
    assert_never_fires(rule, model(body))


@pytest.mark.parametrize("body", UNCHANGED)
def test_nothing_to_gain(body):
    assert optimized(model(body))[1] == []


@pytest.mark.parametrize(
    ("opset", "body", "expected"),
    [
        (9, "a = Slice<starts=[1], ends=[-1]>(v) y = Slice<starts=[1], ends=[-1]>(a)", "Slice"),
        (9, "a = Pad<pads=[1, 0]>(v) y = Pad<pads=[1, 2]>(a)", "Pad"),
        (11, "y = Slice(m, [0], [2], [1]) z = Slice(m, [2], [6], [1])", "Split"),
        (11, f"a = {SWAP}(x) r = ReduceSum<axes=[2]>(a) y = {SWAP}(r)", "ReduceSum"),
        (11, f"a = {SWAP}(x) r = Softmax(a) y = {SWAP}(r)", "Transpose Softmax Transpose"),
        (
            11,
            "e = Exp(x) s = Shape(e) n = Gather(s, #1) y = Unsqueeze<axes=[0]>(n)",
            "Shape Gather",
        ),
        (13, linear_layers(5), "Abs" + " MatMul Add Tanh" * 5 + " Softmax"),
    ],
)
def test_older_opsets(opset, body, expected):
    assert_becomes(model(body, opset), expected)


def test_sizes_are_shared_into_branches_but_not_between_them():
    def branch(name, order):
        body = f"{name}s = Shape(x2) {name}n = Shape(other) {name} = Concat<axis=0>({order})"
        return f"g{name} () => (int64[4] {name}) {{ {body} }}"

    body = f"z = Shape(x) y = If<then_branch={branch('p', 'ps, pn')}, else_branch={branch('q', 'qn, qs')}>(flag)"
    assert_becomes(model(body), "Shape If Shape Concat Shape Concat")


def test_quantized_groups_keep_their_operator():
    body = """q = QuantizeLinear(fixed, #0.5) d = DequantizeLinear(q, #0.5)
        r = Reshape(d, [2, 6, 4]) y = QuantizeLinear(r, #0.25)"""
    assert "Reshape" in operators(optimized(model(body))[0].graph)
