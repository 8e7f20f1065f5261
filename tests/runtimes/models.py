"""Models in forms that a runtime refuses or gets wrong, one for each lowering that cures that."""

import numpy as np
from onnx import numpy_helper

from tests.support import parse


def _model(inputs, rank, nodes, **constants):
    """A tuple is the shape of random weights."""
    dims = ", ".join("?" * rank)
    model = parse(f"({inputs}) => (float{f'[{dims}]' * bool(rank)} y) {{ {nodes} }}", 18)
    random = np.random.default_rng(0)
    for name, given in constants.items():
        array = random.normal(size=given) if isinstance(given, tuple) else np.asarray(given)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


IMAGE, ROWS, STEPS = "float[1,2,5,5] x", "float[3,4] x", "float[3,2,4] x"
_BRANCHES = """m = ReduceMax<keepdims=0>(x) c = Greater(m, one) y = If(c) <
    then_branch = t () => (float[3,4] p) { p = Neg(x) },
    else_branch = e () => (float[3,4] q) { q = Tanh(x) }>"""

FOR_OPENCV = {
    "no kernel shape": _model(IMAGE, 4, "y = Conv(x, w)", w=(3, 2, 3, 3)),
    "automatic padding": _model(
        IMAGE, 4, 'y = MaxPool<kernel_shape=[2,2], auto_pad="SAME_LOWER">(x)'
    ),
    "automatic padding of a signal": _model(
        "float[2,3,6] x", 3, 'y = MaxPool<kernel_shape=[3], auto_pad="SAME_UPPER">(x)'
    ),
    "joined product of vectors": _model(
        "float[1] x", 1, "m = Mul(a, x) y = Concat<axis=0>(m, b)", a=[2.0], b=[3.0]
    ),
    "gate of a gelu on another tensor": _model(
        ROWS,
        2,
        "d = Div(x, root) e = Erf(d) s = Add(e, one) n = Abs(x) m = Mul(n, s) y = Mul(m, half)",
        root=1.4142135,
        one=1.0,
        half=0.5,
    ),
    "gate of a mish on another tensor": _model(
        ROWS, 2, "p = Softplus(x) t = Tanh(p) n = Abs(x) y = Mul(n, t)"
    ),
    "uncounted padding": _model(
        IMAGE, 4, "y = AveragePool<kernel_shape=[3,2], pads=[1,0,2,1], strides=[2,1]>(x)"
    ),
    "counted padding": _model(
        IMAGE, 4, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"
    ),
    "transposed line": _model(
        "float[1,2,5] x", 3, "y = ConvTranspose<strides=[2], pads=[0,1]>(x, w)", w=(2, 3, 3)
    ),
    "resize without a mode": _model(IMAGE, 4, "y = Resize(x, , s)", s=[1.0, 1.0, 2.0, 2.0]),
    "cast to an integer": _model(
        ROWS, 2, "m = Mul(x, k) n = Cast<to=7>(m) y = Cast<to=1>(n)", k=3.0
    ),
    "cast to bool": _model(ROWS, 2, "r = Relu(x) b = Cast<to=9>(r) y = Cast<to=1>(b)"),
    "constant mask": _model(ROWS, 2, "y = Where(m, x, k)", m=np.eye(3, 4) > 0, k=-np.inf),
    "vector in a matrix": _model("float[4,4] x, float[4] v", 2, "y = Sub(x, v)"),
    "vector and constant": _model("float[4] x", 1, "y = Mul(x, k)", k=(4,)),
    "vector product": _model(ROWS, 1, "y = MatMul(x, k)", k=(4,)),
    "row and vector": _model(f"{ROWS}, float[4] v", 1, "r = Gather(x, i) y = Add(v, r)", i=1),
    "stretched minimum": _model(f"{STEPS}, float[3,1,4] v", 3, "y = Min(x, v)"),
    "computed bias": _model(f"{STEPS}, float[4] b", 3, "y = LayerNormalization(x, k, b)", k=(4,)),
    "scale for each sample": _model(
        f"{STEPS}, float[3,1,1] g",
        3,
        "m = ReduceMean(x, a) d = Sub(x, m) p = Pow(d, two) v = ReduceMean(p, a) e = Add(v, k) "
        "s = Sqrt(e) n = Div(d, s) t = Mul(n, g) y = Add(t, g)",
        a=[2],
        two=2.0,
        k=0.1,
    ),
    "softmax of a vector": _model("float[4] x", 1, "y = Softmax(x)"),
    "constant rows": _model(STEPS, 3, "y = Concat<axis=0>(x, k)", k=(1, 2, 4)),
    "constant twice": _model(ROWS, 2, "y = Concat<axis=1>(k, x, k)", k=(3, 1)),
    "joined vectors": _model("float[4] x", 1, "r = Add(x, x) y = Concat<axis=0>(x, r)"),
    "gather from a vector": _model("float[4] x", 2, "y = Gather(x, i)", i=[[3, 0]]),
    "expanded vector": _model("float[4] x", 2, "y = Expand(x, s)", s=[2, 4]),
    "reshaped scalar": _model("float x", 2, "y = Reshape(x, s)", s=[1, 1]),
    "three axes": _model("float[6,4,4,3] x", 4, "y = ReduceMean(x, a)", a=[1, 2, 3]),
    "gelu in another order": _model(
        ROWS,
        2,
        "d = Div(x, k) e = Erf(d) s = Add(one, e) m = Mul(x, s) y = Mul(m, k)",
        k=2.0,
        one=1.0,
    ),
    "crossed bounds": _model(ROWS, 2, "y = Clip(x, low, high)", low=2.0, high=1.0),
    "repeated channel": _model(IMAGE, 4, 'y = Pad<mode="edge">(x, p)', p=[0, 1, 0, 0, 0, 0, 1, 0]),
    "index and bound": _model(
        ROWS, 2, "g = Gather<axis=1>(x, i) s = Slice(x, i, j, i) y = Add(g, s)", i=[1], j=[3]
    ),
    "operand and padding": _model(ROWS, 2, "m = Max(x, k) y = Pad(m, p, k)", k=0.5, p=[0, 1, 0, 1]),
    "returned part of a mish": parse(
        """(float[3,4] x) => (float[3,4] y, float[3,4] p)
        { p = Softplus(x) t = Tanh(p) y = Mul(x, t) }""",
        13,
    ),
    "returned part of a softmax": parse(
        """(float[3,4] x) => (float[3,4] y, float[3,4] e) <int64[1] a = {1}>
        { t = ReduceMax<axes=[1]>(x) d = Sub(x, t) e = Exp(d) s = ReduceSum(e, a)
        y = Div(e, s) }""",
        13,
    ),
    "returned part of a log softmax": parse(
        """(float[3,4] x) => (float[3,4] y, float[3,1] s) <int64[1] a = {1}>
        { t = ReduceMax<axes=[1]>(x) d = Sub(x, t) e = Exp(d) s = ReduceSum(e, a) l = Log(s)
        y = Sub(d, l) }""",
        13,
    ),
    "sum of huge exponentials": _model(
        ROWS, 2, "h = Add(x, k) y = ReduceLogSumExp(h, a)", k=200.0, a=[1]
    ),
    "branches": _model(ROWS, 2, _BRANCHES, one=1.0),
    "rnn": _model(
        STEPS, 4, 'y = RNN<hidden_size=5, direction="reverse">(x, w, r)', w=(1, 5, 4), r=(1, 5, 5)
    ),
    **{
        f"gru {linear}": _model(
            STEPS,
            4,
            f'y = GRU<hidden_size=2, direction="bidirectional", linear_before_reset={linear}>'
            "(x, w, r, b)",
            w=(2, 6, 4),
            r=(2, 6, 2),
            b=(2, 12),
        )
        for linear in (0, 1)
    },
    "lstm with a state": _model(
        f"{STEPS}, float[1,2,3] h",
        3,
        "all, last, cell = LSTM<hidden_size=3>(x, w, r, b, , h, h) y = Add(last, cell)",
        w=(1, 12, 4),
        r=(1, 12, 3),
        b=(1, 24),
    ),
}

