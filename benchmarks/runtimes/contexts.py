"""Probes of what depends on a node's neighbours, or holds for every operator."""

from __future__ import annotations

from benchmarks.runtimes.probes import Probe, Snippet, w, x
from benchmarks.runtimes.samples import BINARY, CUBE, CUTTING, VECTORS
from graphopt.ir import DType


def _snippet(nodes: str, more_outputs: str = "") -> Snippet:
    return Snippet(
        f"""(float[2,2,2] x) => (float[2,2,2] y{more_outputs})
        <float one = {{1}}, float two = {{2}}, float half = {{0.5}}, float root = {{1.4142135}},
        float a = {{0.044715}}, float[2] c = {{1, 2}}, float[2,2] k = {{1, 2, 3, 5}},
        int64[1] first = {{1}}, int64[1] last = {{2}}, int64[2] both = {{1, 2}}> {{ {nodes} }}"""
    )


def _attention(queries: str, last: str) -> Snippet:
    return Snippet(
        f"""(float[3,2,8] x, float[3,2,4,3] k, float[3,2,3,4] v) => (float[3,2,2,4] y)
        <float two = {{2}}, int64[4] heads = {{3, 2, 2, 4}}> {{ {queries}  m = MatMul(q, k)
        d = Div(m, two)  s = Softmax<axis=3>(d)  a = MatMul(s, v)  y = {last}(a) }}"""
    )


_ERF = "d = Div(x, root)  e = Erf(d)"
_BIASED = "m = MatMul(x, k)  y = Add(m, c)"
_PEAKLESS = "t = ReduceMax<axes=[1]>(x)  d = Sub(x, t)  e = Exp(d)"
_EXPONENTIALS = [
    f"t = ReduceMax{peak}  d = Sub(x, t)  e = Exp(d)  s = ReduceSum{total}"
    for peak in ("<axes=[2]>(x)", "(x, last)")
    for total in ("<axes=[2]>(e)", "(e, last)")
]

_CHOICE = """(float[2,3] x, float f) => (float[2,3] a, float[2,3] y) {{
    a = Neg(x)  c = Greater(f, f)
    y = If(c) <then_branch = t () => (float[2,3] p) {{ p = {}(a) }},
               else_branch = e () => (float[2,3] q) {{ q = {}(a) }}> }}"""

_STACKING = """(float[2] x, float f) => (float[?,?] y) <int64 n = {{{}}}> {{ c = {}
    size = Shape(x)  last, y = Loop(n, c, x) <body = b (int64 i, bool go, float[2] a)
    => (bool on, float[2] r, float[{}] s) {{ on = Identity(go)  r = Add(a, a)  s = {} }}> }}"""
_SCAN = """(float[3,2,2] x, float[2,2] f) => (float[2,2] y) {{ y = Scan<num_scan_inputs = 1,
    body = b (float[2,2] a, float[2,2] item) => (float[2,2] r) {{ {} }}>(f, x) }}"""
_INNER_SCAN = """u, r = Scan<num_scan_inputs = 2, body = c (float[2] p, float[2] q)
    => (float[2] s, float[2] t) { s = Neg(p)  t = Add(p, q) }>(a, item)"""
_STRIDED = """(float[1,1,8] x) => (float[1,1,?] y) <float[1,1,2] k = {{1, 2}},
    float[1,1,1] one = {{2}}, int64[6] p = {{0, 0, 1, 0, 0, 1}}> {{ a = Conv<kernel_shape=[2]>(x, k)
    b = {}  y = Conv<kernel_shape=[1], strides=[2], pads={}>(b, one) }}"""
_HEADS = """(float[3,2,2,4] q, float[3,2,2,4] k, float[3,2,2,4] v, float[2] m)
    => (float[3,2,2,4] y) <int64[1] first = {{0}}, int64[2] square = {{2, 2}}> {{ {} }}"""

