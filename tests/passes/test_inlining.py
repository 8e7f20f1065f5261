from tests.rewriting import assert_becomes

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