_ATTEND = "m = MatMul(q, k) d = Div(m, two) s = Softmax(d) a = MatMul(s, v)"
_HEADS = "float[3,2,8] x, float[3,2,4,3] k, float[3,2,3,4] v"
_SWAP = "Transpose<perm=[0,2,1,3]>"

FOR_OPENVINO = {
    **{
        f"as many heads as tokens, swapped {where}": _model(
            _HEADS,
            4,
            f"r = Reshape(x, h) q = {before}(r) {_ATTEND} y = {after}(a)",
            h=[3, 2, 2, 4],
            two=2.0,
        )
        for where, before, after in (
            ("before", _SWAP, "Identity"),
            ("after", "Identity", _SWAP),
            ("twice", _SWAP, _SWAP),
        )
    },
    "heads swapped around an Attention": parse(
        f"""(float[3,2,8] x, float[3,2,2,4] k, float[3,2,2,4] v) => (float[3,2,2,4] y)
        <int64[4] h = {{3, 2, 2, 4}}>
        {{ r = Reshape(x, h) q = {_SWAP}(r) a = Attention(q, k, v) y = {_SWAP}(a) }}""",
        23,
    ),
    "expanded mask": parse(
        """(float[1,2,3,4] q, float[1,2,3,4] k, float[3] m) => (float[1,2,3,4] y)
        <int64[2] s = {3, 3}> { e = Expand(m, s) y = Attention(q, k, k, e) }""",
        23,
    ),
    **{
        f"quotient of {name}": _model(
            "float[N,8] x",
            2,
            f"m = Mul(x, k) n = Cast<to=7>(m) {nodes} q = Div(r, d) y = Cast<to=1>(q)",
            k=9.0,
            d=[[5]],
            a=[0],
        )
        for name, nodes in (
            ("a sum", "s = ReduceSum(n, a) r = Neg(s)"),
            ("a product", "t = Transpose(n) r = MatMul(t, n)"),
            ("a count of elements", "r = Size(x)"),
        )
    },
    **{
        f"strided points behind {name}": _model(
            "float[1,2,8] x",
            3,
            f"a = Conv(x, v) b = {before} y = Conv<strides=[2], pads={pads}>(b, w)",
            v=(2, 2, 2),
            w=(2, 2, 1),
            p=[0, 0, 1, 0, 0, 1],
        )
        for name, before, pads in (("pads", "Relu(a)", [0, 1]), ("a Pad", "Pad(a, p)", [0, 0]))
    },
    "loop that never starts": _model(
        "float[2] x",
        2,
        """m = ReduceMax<keepdims=0>(x) c = Greater(m, k)
        last, y = Loop(n, c, x) <body = b (int64 i, bool go, float[2] a)
        => (bool on, float[2] r, float[2] s) { on = Identity(go) r = Add(a, a) s = Neg(a) }>""",
        n=3,
        k=1e9,
    ),
    "scan that reads from outside": _model(
        f"{ROWS}, float[4] v",
        1,
        """y = Scan<num_scan_inputs=1,
        body = b (float[4] a, float[4] row) => (float[4] r) { r = Sum(a, row, v) }>(v, x)""",
    ),
    "nested scans": _model(
        f"{STEPS}, float[4] v",
        1,
        """y = Scan<num_scan_inputs=1, body = b (float[4] a, float[2,4] rows) => (float[4] r) {
        r = Scan<num_scan_inputs=1,
        body = c (float[4] p, float[4] q) => (float[4] s) { s = Add(p, q) }>(a, rows) }>(v, x)""",
    ),
    "output through a branch": parse(
        """(float[2] x, bool c) => (float[2] a, float[2] y) { a = Neg(x) y = If(c) <
        then_branch = t () => (float[2] p) { p = Identity(a) },
        else_branch = e () => (float[2] q) { q = Sin(a) }> }""",
        18,
    ),
    "window behind the image": _model(
        "float[1,2,6,6] x", 4, "y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)"
    ),
}

LOWERED = {"opencv4": FOR_OPENCV, "openvino": FOR_OPENVINO}