# OpenVINO divides as floats at the end of these, and then rounds. Its Size is a ReduceProd.
_ROUNDING = (
    "Einsum|MatMul|ReduceL1|ReduceL2|ReduceMax|ReduceMean|ReduceMin|ReduceProd|ReduceSum|"
    "ReduceSumSquare|Resize|Size"
)
_QUOTIENT = """(float[2,2] x) => (float[?,?] y) <int32[2,2] k = {{5, 5, 7, 9}}, int64 d = {{3}},
    float[2] scales = {{1, 2}}> {{ s = Sign(x)  a = Abs(s)  i = Cast<to=6>(a)  n = Mul(i, k)
    r = {}  w = Cast<to=7>(r)  q = Div(w, d)  y = Cast<to=1>(q) }}"""

# Importers fuse patterns, and trip over what nearly is one.
NEIGHBOURS: dict[str, list[tuple[str, Snippet]]] = {
    "Add": [
        (
            "constant(A) and source(B) = Erf",
            _snippet(f"{_ERF}  s = Add(one, e)  m = Mul(x, s)  y = Mul(m, half)"),
        ),
        (
            "source(inputs) = MatMul and constant(inputs) and returned(inputs)",
            _snippet(_BIASED, ", float[2,2,2] m"),
        ),
        (
            "source(inputs) = MatMul and constant(inputs)",
            _snippet(f"{_BIASED}  z = Neg(m)", ", float[2,2,2] z"),
        ),
    ],
    "Attention": [
        (
            "run(attn_mask) = Expand and rank(attn_mask) < 4 and not dynamic(inputs)",
            Snippet(_HEADS.format("e = Expand(m, square)  y = Attention(q, k, v, e)")),
        )
    ],
    "Cast": [(CUTTING, _snippet("f = Floor(x)  n = Cast<to=7>(f)  y = Cast<to=1>(n)"))],
    "Concat": [
        (
            "shared(inputs)",
            Snippet(
                "(float[1,2] x) => (float[1,4] y) <float[1,1] k = {1}> "
                "{ y = Concat<axis=1>(k, x, k) }"
            ),
        ),
        (
            "rank() = 1",
            Snippet(
                "(float[2] v, float[2,3] x) => (float[5] y) <int64 i = {0}> "
                "{ r = Gather(x, i)  y = Concat<axis=0>(v, r) }"
            ),
        ),
        (
            "rank() = 1",
            Snippet("(float[2] v) => (float[4] y) { r = Neg(v)  y = Concat<axis=0>(v, r) }"),
        ),
        (
            "rank() = 1",
            Snippet("(float[2] v) => (float[4] y) { r = Add(v, v)  y = Concat<axis=0>(v, r) }"),
        ),
    ],
    "Conv": [
        (f"strides > 1 and pointwise(W) and {form}", Snippet(_STRIDED.format(before, pads)))
        for form, before, pads in (
            ("pads > 0", "Relu(a)", [1, 1]),
            ("source() = Pad", "Pad(a, p)", [0, 0]),
            ("source() = Pad", "Pad<pads=[0,0,1,0,0,1]>(a)", [0, 0]),
        )
    ],
    "Div": [
        *(
            (
                "source(A) = Exp and source(B) = ReduceSum.ReduceSum",
                _snippet(f"{_PEAKLESS}  s = ReduceSum{last}  u = ReduceSum{first}  y = Div(e, u)"),
            )
            for last, first in (("<axes=[2]>(e)", "<axes=[1]>(s)"), ("(e, last)", "(s, first)"))
        ),
        *(
            (
                "source(A) = Exp and source(B) = ReduceSum and exposed(inputs)",
                _snippet(f"{exponentials}  y = Div(e, s)", ", float[2,2,2] e"),
            )
            for exponentials in _EXPONENTIALS
        ),
        *(
            (
                f"integer() and constant(inputs) and run(inputs) = {_ROUNDING}",
                Snippet(_QUOTIENT.format(call), DType.INT64),
            )
            for call in ("ReduceSum(n)", "MatMul(n, n)", 'Resize<mode="nearest">(n, , scales)')
        ),
    ],
    "If": [
        (f"source({branch}) = Identity and returned(captures)", Snippet(_CHOICE.format(*bodies)))
        for branch, bodies in (
            ("then_branch", ("Identity", "Abs")),
            ("else_branch", ("Abs", "Identity")),
        )
    ],
    "Loop": [
        (
            "computed(cond) and stored(body) != bool",
            Snippet(
                """(float[2] x, float f) => (float[2] y) <int64 n = {1}> { c = Greater(f, f)
                y = Loop(n, c, x) <body = b (int64 i, bool go, float[2] a) => (bool on, float[2] r)
                { on = Constant<value=bool {1}>()  r = Constant<value=float[2] {1, 2}>() }> }"""
            ),
        ),
        (
            "cond = 0 and count(outputs) > 1",
            Snippet(
                """(float[2] x) => (float[2] y) <int64 n = {3}, bool c = {0}> {
                y, all = Loop(n, c, x) <body = b (int64 i, bool go, float[2] a)
                => (bool on, float[2] r, float[2] s)
                { on = Constant<value=bool {1}>()  r = Add(a, a)  s = Neg(a) }> }"""
            ),
        ),
        (
            "constant(M) and computed(cond) and stacks()",
            Snippet(_STACKING.format(3, "Greater(f, f)", 2, "Neg(a)")),
        ),
        (
            "M <= 0 and stacks() and dynamic(outputs)",
            Snippet(_STACKING.format(0, "Constant<value=bool {1}>()", "?", "Tile(x, size)")),
        ),
    ],
    "Mul": [
        (
            "constant(A) and source(B) = Mul.Add.Erf",
            _snippet(f"{_ERF}  s = Add(e, one)  m = Mul(x, s)  y = Mul(half, m)"),
        ),
        (
            "source(inputs) = Tanh.Softplus and exposed(inputs)",
            _snippet("p = Softplus(x)  t = Tanh(p)  y = Mul(x, t)", ", float[2,2,2] p"),
        ),
        *(
            (
                f"source(inputs) = {source} and not rejoins()",
                _snippet(f"{gate}  n = Neg(x)  m = Mul(n, s)  y = Mul(m, half)"),
            )
            for source, gate in (
                ("Add.Erf.Div", f"{_ERF}  s = Add(e, one)"),
                ("Tanh.Softplus", "p = Softplus(x)  s = Tanh(p)"),
                ("Sigmoid", "s = Sigmoid(x)"),
            )
        ),
        *(
            (
                "source(inputs) = Div.Sqrt.Add.ReduceMean and not rank(inputs) = 1",
                _snippet(
                    f"m = ReduceMean{mean.format('x')}  d = Sub(x, m)  "
                    f"p = Pow(d, two)  v = ReduceMean{mean.format('p')}  e = Add(v, a)  "
                    "s = Sqrt(e)  n = Div(d, s)  g = Mul(n, x)  y = Add(g, x)"
                ),
            )
            for mean in ("<axes=[2]>({})", "({}, last)")
        ),
    ],
    "ReduceSum": [
        (
            "source() = Exp and len(axes) > 1",
            _snippet(f"e = Exp(x)  s = ReduceSum{call}  y = Div(e, s)"),
        )
        for call in ("<axes=[1,2]>(e)", "(e, both)")
    ],
    "Scan": [
        ("computed(captures)", Snippet(_SCAN.format("r = Sum(a, item, f)"))),
        ("inside() = Scan", Snippet(_SCAN.format(_INNER_SCAN))),
    ],
    "Sub": [
        (
            "source(B) = Log.ReduceSum.Exp and exposed(inputs)",
            _snippet(f"{exponentials}  l = Log(s)  y = Sub(d, l)", ", float[2,2,1] s"),
        )
        for exponentials in _EXPONENTIALS
    ],
    "Tanh": [
        (
            "source() = Mul.Add.Mul.Mul",
            _snippet(
                "p = Mul(a, x)  q = Mul(x, p)  r = Mul(x, q)  s = Add(x, r)  t = Mul(root, s)  "
                "u = Tanh(t)  v = Add(one, u)  w = Mul(half, v)  y = Mul(x, w)"
            ),
        )
    ],
    # OpenVINO takes the swap of heads and tokens for nothing, where they are as many.
    "Transpose": [
        (
            "source() = Reshape and rank() = 4 and not broadcast()",
            _attention("r = Reshape(x, heads)  q = Transpose<perm=[0,2,1,3]>(r)", "Identity"),
        ),
        (
            "source() = MatMul.Softmax and rank() = 4 and not broadcast()",
            _attention("q = Reshape(x, heads)", "Transpose<perm=[0,2,1,3]>"),
        ),
        (
            "source() = Attention and rank() = 4 and not broadcast()",
            Snippet(
                _HEADS.format(
                    "u = Unsqueeze(q, first)  t = Transpose<perm=[0,1,3,2,4]>(u)  "
                    "s = Squeeze(t, first)  a = Attention(s, k, v)  "
                    "y = Transpose<perm=[0,2,1,3]>(a)"
                )
            ),
        ),
    ],
}

