"""Faults that only some inputs show. Each model passes against itself, and fails once broken."""

import numpy as np
import pytest

from tests.verify.support import compared, verification

IF = """y = If(c) <then_branch = a () => (float[N] t) { t = Abs(x) },
                   else_branch = b () => (float[N] e) { e = Neg(x) }>"""
ROWS = "(float[N, 4] x) => (float[N, 4] y)"
GQA = """(float[B, S, 96] qkv, int64[B, T] attention_mask,
          float[B, 1, P, H] past_key, float[B, 1, P, H] past_value)
  => (float[B, S, 32] y, float[B, 1, T, H] k, float[B, 1, T, H] v)
  <int64[1] one = {1}, int64 axis = {1}> {
  count = ReduceSum<keepdims = 0>(attention_mask, one)  last = Sub(count, one)
  lengths = Cast<to = 6>(last)  dims = Shape(attention_mask)
  width = Gather(dims, axis)  total = Cast<to = 6>(width)
  y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>
    (qkv, , , past_key, past_value, lengths, total) }"""
LENGTHS = """(float[{0}, S] x, int64[{0}] {1}) => (float[{0}, S] y)
  <int64 zero = {{0}}, int64 one = {{1}}, int64[1] last = {{1}}> {{
  s = Shape(x)  n = Gather(s, one)  r = Range(zero, n, one)  u = Unsqueeze({1}, last)
  k = Less(r, u)  m = Cast<to = 1>(k)  y = Mul(x, m) }}"""
MASK = """(float[1, S] x, {0}[1, S] {1}) => (float[1, S] y) {{
  b = Cast<to = 9>({1})  m = Cast<to = 1>(b)  y = Mul(x, m) }}"""
IGNORED = ("Mul(x, m)", "Identity(x)")
FLAGS = ", ".join(f"bool f{n}" for n in range(7))
ALL_FLAGS = "  ".join(f"c{n} = And({f'c{n - 1}' if n > 1 else 'f0'}, f{n})" for n in range(1, 7))

