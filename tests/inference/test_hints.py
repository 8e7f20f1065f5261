"""The options that a report suggests work when they are pasted into a shell."""

import re
import shlex

import pytest

from tests.commands import as_json, saved

BLOCKED = [
    '(float[N,6] x, int64[2] "the shape") => (float[?,?] y) { y = Reshape(x, "the shape") }',
    "(float[N,6] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims=0>(x, axes) }",
    "(float[N] x, int64 n) => (float[?] y) <int64 z = {0}, int64 o = {1}>"
    " { r = Range(z, n, o)  y = Cast<to=1>(r) }",
    "(float[N] x) => (int64[?,?] y) <int64[2] t = {-1, 4}> { f = NonZero(x)  y = Reshape(f, t) }",
    '(float[] "in:0") => (float[] y) { y = Relu("in:0") }',
    '(float["a b",3] x) => (float[] y) { y = Squeeze(x) }',
]


@pytest.mark.parametrize("text", BLOCKED)
def test_a_pasted_hint_makes_the_shapes_known(tmp_path, text):
    path = saved(tmp_path / "model.onnx", text)
    (group,) = as_json("infer", path).json["blocked"]
    options = shlex.split(re.search("--.*", group["hint"])[0])
    outcome = as_json("infer", path, *options)
    assert (outcome.code, outcome.json["blocked"]) == (0, [])
