"""A batch of the freed model gives what the original does on each row, or a node is named."""

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.findings import UsageError
from graphopt.prepare.rows import computing, lanes
from tests.fuzzing.batches import outcome_of
from tests.support import open_session, parse, random_feed

ROWS = 3


def weight(name, *shape):
    numbers = np.random.default_rng(len(name)).uniform(-1, 1, shape).round(2).ravel().tolist()
    return f"float[{','.join(map(str, shape))}] {name} = {{{','.join(map(str, numbers))}}}"


def at_batch(text, size, opset=18):
    """The model as an exporter writes it for one size. <B*4> stands for four times that."""
    for factor in (4, 2, 1):
        text = text.replace(f"<B*{factor}>", str(size * factor))
    return parse(text.replace("<B>", str(size)), opset)


def shapes_of(text, size="N"):
    marked = at_batch(text, 9999).graph.input
    dims = {x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in marked}
    return {n: [size if d == 9999 else None for d in ds] for n, ds in dims.items() if 9999 in ds}


# Each is right at any batch, so the export at the new size is the judge.
NETWORKS = {
    "heads merged with the batch": """(float[<B>,3,4] x) => (float[<B>,3,4] y)
        <int64[4] a = {<B>,3,2,2}, int64[3] b = {<B*2>,3,2}, int64[4] c = {<B>,2,3,2},
         int64[3] d = {<B>,3,4}> {
        r = Reshape(x, a)  t = Transpose<perm=[0,2,1,3]>(r)  q = Reshape(t, b)
        k = Transpose<perm=[0,2,1]>(q)  s = MatMul(q, k)  p = Softmax(s)  o = MatMul(p, q)
        u = Reshape(o, c)  v = Transpose<perm=[0,2,1,3]>(u)  y = Reshape(v, d) }""",
    "time first": f"""(float[3,<B>,4] x) => (float[3,<B>,4] y)
        <int64[2] a = {{-1,4}}, int64[3] b = {{3,<B*2>,2}}, int64[3] c = {{3,<B>,4}},
         {weight("w", 4, 4)}, {weight("bias", 4)}> {{
        f = Reshape(x, a)  g = Gemm(f, w, bias)  h = Reshape(g, b)  q = Transpose<perm=[1,0,2]>(h)
        k = Transpose<perm=[1,2,0]>(h)  s = MatMul(q, k)  o = MatMul(s, q)
        t = Transpose<perm=[1,0,2]>(o)  y = Reshape(t, c) }}""",
    "windows with a mask each": f"""(float[<B>,4,4] x) => (float[<B>,4,4] y)
        <int64[5] a = {{<B>,2,2,2,2}}, int64[2] b = {{<B*4>,4}}, int64[3] c = {{<B>,4,4}},
         {weight("mask", 4, 4)}> {{
        r = Reshape(x, a)  t = Transpose<perm=[0,1,3,2,4]>(r)  w = Reshape(t, b)  p = Softmax(w)
        v = Reshape(p, c)  y = Add(v, mask) }}""",
    "a class token": f"""(float[<B>,2,4] x) => (float[<B>,3,4] y)
        <int64[3] s = {{<B>,1,4}}, {weight("token", 1, 1, 4)}> {{
        e = Expand(token, s)  y = Concat<axis=1>(e, x) }}""",
    "zero states": f"""(float[2,<B>,3] x) => (float[2,1,<B>,2] y, float[1,<B>,2] h)
        <int64[3] s = {{1,<B>,2}}, {weight("w", 1, 8, 3)}, {weight("r", 1, 8, 2)}> {{
        z = ConstantOfShape(s)  y, h = LSTM<hidden_size=2>(x, w, r, , , z, z) }}""",
    "a state as an input": f"""(float[<B>,3] x, float[1,<B>,2] state) => (float[1,<B>,2] h)
        <int64[1] a = {{0}}, {weight("w", 1, 6, 3)}, {weight("r", 1, 6, 2)}> {{
        u = Unsqueeze(x, a)  y, h = GRU<hidden_size=2>(u, w, r, , , state) }}""",
    "sizes of a Resize": """(float[<B>,1,2,2] x) => (float[<B>,1,4,4] y)
        <int64[4] s = {<B>,1,4,4}> { y = Resize<mode="linear">(x, , , s) }""",
    "a Slice that names the batch": """(float[<B>,4] x) => (float[<B>,2] y)
        <int64[2] s = {0,1}, int64[2] e = {<B>,3}> { y = Slice(x, s, e) }""",
    "a Squeeze without axes": """(float[<B>,1,4] x) => (float[<B>,4] y)
        <int64[2] s = {<B>,4}> { q = Squeeze(x)  r = Relu(q)  y = Reshape(r, s) }""",
    "a dynamic length": """(float[<B>,S,4] x, bool[<B>,S] m) => (float[<B>,S,2,2] y)
        <int64[4] a = {<B>,-1,2,2}, int64[4] b = {<B>,-1,1,1}> {
        r = Reshape(x, a)  k = Reshape(m, b)  n = Neg(r)  y = Where(k, r, n) }""",
    "an input that all rows share": """(float[<B>,4] x, float[4] g) => (float[<B>,4] y) {
        y = Mul(x, g) }""",
    "a mask read by GatherND": """(float[<B>,3] x) => (float[<B>,3] y)
        <int64 zero = {0}, int64 one = {1}, int64 n = {<B>}, int64[3] s = {<B>,3,1},
         int64[2] a = {1,2}, int64[1,3,1] column = {2,0,1}> {
        r = Range(zero, n, one)  u = Unsqueeze(r, a)  i = Expand(u, s)  j = Expand(column, s)
        ij = Concat<axis=-1>(i, j)  y = GatherND(x, ij) }""",
    "a branch": """(float[<B>,4] x, bool c) => (float[<B>,2,2] y) <int64[3] s = {<B>,2,2}> {
        y = If(c) <then_branch = t () => (float[<B>,2,2] a) { a = Reshape(x, s) },
                   else_branch = e () => (float[<B>,2,2] b) { b = ConstantOfShape(s) }> }""",
    "a loop from zeros": """(float[<B>,4] x) => (float[<B>,4] y, float[3,<B>,4] all)
        <int64[2] s = {<B>,4}, int64 n = {3}, bool go = {1}> { z = ConstantOfShape(s)
        y, all = Loop(n, go, z) <body = b (int64 i, bool c, float[<B>,4] h)
            => (bool d, float[<B>,4] k, float[<B>,4] o) {
            d = Identity(c)  a = Add(h, x)  k = Tanh(a)  o = Neg(k) }> }""",
    "a scan": """(float[<B>,3,4] x) => (float[<B>,4] y, float[<B>,3,4] all)
        <int64[2] s = {<B>,4}> { z = ConstantOfShape(s)
        y, all = Scan(z, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
            body = b (float[<B>,4] h, float[<B>,4] v) => (float[<B>,4] k, float[<B>,4] o) {
            k = Add(h, v)  o = Neg(k) }> }""",
}