FAULTS = {
    "cache by another name": (GQA.replace("past_", "old_"), "old_key, old_v", "old_value, old_v"),
    "swapped cache": (GQA, "past_key, past_value, lengths", "past_value, past_key, lengths"),
    "mask at batch 1": (MASK.format("int64", "attention_mask"), *IGNORED),
    "mask by another name": (MASK.format("int64", "keep"), *IGNORED),
    "mask of floats": (MASK.format("float", "keep"), *IGNORED),
    "lengths": (LENGTHS.format("B", "lengths"), *IGNORED),
    "lengths by another name": (LENGTHS.format(1, "valid"), *IGNORED),
    "two flags": (
        "(float[N] x, bool a, bool b) => (float[N] y) { c = And(a, b) " + IF + "}",
        *("And", "Or"),
    ),
    "one of seven flags": (
        f"(float[N] x, {FLAGS}) => (float[N] y) {{ {ALL_FLAGS}  c = Identity(c6) {IF} }}",
        *("And(c3, f4)", "Identity(c3)"),
    ),
    "default": ("(float[N] x, float[1] s = {1}) => (float[N] y) { y = Mul(x, s) }", "Mul", "Div"),
    "default of 0": ("(float[N] x, float s = {0}) => (float[N] y) { y = Add(x, s) }", "Add", "Sub"),
    "flags with defaults": (
        "(float[N] x, bool a = {0}, bool b = {0}) => (float[N] y) { c = And(a, b) " + IF + "}",
        *("And", "Or"),
    ),
    "unused default": (
        "(float[N] x, float s = {1}) => (float[N] y) { y = Identity(x) }",
        *("Identity(x)", "Mul(x, s)"),
    ),
    "optional input": (
        "(float[N] x, optional(float[2]) o) => (float[N] y) { c = OptionalHasElement(o) "
        + IF
        + "}",
        *("Neg", "Relu"),
    ),
    "cut at a length": (
        "(float[N] x) => (float[?] y) <int64[1] a = {0}, int64[1] b = {512}> "
        "{ y = Slice(x, a, b) }",
        *("512", "511"),
    ),
    "negative index": (
        "(int64[N] i) => (float[N] y) <float[3] t = {1, 2, 4}, int64 z = {0}, int64 n = {3}> "
        "{ c = Less(i, z)  up = Add(i, n)  j = Where(c, up, i)  y = Gather(t, j) }",
        *("Where(c, up, i)", "Abs(i)"),
    ),
    "small beside large": (
        ROWS + "<float[4] m = {0, -1e6, 1e6, -1e6}> { t = Sigmoid(x)  y = Add(t, m) }",
        *("Sigmoid", "Tanh"),
    ),
    "small beside large, in one row": (
        "(float[3] x) => (float[3] y) <float[3] m = {0, 1e6, 1e6}> { t = Sin(x)  y = Add(t, m) }",
        *("Sin", "Tanh"),
    ),
    "shared dim name": (
        "(float[S] a, float[S] b) => (int64[1] y) { y = Shape(a) }",
        *("Shape(a)", "Shape(b)"),
    ),
    "mostly empty": (
        "(float[N] x) => (float[?] y) <float t = {900}> "
        "{ k = Greater(x, t)  z = Abs(x)  y = Compress(z, k) }",
        *("Abs", "Neg"),
    ),
    "mostly NaN": (ROWS + "<float c = {900}> { s = Sub(x, c)  y = Log(s) }", "Log", "Sqrt"),
    "sample rate": (
        "(float[N] x, int64 sr) => (float[N] y) <int64 r = {16000}> { c = Equal(sr, r) " + IF + "}",
        *("Abs", "Relu"),
    ),
    "far threshold": (
        "(float[N] x, int64 step) => (float[N] y) <int64 r = {5000}> { c = Greater(step, r) "
        + IF
        + "}",
        *("Greater", "GreaterOrEqual"),
    ),
    "branch on a size": (
        "(float[N] x) => (float[N] y) <int64 r = {500}> { n = Size(x)  c = Greater(n, r) "
        + IF
        + "}",
        *("Abs", "Relu"),
    ),
    "one token": (
        "(int64[B, S] ids) => (bool[B, S] y) <int64 end = {50256}> { y = Equal(ids, end) }",
        *("50256", "50257"),
    ),
    "clamp": (ROWS + "<float top = {100}> { y = Min(x, top) }", "100", "200"),
    "epsilon": (
        ROWS + "<float e = {1e-8}> { q = Mul(x, x)  v = Add(q, e)  r = Sqrt(v)  y = Div(x, r) }",
        *("1e-8", "1e-7"),
    ),
    "empty input": (
        "(float[N] x) => (int64 y) <int64 least = {0}> { n = Size(x)  y = Max(n, least) }",
        *("{0}", "{1}"),
    ),
    "NaN": (
        "(float[N] x) => (bool[N] y) <float z = {0}> { l = Less(x, z)  y = Not(l) }",
        *("l = Less(x, z)  y = Not(l)", "y = GreaterOrEqual(x, z)"),
    ),
    "branch in a loop": (
        """(float[N] start) => (float[N] z) <int64 trips = {3}, int64 two = {2}> {
          z = Loop(trips, , start) <body = g (int64 i, bool go, float[N] x) => (bool on, float[N] y)
            { on = Identity(go)  c = Equal(i, two) """
        + IF
        + "}> }",
        *("Abs", "Relu"),
    ),
    "branch in a function": (
        """(float[N] x, bool c) => (float[N] y) { y = local.choose(x, c) }
        <domain: "local", opset_import: ["" : 18]> choose (x, c) => (y) {"""
        + IF
        + "}",
        *("Neg", "Relu"),
    ),
}


def test_a_dim_that_a_condition_only_mentions_keeps_a_size_of_its_own():
    model = """(float[B, N] new, float[B, P] past, float[B, 1, T] mask) => (float[?, ?, ?, ?] y)
      <int64[1] rest = {-1}, int64[1] one = {1}, int64[1] two = {2}> {
      all = Concat<axis = 1>(past, new)  row = Unsqueeze(all, one)  column = Unsqueeze(new, two)
      scores = Mul(column, row)  biased = Add(scores, mask)
      b = Shape<end = 1>(new)  n = Shape<start = 1>(new)  target = Concat<axis = 0>(b, one, n, rest)
      heads = Reshape(biased, target)  s = Unsqueeze(scores, one)  y = Add(heads, s) }"""
    runs = verification(model, model)["runs"]
    assert any(1 < run["N"] < run["P"] < run["T"] for run in runs)


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_found_and_the_right_model_passes(name):
    text, old, new = FAULTS[name]
    assert verification(text, text)["outcome"] == "passed"
    assert old in text
    outcome = compared(text, text.replace(old, new))
    assert outcome.code == 4 and "first differ" in outcome.json["findings"][0]["message"]


