import numpy as np
import pytest

import graphopt
from graphopt.findings import UsageError
from tests.commands import SAMPLES, as_json
from tests.passes.weighted import weighted
from tests.rewriting import assert_becomes
from tests.support import open_session, parse

HEAD = "(float[B, S, 4] x) => (float[B, S, 6] logits) { h = Tanh(x) logits = MatMul(h, w) }"


@pytest.mark.parametrize(
    "index", [":, -1:", ":,-1", "..., 2", "0, 1:3", " : , ::2 , 1:-1 ", "-1, ..., -2", "...", "1,"]
)
def test_an_index_means_what_it_does_in_numpy(index):
    model = weighted(HEAD, w=(4, 6))
    result = graphopt.optimize(model, slice=f"logits[{index}]")
    feed = {"x": np.random.default_rng(0).normal(size=(2, 5, 4)).astype(np.float32)}
    (whole,), (part,) = (open_session(m).run(None, feed) for m in (model, result.to_proto()))
    np.testing.assert_allclose(
        part, eval(f"whole[{index}]", {"whole": whole}), atol=1e-6, strict=True
    )
    assert [trade.option for trade in result.report.trades] == ["--slice"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("logits", "write it as"),
        ("logit[0]", "did you mean 'logits'"),
        ("logits[0, 0, 0, 0]", "too many indices"),
        ("logits[::-1]", "a step above 0"),
        ("logits[]", "can't read ''"),
        ("logits[..., 6]", "takes nothing of axis 2"),
    ],
)
def test_a_wrong_slice_is_named(text, message):
    with pytest.raises(UsageError, match=message):
        graphopt.optimize(weighted(HEAD, w=(4, 6)), slice=text)


def test_a_decoder_computes_the_last_token_alone(folder):
    command = ("run-passes", SAMPLES / "decoder.onnx", "-o", "o.onnx")
    whole, last = as_json(*command).json, as_json(*command, "--slice", "logits[:, -1:]", "--verify")
    assert last.json["verification"]["outcome"] == "passed"
    ratio = last.json["costs"]["multiply_adds_at_sizes"] / whole["costs"]["multiply_adds_at_sizes"]
    assert ratio < 0.7


def test_tables_that_are_joined_are_not_sliced_apart_again():
    body = "j = Concat<axis=-1>(f, f) c = Cos(j) y = Slice(c, first, half, last)"
    text = f"(float[S, 4] f) => (float[S, 4] y) {{ {body} }}"
    assert_becomes(weighted(text, first=[0], half=[4], last=[-1]), "Cos")


@pytest.mark.parametrize(
    ("text", "opset", "index", "dtype"),
    [
        ("(float[3, 4] x) => (float[3, 4] y) { y = Identity(x) }", 9, "::2, 1:", np.float32),
        ("(string[N, 4] x) => (string[N, 4] y) { y = Identity(x) }", 18, "-1", str),
        ("(float[N, 4] x) => (float[N, 4] y, float[N, 4] y) { y = Abs(x) }", 18, "1", np.float32),
    ],
)
def test_unusual_outputs_are_sliced_too(text, opset, index, dtype):
    result = graphopt.optimize(parse(text, opset), slice=f"y[{index}]").to_proto()
    x = np.arange(12).reshape(3, 4).astype(dtype)
    for part in open_session(result).run(None, {"x": x}):
        assert part.tolist() == eval(f"x[{index}]", {"x": x}).tolist()


def test_a_step_that_the_opset_lacks_is_not_dropped():
    with pytest.raises(UsageError, match="--opset 10"):
        graphopt.optimize(parse("(float[N] x) => (float[N] y) { y = Abs(x) }", 9), slice="y[::2]")


def test_one_row_of_a_concat_is_hoisted_at_most_once():
    body = "h = MatMul(x, w) c = Concat<axis=1>(h, past) y = Gather(c, first)"
    text = f"(float[N, S, 4] x, float[N, P, 4] past) => (float[?, 4] y) {{ {body} }}"
    report = graphopt.optimize(weighted(text, w=(4, 4), first=np.int64(0))).report
    assert report.summary.nodes <= 5


def test_an_output_of_unknown_rank_is_sliced_from_its_front():
    model = parse("(float[N] x, int64[R] shape) => (float[A, B, C] y) { y = Reshape(x, shape) }")
    result = graphopt.optimize(model, slice="y[:, -1]").to_proto()
    x = np.arange(12, dtype=np.float32)
    (part,) = open_session(result).run(None, {"x": x, "shape": np.int64([2, 3, 2])})
    assert part.tolist() == x.reshape(2, 3, 2)[:, -1].tolist()
    assert [d.dim_param for d in result.graph.output[0].type.tensor_type.shape.dim] == ["A", "C"]
    with pytest.raises(UsageError, match="the rank is unknown"):
        graphopt.optimize(model, slice="y[..., 0]")
