import onnx
import pytest
from onnx import numpy_helper

from graphopt.inference import Kind, classify, diagnose, trust_declared
from tests.inference.models import bad_input, sample
from tests.support import Inferred, parse


def findings(text):
    return diagnose((text if isinstance(text, Inferred) else Inferred(text)).inference)


def summary(text):
    return [(f.severity, f.code, f.node) for f in findings(text)]


def test_an_error_shows_the_inputs_and_where_the_dim_came_from():
    (error,) = findings(bad_input("matmul_mismatch"))
    assert (error.node, error.operator, error.variable) == ("node_e", "MatMul", "e")
    assert error.details == (
        "d   float32[B, S, 48]   48 comes from w1, through node_b",
        "w2  float32[32, 64]",
        "2 later variables could not be inferred because of this",
    )
    assert error.path == ("w1", "b", "d", "e")


def test_independent_errors_are_all_found_and_nothing_after_them():
    assert [f.node for f in findings(bad_input("four_errors"))] == [f"node_e{n}" for n in "1234"]


def test_conv_channels():
    (error,) = findings(bad_input("conv_channels"))
    assert (error.node, error.message) == ("node_e", "3 input channels, but the weight expects 5")


@pytest.mark.parametrize(("name", "count"), [("undefined_inputs", 2), ("cycle", 1)])
def test_what_reading_reports_causes_no_further_findings(name, count):
    inferred = bad_input(name)
    assert sum(f.severity == "error" for f in inferred.model.findings) == count
    assert findings(inferred) == []


@pytest.mark.parametrize("name", ["custom_op", "custom_op_default_domain"])
def test_an_unknown_operator_is_a_warning_that_says_how_to_declare_it(name):
    inferred = bad_input(name)
    (warning,) = findings(inferred)
    assert (warning.severity, warning.code) == ("warning", "unknown-operator")
    assert "--ops" in warning.hint
    assert classify(inferred.inference)[inferred.values["b"]][0] is Kind.NO_DESC


def test_an_unknown_operator_is_reported_once():
    text = "(float[N] x) => (float[N] y) { a = custom.Foo(x)  y = custom.Foo(a) }"
    (warning,) = findings(text)
    assert "2 nodes" in warning.message


@pytest.mark.parametrize(
    "name", ["transformer", "decoder", "cnn", "unet", "control_flow", "detector"]
)
def test_a_sound_model_has_no_findings(name):
    assert findings(sample(name)) == []


def shortened(name, op_type, axis):
    """The model with one row fewer in the weight of the middle node of that type."""
    proto = sample(name).proto
    weights = {tensor.name: tensor for tensor in proto.graph.initializer}
    nodes = [n for n in proto.graph.node if n.op_type == op_type and n.input[1] in weights]
    node = nodes[len(nodes) // 2]
    array = numpy_helper.to_array(weights[node.input[1]])
    array = array.take(range(array.shape[axis] - 1), axis)
    weights[node.input[1]].CopyFrom(numpy_helper.from_array(array, node.input[1]))
    return proto, node


@pytest.mark.parametrize("case", [("transformer", "MatMul", 0), ("cnn", "Conv", 1)])
def test_shortening_one_weight_gives_one_error_at_its_node(case):
    proto, node = shortened(*case)
    assert summary(proto) == [("error", "shape-mismatch", node.name)]


BRANCHES = """(float[2] x, float[3] u{}) => (float[?] y) {} {{
  y = If(c) <then_branch = t () => (float[?] a) {{ a = Add(x, u) }},
             else_branch = e () => (float[?] b) {{ b = Neg(u) }}> }}"""


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ((", bool c", ""), ["warning"]),
        (("", "<bool c = {1}>"), ["error"]),
        (("", "<bool c = {0}>"), []),
    ],
)
def test_severity_follows_from_whether_the_node_runs(condition, expected):
    assert [f.severity for f in findings(BRANCHES.format(*condition))] == expected


def test_an_error_in_a_loop_blocks_its_results_without_another_finding():
    text = """(float[2] x, float[3] u) => (float[?] z) <int64 n = {2}, bool on = {1}> {
      y = Loop(n, on, x) <body = b (int64 i, bool go, float[?] s) => (bool again, float[?] next) {
        again = Identity(go)  bad = Add(s, u)  next = Neg(s) }>
      z = Add(y, u) }"""
    assert summary(text) == [("error", "shape-mismatch", "bad")]
    assert Inferred(text).missing("z") == {("bad", "shape")}