@pytest.mark.parametrize(
    ("fault", "assumption"),
    [("shared dim name", "dim-names"), ("empty input", "nonempty"), ("NaN", "finite")],
)
def test_an_assumption_rules_inputs_out(fault, assumption):
    text, old, new = FAULTS[fault]
    wrong = text.replace(old, new)
    assert f"--assume {assumption}" in compared(text, wrong).json["findings"][0]["hint"]
    assert verification(text, wrong, "--assume", assumption)["outcome"] == "passed"


def test_a_decoder_gets_a_prompt_and_a_step():
    runs = [(run["P"], run["S"], run["T"], run["H"]) for run in verification(GQA, GQA)["runs"]]
    assert {(0, 5, 5, 32), (6, 1, 7, 32)} <= set(runs)


NEVER = "<float two = {2}> { s = Sin(x)  m = ReduceMax<keepdims = 0>(s)  c = Greater(m, two) "


@pytest.mark.parametrize(
    ("text", "listed"),
    [
        ("(float[N] x) => (float[N] y) " + NEVER + IF + "}", "the then_branch of If y never ran"),
        (
            "(float[N] x) => (float[N] y) " + NEVER + "y = Where(c, s, x) }",
            "the mask of Where y was never true",
        ),
        (
            "(float[N] x, float[N] w) => (float[N] y) "
            + NEVER
            + "d = Sub(m, two)  g = Relu(d)  p = Mul(g, w)  y = Add(x, p) }",
            "input w never changed an output",
        ),
        (
            "(float[N] x) => (float[N] y) " + NEVER + "g = Cast<to = 1>(c)  y = Add(x, g) }",
            "the mask of Cast g was never true",
        ),
        (
            "(float[N] x) => (float[N] s, bool c) " + NEVER + "}",
            "output c always had one value",
        ),
    ],
)
def test_what_was_never_exercised_is_listed_and_not_passed(text, listed):
    outcome = compared(text, text, "--assume", "finite,nonempty")
    result = outcome.json["verification"]
    assert (outcome.code, result["outcome"], result["unexercised"]) == (0, "partial", [listed])


def test_an_output_without_numbers_is_not_verified():
    text = ROWS + "<float two = {2}> { s = Sin(x)  d = Sub(s, two)  y = Log(d) }"
    result = verification(text, text)
    assert (result["outcome"], result["inner_tensors"]) == ("partial", 2)
    assert result["outputs"][0]["note"] == "it was always empty or NaN"


def test_a_guard_against_nan_is_no_mask():
    text = ROWS + "<float z = {0}> { s = Softmax(x)  bad = IsNaN(s)  y = Where(bad, z, s) }"
    assert verification(text, text, "--assume", "finite")["outcome"] == "passed"


def test_given_data_that_misses_a_branch_is_not_passed():
    text = FAULTS["sample rate"][0]
    for rate in (8000, 16000):
        np.savez(f"{rate}.npz", x=np.arange(3.0), sr=rate)
    assert verification(text, text, "--input-data", "8000.npz")["outcome"] == "partial"
    assert verification(text, text, "--input-data", ".")["outcome"] == "passed"


def test_finite_inputs_never_mask_a_whole_row():
    text = """(float[B, S] x, bool[B, S] mask) => (float[B, S] y)
      <float low = {-inf}, float zero = {0}> { m = Where(mask, x, low)  s = Softmax(m)
      bad = IsNaN(s)  y = Where(bad, zero, s) }"""
    unguarded = text.replace("Where(bad, zero, s)", "Identity(s)")
    assert compared(text, unguarded).code == 4
    assert verification(text, unguarded, "--assume", "finite")["outcome"] == "passed"


def test_a_default_that_allows_no_other_value_is_not_asked_to_vary():
    text = "(float[6] x, int64[1] to = {6}) => (float[?] y) { y = Reshape(x, to) }"
    assert verification(text, text)["outcome"] == "passed"