@pytest.mark.parametrize(("old", "new"), [(1, "N"), (2, ROWS)])
@pytest.mark.parametrize("name", NETWORKS)
def test_the_result_equals_an_export_at_the_new_batch(name, old, new):
    text, rng = NETWORKS[name], np.random.default_rng(0)
    judge = at_batch(text, ROWS)
    for static in (at_batch(text, old), graphopt.optimize(at_batch(text, old)).to_proto()):
        freed = graphopt.optimize(static, shapes=shapes_of(text, new)).to_proto()
        onnx.checker.check_model(freed, full_check=True)
        feed = random_feed(judge, {"S": 5}, rng)
        for flag in (True, False) if "c" in feed else (None,):
            feed |= {} if flag is None else {"c": np.array(flag)}
            results = (open_session(model).run(None, feed) for model in (freed, judge))
            for actual, expected in zip(*results, strict=True):
                np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)


def test_each_row_looks_up_its_own_data():
    text = """(float[1,4,2] x, int64[1] last) => (float[1,2] y) <int64[2] s = {4,2}> {
        flat = Reshape(x, s)  y = Gather(flat, last) }"""
    freed = graphopt.optimize(parse(text), shapes={"x": ["N", 4, 2], "last": ["N"]}).to_proto()
    x, last = np.arange(24, dtype="f").reshape(3, 4, 2), np.array([3, -1, 0])
    (y,) = open_session(freed).run(None, {"x": x, "last": last})
    np.testing.assert_array_equal(y, x[np.arange(3), last])


@pytest.mark.parametrize("old", [1, 2])
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("[here] y = Softmax<axis=0>(x)", "would mix the rows"),
        ("[here] m = ReduceMean(x)  y = Sub(x, m)", "would mix the rows"),
        ("a = Constant<value_int=0>()  [here] y = CumSum(x, a)", "would mix the rows"),
        ("t = Transpose(x)  [here] g = MatMul(t, x)  y = MatMul(x, g)", "would mix the rows"),
        ("[here] q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", "one scale"),
        ("[here] n = NonZero(x)  y = Cast<to=1>(n)", "has no rule"),
        ("[here] r = RandomNormal<shape=[1,4]>()  y = Add(x, r)", "the same random numbers"),
        ("[here] y = custom.Mystery(x)", "has no rule"),
    ],
)
def test_rows_that_would_meet_are_refused_with_the_node(body, reason, old):
    model = parse(f"(float[{old},4] x) => (float[?,?] y) {{ {body} }}")
    with pytest.raises(UsageError, match=f"here .*{reason}"):
        graphopt.optimize(model, shapes={"x": ["N", 4]})