# OpenCV holds a vector as a row or as a column, depending on what made it.
_LINE = """(float[3,3] x, float[3] v) => (float[3] y) <int64 i = {{1}}, float c = {{2}}>
    {{ row = Gather(x, i)  a = Abs(row)  low = Less(v, c)  r = {}  y = Cast<to=1>(r) }}"""
_CALLS = {"Mod": "Mod<fmod=1>(a, {})", "Where": "Where(low, a, {})"}
for op_type in (*BINARY.split(), *_CALLS):
    calls = [_CALLS.get(op_type, op_type + "(a, {})").format(other) for other in "vc"]
    NEIGHBOURS.setdefault(op_type, []).extend(
        (VECTORS, Snippet(_LINE.format(call))) for call in calls
    )

# ONNX has no case that ends in one of these. OpenVINO follows sequences only in some orders.
_SEQUENCES = _snippet(
    """e = SequenceEmpty()  f = SequenceInsert(e, x)  s = SequenceConstruct(x, x)
    m = ReduceMax<keepdims=0>(x)  sign = Sign(m)  i = Cast<to=7>(sign)  t = SequenceErase(s, i)
    p = SequenceAt(s, i)  n = SequenceLength(t)  l = Cast<to=1>(n)
    q = ConcatFromSequence<axis=0>(f)  r = ConcatFromSequence<axis=0>(t)  y = Sum(p, q, r, l)"""
)
CONTAINERS = {
    **{f"Sequence{name}": _SEQUENCES for name in ("At", "Construct", "Empty", "Erase", "Length")},
    "ConcatFromSequence": _SEQUENCES,
    "Optional": _snippet("o = Optional(x)  y = OptionalGetElement(o)"),
}

