"""Invalid files: what ONNX Runtime runs is tidied, and the rest is an error that names its cure."""

import numpy as np
import onnx
import pytest

from graphopt import GraphoptError, infer, optimize
from tests.commands import as_json, graphopt
from tests.support import open_session, random_feed

ROWS = "(float[2,4] x) => (float[2,4] y)"
IMAGE = "(float[1,2,4,4] x) => (float[?,?,?,?] y)"
CHANNELS = f"{IMAGE} <float[2] g = {{0.5, 2}}>"
DOUBLING = f"{IMAGE} <float[4] s = {{1,1,2,2}}>"
HALVES = "(float16[2,4] x, int64[2,4] k) => (float16[2,4] y)"
BRANCH = "else_branch = e () => (float[2,4] q) { q = Neg(x) }"
LOOP = """(float[2] x) => (float[2] y) <int64 n = {2}, bool t = {1}> { y = Loop<body = b
    (int64 i, bool c, float[2] s, float[2] k) => (bool d, float[2] r) <float[2] k = {1,2}>
    { d = Identity(c)  r = Add(s, k) }>(n, t, x) }"""


def model(text, opset=17, ir=8):
    imports = f'"" : {opset}' if isinstance(opset, int) else opset
    return onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> g {text}")


def edited(change, text=ROWS + "{ y = LeakyRelu<alpha=0.5>(x) }"):
    change(proto := model(text))
    return proto


def assert_valid_and_like(result, reference):
    written = result.to_proto()
    onnx.checker.check_model(written, full_check=True)
    session = open_session(reference)
    feed = random_feed(reference, {}, np.random.default_rng(0))
    feed = {each.name: feed[each.name] for each in session.get_inputs()}
    (actual,), (expected,) = open_session(written).run(None, feed), session.run(None, feed)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5, strict=True)


def codes(result):
    return [finding.code for finding in result.report.findings]


RUN_BY_THE_RUNTIME = {
    "no import": model(ROWS + "{ y = com.microsoft.Gelu(x) }"),
    "no import of ml": model(ROWS + "{ y = ai.onnx.ml.Binarizer(x) }"),
    "no default import": model(ROWS + "{ y = Softmax<axis=0>(x) }", '"ai.onnx.ml" : 1'),
    "two imports": model(ROWS + "{ y = Softmax<axis=0>(x) }", '"" : 13, "" : 11'),
    "input twice": model(
        "(float[2] x, float[2] b, float[2] b) => (float[2] y) <float[2] b = {1,2}>"
        "{ y = Add(x, b) }",
        9,
        ir=3,
    ),
    "initializer twice": model(ROWS + "<float k = {1}, float k = {2}> { y = Add(x, k) }"),
    "constant twice": model(
        ROWS + "{ k = Constant<value_float=1.0>()  k = Constant<value_float=2.0>()  y = Add(x, k) }"
    ),
    "unlisted initializer": model(ROWS + "<float k = {1}> { y = Add(x, k) }", 9, ir=3),
    "initializer as a body's input": model(LOOP, 11),
    "function of another opset": model(
        ROWS + '{ y = l.f(x) } <domain: "l", opset_import: ["" : 11]> f (a) => (b) { b = Relu(a) }',
        '"" : 17, "l" : 1',
    ),
    "old IR": model(ROWS + "{ y = Neg(x) }", 9, ir=2),
    "no name": edited(lambda m: m.graph.ClearField("name")),
    "spelled domain": edited(lambda m: setattr(m.graph.node[0], "domain", "ai.onnx")),
    "key twice": edited(lambda m: [m.metadata_props.add(key="k", value=v) for v in "ab"]),
}


@pytest.mark.parametrize("command", [infer, optimize])
@pytest.mark.parametrize("name", RUN_BY_THE_RUNTIME)
def test_what_the_runtime_runs_is_written_valid(name, command):
    result = command(RUN_BY_THE_RUNTIME[name])
    assert (result.report.exit_code, codes(result)) == (0, ["tidied"])
    assert_valid_and_like(result, RUN_BY_THE_RUNTIME[name])