def test_a_constant_that_differs_between_the_old_rows_is_refused():
    model = parse("(float[2,1] x) => (float[2,1] y) <float[2,1] c = {1,2}> { [add] y = Add(x, c) }")
    with pytest.raises(UsageError, match="Add add reads 'c', which may differ from row to row"):
        graphopt.optimize(model, shapes={"x": [4, 1]})


DETECTOR = """(float[1,5,4] x, float[1,1,5] s) => (int64[?,3] kept) <int64[1] most = {3}> {
    boxes = Abs(x)  scores = Sigmoid(s)  [nms] kept = NonMaxSuppression(boxes, scores, most) }"""


def test_a_detector_is_told_where_to_cut_and_that_works():
    shapes = {"x": ["N", 5, 4], "s": ["N", 1, 5]}
    with pytest.raises(UsageError, match=r"NonMaxSuppression nms .* --outputs boxes,scores"):
        graphopt.optimize(parse(DETECTOR), shapes=shapes)
    report = graphopt.optimize(parse(DETECTOR), gates=graphopt.Gates(require_static=True)).report
    assert "--outputs boxes,scores" in next(
        f.hint for f in report.findings if f.code == "not-static"
    )
    report = graphopt.optimize(parse(DETECTOR), shapes=shapes, outputs=["boxes", "scores"]).report
    assert [output.type for output in report.outputs] == ["float32[N, 5, 4]", "float32[N, 1, 5]"]


@pytest.mark.parametrize("target", ["1,8", "1,-1"])
def test_a_named_dim_that_a_reshape_fixes_is_a_warning_with_its_cure(target):
    model = parse(f"""(float[batch,2,4] x) => (float[batch,3] y)
        <int64[2] s = {{{target}}}, {weight("w", 8, 3)}> {{
        [head] f = Reshape(x, s)  y = MatMul(f, w) }}""")
    (warning,) = (f for f in graphopt.infer(model).report.findings if f.code == "fixed-size")
    assert (warning.severity, warning.node) == ("warning", "head")
    assert warning.hint.endswith("--shape x:batch,2,4")
    result = graphopt.optimize(model, shapes={"x": ["batch", 2, 4]})
    assert not result.report.findings
    assert open_session(result.to_proto()).run(None, {"x": np.ones((5, 2, 4), "f")})[0].shape == (
        5,
        3,
    )


def test_verification_compares_each_row_with_the_original(monkeypatch):
    text = NETWORKS["time first"]
    report = graphopt.optimize(at_batch(text, 1), shapes=shapes_of(text), verify=True).report
    assert report.verification.outcome == "passed"
    assert "axis 1 of 'x' is N in place of 1, as a batch" in report.trades[0].effect
    # As if the rows could go through any axis of a Softmax.

    monkeypatch.setitem(lanes._RULES, "Softmax", computing.one_by_one)
    model = parse("(float[1,4] x) => (float[1,4] y) { s = Softmax<axis=0>(x)  y = Mul(s, x) }")
    report = graphopt.optimize(model, shapes={"x": ["N", 4]}, verify=True).report
    assert report.verification.outcome == "failed"


def test_random_graphs_are_right_or_refused():
    outcomes = [outcome_of(seed) for seed in range(50)]
    assert outcomes.count("right") > 2 * outcomes.count("refused") > 0


def test_a_target_that_a_caller_may_override_needs_freezing():
    model = parse("""(float[1,2,4] x, int64[2] s) => (float[1,8] y) <int64[2] s = {1,8}> {
        y = Reshape(x, s) }""")
    with pytest.raises(UsageError, match="--freeze-initializers"):
        graphopt.optimize(model, shapes={"x": ["N", 2, 4]})
    report = graphopt.optimize(model, shapes={"x": ["N", 2, 4]}, freeze_initializers=True).report
    assert report.outputs[0].type == "float32[N, 8]"


def test_opset_7_repeats_a_token_without_expand():
    model = parse(
        "(float[1,2] x) => (float[1,3] y) <float[1,1] t = {7}> { y = Concat<axis=1>(t, x) }", 7
    )
    freed = graphopt.optimize(model, shapes={"x": ["N", 2]}).to_proto()
    assert open_session(freed).run(None, {"x": np.ones((2, 2), "f")})[0].tolist() == [[7, 1, 1]] * 2


def test_a_type_that_the_runtime_cannot_squeeze_is_reshaped():
    text = """(float[1,1,2] x) => (float[1,2] y) <int64[2] s = {1,2}> {
        c = Cast<to=17>(x)  r = Reshape(c, s)  y = Cast<to=1>(r) }"""
    freed = graphopt.optimize(parse(text, 21), shapes={"x": ["N", 1, 2]}).to_proto()
    assert open_session(freed).run(None, {"x": np.ones((3, 1, 2), "f")})[0].shape == (3, 2)
