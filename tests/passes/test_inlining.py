import pytest

from tests.passes.cases import attempt
from tests.rewriting import assert_becomes, optimized
from tests.support import parse

HEADER = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def test_nested_calls_are_inlined_with_their_attributes():
    result = assert_becomes(
        f"""(float[N] x) => (float[N] y) {{ y = local.Outer<slope = 0.5>(x) }}
        {HEADER} Outer <slope> (v) => (w) {{ t = local.Inner<a: float = @slope>(v)  w = Sin(t) }}
        {HEADER} Inner <a> (v) => (w) {{ w = LeakyRelu<alpha: float = @a>(v) }}""",
        "LeakyRelu Sin",
    )
    assert not result.functions


def test_an_input_that_the_call_leaves_out_stays_out():
    assert_becomes(
        f"""(float[N] x, float top) => (float[N] y) {{ y = local.Limit(x, , top) }}
        {HEADER} Limit (v, low, high) => (w) {{ w = Clip(v, low, high) }}""",
        "Clip",
    )


def test_a_call_inside_a_branch_is_inlined():
    assert_becomes(
        f"""(float[N] x, bool c) => (float[N] y) {{
          y = If(c) <then_branch = t () => (float[N] a) {{ a = local.F(x) }},
                     else_branch = e () => (float[N] b) {{ b = Cos(x) }}> }}
        {HEADER} F (v) => (w) {{ w = Sin(v) }}""",
        "If Sin Cos",
    )


@pytest.mark.parametrize(
    ("body", "opset", "inlined"),
    [
        ("Sin(v)", 17, True),
        ("ReduceMax(v)", 17, False),  # Its axes became an input in opset 18.
        ("Gelu(v)", 20, False),
        ("Mish(v)", 17, False),
    ],
)
def test_a_body_must_mean_the_same_in_the_opset_of_the_model(body, opset, inlined):
    text = f"""(float[1] x) => (float[1] y) {{ t = local.F(x) y = local.F(t) }}
        {HEADER.replace("18", str(opset))} F (v) => (w) {{ w = {body} }}"""
    result, _ = optimized(parse(text), ["inline-functions"])
    assert len(result.functions) == (not inlined)


def test_a_protected_call_stays():
    text = f"""(float[N] x) => (float[N] y) {{ y = local.F(x) }}
        {HEADER} F (v) => (w) {{ w = Sin(v) }}"""
    assert not attempt("inline-functions", parse(text), protected="y")[0]