@pytest.mark.parametrize(
    ("loose", "meant"),
    [
        (
            model(CHANNELS + "{ y = BatchNormalization<spatial=0>(x, g, g, g, g) }", 8),
            model(CHANNELS + "{ y = BatchNormalization(x, g, g, g, g) }", 8),
        ),
        (edited(lambda m: m.graph.node[0].attribute[0].ClearField("type")), edited(id)),
        (edited(lambda m: m.graph.node[0].input.append("")), edited(id)),
        (edited(lambda m: m.graph.input.append(m.graph.input[0])), edited(id)),
    ],
    ids=["spatial", "untyped attribute", "empty input", "input twice"],
)
def test_what_can_mean_only_one_thing_is_tidied(loose, meant):
    assert_valid_and_like(optimize(loose), meant)


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = LayerNormalization<axis=1>(x, w)", 13),
        ("y = SimplifiedLayerNormalization<axis=1>(x, w)", 17),
        ("y = GroupNormalization<num_groups=2>(x, g, g)", 18),
        ("y = ThresholdedRelu<alpha=0.5>(x)", 9),
        ("y = MeanVarianceNormalization(x)", 8),
        ("y = MeanVarianceNormalization<across_channels=1, normalize_variance=0>(x)", 8),
        ("h = ReduceSum<axes=[3], keepdims=0>(x)  y = Unsqueeze<axes=[-2]>(h)", 9),
    ],
)
def test_what_only_the_runtime_has_is_said_in_the_standard(body, opset):
    inputs = "(float[2,2,3,4] x, float[2,3,4] w, float[2] g) => (float[?,?,?,?] y)"
    source = model(f"{inputs} {{ {body} }}", opset)
    assert_valid_and_like(optimize(source), source)


def calling(body):
    function = f'<domain: "l", opset_import: ["" : 13]> f (a) => (b) {{ b = {body} }}'
    return model(f"{ROWS} {{ y = l.f(x) }} {function}", '"" : 13, "l" : 1')


def test_a_function_may_hold_operators_beyond_the_standard():
    inlined = model(ROWS + "{ y = LayerNormalization<axis=0>(x, x) }", 13)
    assert_valid_and_like(optimize(calling("LayerNormalization<axis=0>(a, a)")), inlined)
    assert optimize(calling("SomePlugin(a)")).report.summary.operators == {"SomePlugin": 1}


def test_a_model_for_the_runtime_keeps_its_operators():
    source = model(ROWS + "<float[4] w = {1,2,3,4}> { y = LayerNormalization(x, w) }", 13)
    report = optimize(source, target="onnxruntime").report
    assert report.summary.operators == {"LayerNormalization": 1}


def restamped(text, stamped, meant):
    return model(text, stamped), model(text, meant)


def replaced(text, old, new, opset=17):
    return model(text, opset), model(text.replace(old, new), opset)


