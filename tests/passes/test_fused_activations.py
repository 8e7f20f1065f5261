import pytest

import graphopt
from tests.rewriting import assert_becomes, assert_never_fires, operators, optimized
from tests.support import parse

CONSTANTS = """<
  float root = {1.4142135}, float inverse = {0.70710678}, float near = {1.4142},
  float one = {1}, float half = {0.5}, float three = {3}, float six = {6}, float zero = {0},
  float cubic = {0.044715}, float slope = {0.7978845608}, float quick = {1.702},
  float[1, 1] deep_half = {0.5}
>"""
ERF = "d = Div(x, root) e = Erf(d) a = Add(e, one)"
GELU = f"{ERF} m = Mul(x, a) y = Mul(m, half)"
TANH = "s = Mul(p, slope) t = Tanh(s) a = Add(one, t) h = Mul(x, half) y = Mul(h, a)"
RELU6 = "s = Add(x, three) c = Clip(s, zero, six)"


def model(body, outputs="float[N] y"):
    return f"(float[N] x, float[N] u) => ({outputs}) {CONSTANTS} {{ {body} }}"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (GELU, "Gelu"),
        (f"{ERF} h = Mul(half, a) y = Mul(h, x)", "Gelu"),
        ("d = Mul(inverse, x) e = Erf(d) h = Mul(e, half) a = Add(h, half) y = Mul(x, a)", "Gelu"),
        (f"{ERF} y = Mul(x, a)", "Gelu Mul"),
        (f"{ERF} m = Mul(x, a) g = Mul(m, half) y = Mul(g, u)", "Gelu Mul"),
        (f"c = Pow(x, three) k = Mul(c, cubic) p = Add(x, k) {TANH}", "Gelu"),
        (f"k = Mul(x, cubic) q = Mul(k, x) o = Add(q, one) p = Mul(x, o) {TANH}", "Gelu"),
        ("s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "Mish"),
        (f"{RELU6} y = Div(c, six)", "HardSigmoid"),
        (f"{RELU6} m = Mul(x, c) y = Div(m, six)", "HardSwish"),
        (f"{RELU6} m = Mul(u, c) y = Div(m, six)", "HardSigmoid Mul"),
        (
            "s = Add(x, three) r = Relu(s) c = Min(r, six) g = Div(c, six) y = Mul(g, x)",
            "HardSwish",
        ),
    ],
)
def test_fusion(body, expected):
    assert_becomes(model(body), expected, 24)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("fuse-gelu", GELU.replace("root", "near")),
        ("fuse-gelu", GELU.replace("one", "half")),
        ("fuse-gelu", GELU.replace("Mul(x, a)", "Mul(u, a)")),
        ("fuse-gelu", GELU.replace("Div(x, root)", "Div(root, x)")),
        ("fuse-gelu", f"{ERF} m = Mul(x, a) g = Mul(m, half) y = Add(g, e)"),
        ("fuse-gelu", f"c = Mul(x, x) k = Mul(c, cubic) p = Add(x, k) {TANH}"),
        ("fuse-mish", "s = Softplus(x) t = Tanh(s) y = Mul(u, t)"),
        ("fuse-hard-swish", "s = HardSigmoid(x) y = Mul(x, s)"),
        ("fuse-hard-sigmoid", "s = Add(x, three) c = Clip(s, one, six) y = Div(c, six)"),
        ("fuse-hard-sigmoid", f"{RELU6} y = Div(six, c)"),
    ],
)
def test_lookalike(rule, body):
    assert_never_fires(rule, model(body), 24)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = Sigmoid(x) y = Mul(x, s)", "Swish"),
        ("q = Mul(x, quick) s = Sigmoid(q) y = Mul(s, x)", "Swish"),
        ("s = Sigmoid(x) y = Mul(u, s)", "Sigmoid Mul"),
        ("q = Add(x, one) s = Sigmoid(q) y = Mul(x, s)", "Add Sigmoid Mul"),
        ("s = Sigmoid(x) a = Add(s, one) y = Mul(x, a)", "Sigmoid Add Mul"),
    ],
)
def test_swish_on_request(body, expected):
    assert_becomes(model(body), expected, 24, ["fuse-swish"])


def test_a_constant_that_adds_axes_stays():
    assert_becomes(model(GELU.replace("half", "deep_half"), "float[1, N] y"), "Gelu Mul Mul", 20)


def test_no_operator_is_added_that_the_runtime_lacks():
    text = "(double[N] x) => (double[N] y) { s = Softplus(x) t = Tanh(s) y = Mul(x, t) }"
    assert operators(optimized(parse(text, 22))[0].graph) == ["Softplus", "Tanh", "Mul"]


def suggestion(body, opset):
    report = graphopt.optimize(parse(model(body).replace("[N]", "[4]"), opset)).report
    return next((f for f in report.findings if f.code == "upgrade-would-fuse"), None)


def test_the_note_counts_what_a_higher_opset_would_fuse():
    note = suggestion(
        f"{ERF} m = Mul(x, a) g = Mul(m, half) s = Softplus(g) t = Tanh(s) y = Mul(g, t)", 17
    )
    assert note.message == "opset 20 would allow 2 more fusions"
    assert note.details == ("1 Mish, from opset 18", "1 Gelu, from opset 20")


def test_no_note_without_a_fusion_to_gain():
    assert suggestion(GELU, 20) is None
    assert suggestion(GELU.replace("root", "near"), 17) is None


def test_the_note_names_no_opset_that_the_model_cannot_reach():
    rms = "s = Mul(r, r) v = ReduceMean(s) d = Sqrt(v) y = Div(r, d)"
    assert "opset 23" in suggestion(f"r = Abs(x) {rms}", 17).message
    assert suggestion(f"r = RandomNormalLike(x) {rms}", 17) is None