@pytest.mark.parametrize(
    ("metadata", "notes", "expected"),
    [
        (
            {
                "namespace": ": m.Net/blocks.0.fc: torch.nn.modules.linear.Linear/mm: aten.mm",
                "pkg.torch.onnx.stack_trace": 'File "net.py", line 9, in forward\n  x\n'
                'File "net.py", line 31, in forward\n  y\n'
                'File "/site/torch/nn/modules/linear.py", line 134, in forward\n  z',
            },
            "",
            "blocks.0.fc (Linear), net.py:31",
        ),
        ({}, "/site/torch/nn/functional.py(1847): linear\nnet.py(31): forward\n", "net.py:31"),
    ],
)
def test_an_error_names_the_line_that_the_exporter_recorded(metadata, notes, expected):
    proto = parse("(float[2] x, float[3] u) => (float[?] y) { y = Add(x, u) }")
    proto.graph.node[0].doc_string = notes
    onnx.helper.set_metadata_props(proto.graph.node[0], metadata)
    assert f"exported from {expected}" in findings(proto)[0].details


def test_a_node_that_fits_only_empty_tensors_is_a_warning():
    text = "(float[B,4] x) => (float[?,?] y) { a = Concat<axis=0>(x, x)  y = Concat<axis=1>(a, x) }"
    assert summary(text) == [("warning", "only-empty", "y")]


def test_a_reshape_that_fits_only_empty_tensors_is_an_error():
    text = "(float[B,1024] x) => (float[?,?] y) <int64[2] s = {0, 700}> { y = Reshape(x, s) }"
    assert summary(text) == [("error", "impossible-reshape", "y")]


def test_a_large_range_past_its_table_is_an_error():
    text = """(float[1500,2] table) => (float[?,?] y)
      <int64 a = {0}, int64 b = {2000}, int64 c = {1}> {
      r = Range(a, b, c)  y = Gather(table, r) }"""
    assert summary(text) == [("error", "index-out-of-range", "y")]


def test_a_stale_declaration_is_a_warning():
    (warning,) = findings(bad_input("stale_value_info"))
    assert (warning.severity, warning.code) == ("warning", "stale-shape")
    assert warning.message == "'a' is declared float32[1, 99], but is float32[B, 32]"


@pytest.mark.parametrize(
    ("declared", "stale"),
    [
        ("float[1,4]", True),
        ("float[N]", True),
        ("int64[N,4]", True),
        ("float[other,4]", False),
        ("float[?,four]", False),
        ("float[]", False),
    ],
)
def test_only_a_contradiction_is_stale(declared, stale):
    assert len(findings(f"(float[N,4] x) => ({declared} y) {{ y = Neg(x) }}")) == stale


@pytest.mark.parametrize(("declared", "stale"), [(1, False), (0, True), (2, True)])
def test_a_size_that_differs_only_on_small_inputs_may_be_declared(declared, stale):
    text = f"""(float[N] x) => (float[{declared}] y) <int64[1] last = {{-1}}>
      {{ n = Shape(x)  y = Slice(x, last, n) }}"""
    assert len(findings(text)) == stale


def test_a_size_that_the_graph_forces_may_be_declared():
    text = """(float[2,K] x, float[3,5] w) => (float[2,5] y, float[2,3] a) {
      a = Neg(x)  y = MatMul(a, w) }"""
    assert findings(text) == []


def test_many_stale_declarations_are_one_finding():
    declared = ", ".join(f"float[1] v{i + 1}" for i in range(9))
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(10))
    (warning,) = findings(f"(float[N] v0) => (float[N] v10) <{declared}> {{ {nodes} }}")
    assert warning.message.startswith("9 declared types")
    assert len(warning.details) == 4


def test_trusted_declarations_fill_in_only_what_is_unknown():
    proto = parse(
        """(float[N,4] x) => (float[?,?] y) <float[7,7] a, float[N,k] b, float[k,8] c> {
          a = Neg(x)  b = custom.Foo(a)  c = custom.Foo(b)  y = Relu(c) }"""
    )
    proto.graph.value_info[2].type.tensor_type.shape.dim[0].dim_param = "2 * N"
    inferred = Inferred(proto)
    trust_declared(inferred.inference)
    types = [str(inferred[name]) for name in "aby"]
    assert types == ["float32[N, 4]", "float32[N, b_dim1]", "float32[2 * N, 8]"]
    assert [(f.severity, f.code) for f in findings(inferred)] == [
        ("note", "unknown-operator"),
        ("warning", "stale-shape"),
    ]
