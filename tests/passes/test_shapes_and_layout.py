"""Shape arithmetic, idle nodes, and runs of layout operators, under all passes together."""

# ruff: noqa: E501

import pytest

from graphopt.runtimes import load_target
from tests.passes.notation import model
from tests.rewriting import assert_becomes, assert_unchanged, operators, optimized

SIZES = "s = Shape(x) b = Gather(s, [0]) n = Gather(s, [1]) "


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


REWRITES = [
    # Idle nodes
    ("s = Shape(x) r = Reshape(x, s) e = Expand(r, s) t = Tile(e, [1, 1, 1]) y = Neg(t)", "Neg"),
    ("a = Slice(x, [0], [MAX], [1]) p = Pad(a, [0, 0, 0, 0, 0, 0]) y = Neg(p)", "Neg"),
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
    ("a = SWAP(x) y = Transpose(a)", "Transpose"),
    ("a = Reshape(fixed, [2, 2, 3, 4]) e = Exp(a) f = Reshape(e, [4, 3, 4]) t = SWAP(f) y = Reshape(t, [2, 2, 4, 3])", "Reshape Exp Transpose"),
    ("a = Reshape(fixed, [4, 3, 4]) t = SWAP(a) y = Reshape(t, [2, 2, 2, 2, 3])", "Reshape Transpose"),
    ("a = SWAP(x) r = Reshape(a, [0, 2, 4, -1]) y = Transpose<perm=[0, 1, 3, 2]>(r)", "Reshape Transpose"),
    ("a = ReduceSum<keepdims=0>(x, [1]) y = Unsqueeze(a, [-2])", "ReduceSum"),
    ("a = ArgMax<axis=2>(fixed) y = Squeeze(a, [-1])", "ArgMax"),
    ("a = SWAP(x) y = ReduceSum<keepdims=0>(a, [2])", "ReduceSum"),
    ("a = Unsqueeze(x, [0]) s = Shape(x) t = Gather(s, [1, 0, 2]) y = Reshape<allowzero=1>(a, t)", "Shape Gather Reshape"),
    # Broadcasting
    ("s = Shape(x) e = Expand(row, s) y = Add(x, e)", "Add"),
    ("s = Shape(x) e = ConstantOfShape(s) c = Cos(e) y = Sub(c, x)", "Sub"),
    ("e = Unsqueeze(row, [0, 1]) y = Mul(x, e)", "Mul"),
    ("e = Expand(row, [2, 8]) y = Expand(e, [3, 2, 8])", "Expand"),
    ("t = Transpose(m) e = Unsqueeze(t, [0]) u = Unsqueeze(m, [1]) y = MatMul(u, e)", "Transpose Unsqueeze MatMul"),
    # Slices, Concats and Pads
    ("a = Slice(v, [1], [-1]) y = Slice(a, [2], [-2])", "Slice"),
    ("a = Slice(v, [1], [6], [0], [2]) y = Slice(a, [1], [MAX])", "Slice"),
    ("a = Slice(row, [-2], [-99], [0], [-1]) y = Slice(a, [5], [0], [0], [-2])", "Slice"),
    ("a = Slice(x, [-2], [9], [0]) y = Slice(a, [1], [3], [2])", "Slice"),
    ("a = Gather<axis=2>(x, [7, 1, 3]) y = Gather<axis=-1>(a, [-1, 0])", "Gather"),
    ("a = Gather<axis=2>(x, #3) y = Unsqueeze(a, [2])", "Gather"),
    ("a = Pad(m, [0, 1, 0, 2], #1.5) y = Pad(a, [1, 0], #1.5, [1])", "Pad"),
    ("a = Concat<axis=1>(m, m2) e = Slice(m, [0], [0], [1]) y = Concat<axis=-1>(a, e, m)", "Concat"),
    ("a, b = Split<axis=1>(m, [2, 4]) y = Concat<axis=1>(m2, a, b)", "Concat"),
    ("c = Concat<axis=1>(m2, m) a, b = Split<axis=1>(c, [2, 6]) y = Neg(a) z = Abs(b)", "Neg Abs"),
    ("c = Concat<axis=1>(m2, m) y = Slice(c, [3], [5], [1]) z = Gather<axis=1>(c, #-7)", "Slice Gather"),
    ("c = Concat<axis=0>(v, other) n = Shape(v) a = Slice(c, n, [MAX]) y = Neg(a)", "Neg"),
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
    ("a = SWAP(fixed) r = ReduceMean(a, [-1]) d = Sub(a, r) g = Mul(d, @6) y = SWAP(g)", "ReduceMean Sub Mul"),
    ("a = SWAP(x) b = SWAP(x2) c = Concat<axis=1>(a, b) p = Pad(c, [0, 1, 0, 0, 0, 2]) e = Slice(p, [1], [9], [1]) f = Softmax(e) y = SWAP(f)", "Concat Pad Slice Softmax"),
    ("a = SWAP(x) b, c = Split<axis=1>(a, [4, 4]) d = Mul(b, c) y = Transpose(d)", "Split Mul Transpose"),
    ("a = Reshape(fixed, [48]) e = Exp(a) f = Mul(e, a) y = Reshape(f, [2, 6, 4])", "Exp Mul"),
]  # fmt: skip

UNCHANGED = [
    "y = Slice(m, [0], [2], [1]) z = Slice(m, [3], [6], [1])",
    "y = Slice(m, [0], [2], [1]) z = Slice(m, [2], [5], [1])",
    "a = SWAP(x) y = Exp(a)",
    "a = SWAP(x) b = Add(a, v) y = SWAP(b)",
    "a = Reshape(fixed, [8, 6]) e = Softmax(a) y = Reshape(e, [2, 6, 4])",
    "a = Reshape(fixed, [8, 6]) e = Add(a, @6) y = Reshape(e, [2, 6, 4])",
    linear_layers(2),
    "y = Shape(v) z = Shape(other)",
]


@pytest.mark.parametrize(("body", "expected"), REWRITES)
def test_rewrite(body, expected):
    assert_becomes(model(body), expected, target=load_target("onnxruntime"))


@pytest.mark.parametrize("body", UNCHANGED)
def test_nothing_to_gain(body):
    assert optimized(model(body))[1] == []


@pytest.mark.parametrize(
    ("opset", "body", "expected"),
    [
        (9, "a = Slice<starts=[1], ends=[-1]>(v) y = Slice<starts=[1], ends=[-1]>(a)", "Slice"),
        (9, "a = Pad<pads=[1, 0]>(v) y = Pad<pads=[1, 2]>(a)", "Pad"),
        (11, "y = Slice(m, [0], [2], [1]) z = Slice(m, [2], [6], [1])", "Split"),
        (11, "a = SWAP(x) r = ReduceSum<axes=[2]>(a) y = SWAP(r)", "ReduceSum"),
        (11, "a = SWAP(x) r = Softmax(a) y = SWAP(r)", "Transpose Softmax Transpose"),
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


def test_batches_are_flattened_only_on_request():
    flat = "Reshape Abs" + " Gemm Tanh" * 5 + " Shape Reshape Softmax"
    assert_becomes(
        model(linear_layers(5)), flat, enable=["flatten-batches"], target=load_target("onnxruntime")
    )
    assert_unchanged(model(linear_layers(5)))