STORED = "stored(inputs) = {} and computed(outputs)"
EVERYWHERE = {
    **{
        STORED.format(dtype): Probe("Cast", (w(2, 3),), {"to": 1}, dtype=dtype, then="Add")
        for dtype in DType
        if dtype is DType.BOOL or (dtype.is_integer and dtype.bits > 2)
    },
    "size(outputs) = 0": Probe("Slice", (CUBE,), {"starts": [1], "ends": [1], "axes": [1]}),
    "size() = 0": Probe("Relu", (x(2, 0, 4),)),
}
DEFAULT = Snippet(
    "(float[1,2] x, float[1,2] d = {1, 2}) => (float[1,2] y) { y = Add(x, d) }", feeds_defaults=True
)
REUSED_SETTING = _snippet(
    "g = Gather<axis=1>(x, first)  s = Slice(x, first, last, last)  y = Add(g, s)"
)
INTERFACES = {
    "unused input": Snippet("(float[2,3] x, float[2,3] u) => (float[2,3] y) { y = Neg(x) }"),
    "computed default": Snippet(
        "(float[2,3] x, float[2,3] d = {1, 2, 3, 4, 5, 6}) => (float[2,3] y) "
        "{ n = Neg(d)  y = Add(x, n) }"
    ),
    "constant output": Snippet(
        "(float[2,3] x) => (float[2,3] y, float[2] c) "
        "{ y = Neg(x)  c = Constant<value=float[2] {1, 2}>() }"
    ),
    "empty constant output": Snippet(
        "(float[2,3] x) => (float[2,3] y, float[2,0] c) "
        "{ y = Neg(x)  c = Constant<value=float[2,0] {}>() }"
    ),
}