BROKEN = {
    "axes attribute": restamped(
        "(float[2,1] x) => (float[2] y) { y = Squeeze<axes=[1]>(x) }", 13, 11
    ),
    "axes input": restamped(
        "(float[2,4] x) => (float[2,1] y) <int64[1] a = {1}> { y = ReduceSum(x, a) }", 11, 13
    ),
    "Upsample": restamped(DOUBLING + "{ y = Upsample(x, s) }", 11, 9),
    "Resize of opset 10": restamped(DOUBLING + "{ y = Resize(x, s) }", 13, 10),
    "Resize without roi": restamped(DOUBLING + '{ y = Resize(x, "", s) }', 11, 13),
    "Gelu": restamped(ROWS + "{ y = Gelu(x) }", 17, 20),
    "Clip, and a fault behind it": restamped(
        "(float[2,4] x) => (float[1,2,4] y) { h = Clip<min=0.5>(x)  y = Unsqueeze<axes=[0]>(h) }",
        13,
        10,
    ),
    "Split": restamped("(float[4] x) => (float[2] y) { z, y = Split(x) }", 18, 13),
    "in a branch": restamped(
        f"""(float[2,4] x, bool c) => (float[2,4] y) {{ y = If<{BRANCH},
        then_branch = t () => (float[2,4] p) {{ p = Clip<max=0.5>(x) }}>(c) }}""",
        13,
        10,
    ),
    "in a function": (
        model(
            ROWS + '{ y = l.f(x) } <domain: "l", opset_import: ["" : 13]>'
            "f (a) => (b) { b = Clip<max=0.5>(a) }",
            '"" : 13, "l" : 1',
        ),
        model(ROWS + "{ y = Clip<max=0.5>(x) }", 10),
    ),
    "integer for float": replaced(ROWS + "{ y = LeakyRelu<alpha=2>(x) }", "=2", "=2.0"),
    "obsolete": replaced(
        ROWS + "{ y = Relu<consumed_inputs=[0]>(x) }", "<consumed_inputs=[0]>", ""
    ),
    "written twice": replaced(
        ROWS + "{ h = Neg(x)  k = Abs(h)  h = Relu(h)  y = Add(h, k) }",
        "h = Relu(h)  y = Add(h,",
        "r = Relu(h)  y = Add(r,",
    ),
    "output written twice": replaced(
        ROWS + "{ y = Neg(x)  y = Relu(y) }", "y = Neg(x)  y = Relu(y)", "h = Neg(x)  y = Relu(h)"
    ),
    "slope": replaced(CHANNELS + "{ y = PRelu(x, g) }", "float[2] g", "float[2,1,1] g"),
    "scales": replaced(
        IMAGE + '<float[4] s = {1,1,2,2}> { h = Cast<to=10>(s)  y = Resize(x, "", h) }',
        "to=10",
        "to=1",
    ),
    "declared Cast": replaced(
        HALVES + "<float16[2,4] m> { m = Cast<to=1>(k)  n = Neg(m)  y = Mul(x, n) }", "=1>", "=10>"
    ),
    "undeclared Cast": replaced(HALVES + "{ m = Cast<to=1>(k)  y = Mul(x, m) }", "=1>", "=10>"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_what_nothing_runs_is_an_error_that_repair_mends(name):
    broken, meant = BROKEN[name]
    for result in (infer(broken), optimize(broken)):
        errors = [finding for finding in result.report.findings if finding.severity == "error"]
        assert result.report.exit_code == 1 and "--repair" in errors[0].hint
    result = optimize(broken, repair=True)
    assert {trade.option for trade in result.report.trades} == {"--repair"}
    assert_valid_and_like(result, meant)
    assert result.to_proto().opset_import[0].version == broken.opset_import[0].version


@pytest.mark.parametrize(
    "text",
    [
        ROWS + "{ y = Relu<slope=1>(x) }",
        ROWS + "{ y = Add<broadcast=1, axis=0>(x, x) }",
        ROWS + "{ y = Softmax<axis=0.5>(x) }",
        ROWS + "{ y = Add(h, x)  h = Neg(x)  h = Abs(x) }",
        "(float[2] x) => (float[2] x) { x = Neg(x) }",
        "(float[2] x, float[3] x) => (float[?] y) { y = Neg(x) }",
        "(float16[2] x, float[2] z) => (float[2] y) { y = Add(x, z) }",
        IMAGE + "<float[3] g = {1,2,3}> { y = PRelu(x, g) }",
        CHANNELS + "{ y = BatchNormalization<training_mode=1>(x, g, g, g, g) }",
    ],
)
def test_what_is_unclear_is_neither_promised_nor_repaired(text):
    report = optimize(model(text), repair=True).report
    assert report.exit_code == 1
    assert not any("--repair" in (finding.hint or "") for finding in report.findings)


def test_a_node_that_is_too_new_stays_whole_if_the_opset_is_raised():
    result = optimize(BROKEN["Gelu"][0], repair=True, opset=20, passes=[])
    assert result.report.summary.operators == {"Gelu": 1}


def test_repair_leaves_a_valid_model_alone():
    valid = model(
        "(float[1,2,2,2] x) => (float[1,2,2,2] y) <float[2] g = {1,2}> { y = PRelu(x, g) }"
    )
    result = optimize(valid, repair=True)
    assert not result.report.trades and result.to_proto() == optimize(valid).to_proto()


def test_an_input_without_a_type_is_an_error():
    assert codes(infer(edited(lambda m: m.graph.input[0].ClearField("type")))) == ["type-mismatch"]


def test_a_file_without_an_opset(folder):
    text = ROWS + "{ y = Softmax<axis=0>(x) }"
    bare = edited(lambda m: m.ClearField("opset_import"), text)
    onnx.save(bare, "m.onnx")
    refused = graphopt("run-passes", "m.onnx")
    assert refused.code == 3 and "--repair" in refused.err
    assert_valid_and_like(optimize(bare, repair=True, opset=11), model(text, 11))
    (trade,) = as_json("run-passes", "m.onnx", "--repair", "--verify").json["trades"]
    assert trade["effect"] == "the model: imports opset 15"  # The first of IR version 8.
    bare.ir_version = 7  # That of opsets 12 to 14.
    with pytest.raises(GraphoptError, match="say with --opset"):
        optimize(bare, repair=True)


@pytest.mark.parametrize(
    ("body", "opset", "warns"),
    [
        ("y, a, b = BatchNormalization<training_mode=1>(x, g, g, g, g)", 15, True),
        ("y, a, b, c, d = BatchNormalization(x, g, g, g, g)", 12, True),
        ("y = BatchNormalization(x, g, g, g, g)", 12, False),
        ('t = Constant<value=bool {1}>()  y = Dropout(x, "", t)', 13, True),
        ('t = Constant<value=bool {0}>()  y = Dropout(x, "", t)', 13, False),
        (
            "t = Constant<value=bool {1}>()  r = Constant<value_float=0.0>()  y = Dropout(x, r, t)",
            13,
            False,
        ),
    ],
)
def test_training_mode_is_a_warning(body, opset, warns):
    assert codes(optimize(model(f"{CHANNELS} {{ {body} }}", opset))) == ["training-mode"] * warns
