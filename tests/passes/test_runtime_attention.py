"""Attention under --target onnxruntime, on inputs that take each branch of its Ifs."""

import functools
import re
from unittest import mock

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.passes.fusion import runtime_attention
from graphopt.runtimes import load_target
from tests.rewriting import operators, optimized
from tests.support import open_session, parse

TARGET = load_target("onnxruntime")
LOWEST = float(np.finfo(np.float32).min)
GUARDED = "w = Softmax(a) n = IsNaN(w) p = Where(n, zero, w)"
WEIGHTS = {
    "added": "a = Add(s, m) p = Softmax(a)",
    "guarded": f"a = Add(s, m) {GUARDED}",
    "filled": "keep = Equal(m, zero) a = Where(keep, s, lowest) p = Softmax(a)",
    "capped": "h = Tanh(s) c = Mul(h, two) a = Add(c, m) p = Softmax(a)",
}
CONSTANTS = f"""<float zero = {{0}}, float two = {{2}}, float lowest = {{{LOWEST}}},
  int64[1] i1 = {{1}}, int64[1] i2 = {{2}}, int64[1] i4 = {{4}}, int64[1] i8 = {{8}}>"""


def decoder(weights):
    """As exported: the sizes for the repetition come from other tensors."""
    repeat = """{0}all = Concat<axis=2>(p{0}, {0}) {0}u = Unsqueeze({0}all, i2)
      {0}five = Concat<axis=0>(batch, i2, i2, {0}length, i8) {0}e = Expand({0}u, {0}five)
      {0}four = Concat<axis=0>(batch, i4, {0}length, i8)
      {0}r = Reshape<allowzero=1>({0}e, {0}four)"""
    measured = repeat.format("v").replace("vu =", "vlength = Shape<start=2, end=3>(vall) vu =")
    return f"""(float[B, 4, S, 8] q, float[B, 2, S, 8] k, float[B, 2, S, 8] v, float[B, 2, P, 8] pk,
        float[B, 2, P, 8] pv, float[B, 1, S, T] m, float[B] rows)
      => (float[B, 4, S, 8] y, float[B, 2, T, 8] kall, float[B, 2, T, 8] vall) {CONSTANTS} {{
      batch = Shape(rows) klength = Shape<start=3>(m) {repeat.format("k")} {measured}
      kt = Transpose<perm=[0, 1, 3, 2]>(kr) qk = MatMul(q, kt) s = Div(qk, two) {weights}
      y = MatMul(p, vr) }}"""


def encoder(weights):
    return f"""(float[B, 4, S, 8] q, float[B, T, 4, 8] k, float[B, T, 4, 8] v, float[B, 1, S, T] m)
      => (float[B, S, 4, 8] y) {CONSTANTS} {{
      vh = Transpose<perm=[0, 2, 1, 3]>(v) kt = Transpose<perm=[0, 2, 3, 1]>(k)
      qk = MatMul(q, kt) s = Div(qk, two) {weights}
      o = MatMul(p, vh) y = Transpose<perm=[0, 2, 1, 3]>(o) }}"""


@functools.cache
def pair(model, weights):
    original = parse(model(WEIGHTS[weights]), 18)
    with mock.patch.object(runtime_attention, "_SCORES_WORTH_A_TEST", 0):
        result, _ = optimized(original, trust_names=False, target=TARGET)
    onnx.checker.check_model(result)
    assert optimized(result, trust_names=False, target=TARGET)[1] == []
    return original, result


def feeds(model):
    """By name. Only those named 'fused ...' are for the runtime's operator, in a decoder."""
    rng = np.random.default_rng(0)

    def feed(batch=2, length=33, past=0, hidden=LOWEST, **changed):
        seen = np.tri(length, past + length, past, bool) & np.ones((batch, 1, 1, 1), bool)
        new = (2, length) if model is decoder else (past + length, 4)
        shapes = {"q": (batch, 4, length, 8), **dict.fromkeys("kv", (batch, *new, 8))}
        if model is decoder:
            shapes |= {"rows": (batch,), **dict.fromkeys(["pk", "pv"], (batch, 2, past, 8))}
        made = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        made["m"] = np.where(seen, 0, hidden).astype(np.float32)
        for name, change in changed.items():
            if isinstance(change, tuple):
                made[name][change[0]] = change[1]
            elif name in made:
                made[name] = made[name][change] if isinstance(change, slice) else change
        return made

    first = slice(1)
    yield "fused prompt", feed()
    yield "fused with -inf", feed(hidden=-np.inf)
    yield "fused, padded on the right", feed(m=(np.s_[0, :, :, 30:], LOWEST))
    yield "fused, one mask for all", feed(m=first)
    yield "padded on the left", feed(m=(np.s_[0, :, :, :3], LOWEST))
    yield "padded with -inf", feed(hidden=-np.inf, m=(np.s_[0, :, :, :3], -np.inf))
    yield "a query sees ahead", feed(m=(np.s_[1, 0, 4, 5], 0))
    yield "step", feed(length=1, past=5, m=(np.s_[0, :, :, :3], LOWEST))
    yield "several new tokens", feed(past=5)
    yield "one mask row", feed(m=np.zeros((2, 1, 1, 33), np.float32))
    yield "one query for all", feed(q=first)
    yield "one cache for all", feed(k=first, v=first, pk=first, pv=first)
    yield "one sample, many masks", feed(batch=1, m=feed()["m"])
    yield "one sample, repeated", feed(batch=1, rows=np.zeros(3, np.float32))
    yield "NaN in a hidden key", feed(k=(np.s_[0, -1, -1], np.nan))
    yield "infinity in a hidden value", feed(v=(np.s_[0, -1, -1], np.inf))
    yield "huge scores", feed(q=(np.s_[:], 1e19), k=(np.s_[0, -1, -1], 1e19))
    yield "no samples", feed(batch=0)
    yield "no tokens", feed(length=0, past=3)


CASES = [(decoder, name) for name in WEIGHTS] + [(encoder, name) for name in list(WEIGHTS)[:3]]


@pytest.mark.parametrize(("model", "weights"), CASES)
def test_results_stay_on_every_input(model, weights):
    original, result = pair(model, weights)
    wanted = "GroupQueryAttention" if model is decoder else "MultiHeadAttention"
    assert wanted in operators(result.graph)
    before, after = open_session(original), open_session(result)
    for name, feed in feeds(model):
        for want, got in zip(before.run(None, feed), after.run(None, feed), strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-5, err_msg=name, strict=True)


def test_only_causal_prompts_take_group_query_attention():
    result = onnx.ModelProto()
    result.CopyFrom(pair(decoder, "guarded")[1])
    condition = [node for node in result.graph.node if node.op_type == "If"][-1].input[0]
    result.graph.output.add(name=condition)
    session = open_session(result)
    for name, feed in feeds(decoder):
        assert session.run([condition], feed)[0] == name.startswith("fused"), name


def test_no_head_of_the_cache_is_repeated():
    assert "Unsqueeze" not in operators(pair(decoder, "added")[1].graph)


def test_the_tests_at_run_time_bar_no_rewrite_before_them():
    scaled = decoder(WEIGHTS["added"]).replace("MatMul(q, kt)", "MatMul(q2, kt)")
    scaled = scaled.replace("batch = Shape", "q2 = Sin(q1) batch = Shape")
    once, _ = optimized(parse(scaled.replace("] q,", "] q1,"), 18), target=TARGET)
    once.graph.input[0].name = "q"
    once.graph.node.insert(0, onnx.helper.make_node("Div", ["q", "three"], ["q0"]))
    once.graph.node.insert(1, onnx.helper.make_node("Div", ["q0", "three"], ["q1"]))
    once.graph.initializer.append(onnx.numpy_helper.from_array(np.array(3, np.float32), "three"))
    assert optimized(once, target=TARGET)[1] != []


@pytest.mark.parametrize("model", [decoder, encoder])
def test_the_lowering_undoes_the_fusion(model):
    original, result = pair(model, "guarded")
    lowered = graphopt.optimize(result, gates=graphopt.Gates(forbid_ops=["*Attention"])).to_proto()
    assert not [name for name in operators(lowered.graph) if "Attention" in name]
    _, feed = next(feeds(model))
    want, got = (open_session(each).run(["y"], feed)[0] for each in (original, lowered))
    np.testing.assert_allclose(got, want, 1e-4, 1e-5)


def test_what_is_assumed_needs_no_test():
    original = parse(encoder(WEIGHTS["added"]), 18)
    result, _ = optimized(original, assume=["finite", "nonempty"], target=TARGET)
    assert "MultiHeadAttention" in operators(result.graph)
    assert "If" not in operators(result.graph)


@pytest.mark.parametrize(("length", "fuses"), [("300", True), ("100", False), ("S", False)])
def test_only_long_sequences_are_worth_a_test(length, fuses):
    text = re.sub(r"\b[ST]\b", length, encoder(WEIGHTS["added"]))
    assert ("fuse-multi-head-attention" in optimized(parse(text, 18), target=TARGET)[1]) is fuses


@pytest.mark.parametrize(
    ("new", "past", "fuses"), [(1, 5, False), (8, 0, False), (40, 3, False), (40, 0, True)]
)
def test_fixed_sizes_decide_whether_it_is_a_prompt(new, past, fuses):
    text = decoder(WEIGHTS["added"])
    for name, size in {"S": new, "P": past, "T": new + past}.items():
        text = re.sub(rf"\b{name}\b", str(size), text)
    _, fired = optimized(parse(text, 18), target=TARGET)
    assert ("fuse-causal-prompt" in fired) is fuses


def test_a_constant_mask_that_is_not_causal_leaves_no_if():
    text = """(float[B, 2, 40, 8] q, float[B, 2, T, 8] k) => (float[B, 2, 40, 8] y) {
      kt = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, kt) a = Add(s, m) p = Softmax(a)
      y = MatMul(p, k) }"""
    model = parse(text, 18)
    mask = np.where(np.eye(40, k=-1), LOWEST, 0).astype(np.float32)[None, None]
    model.graph.initializer.append(onnx.numpy_helper.from_array(mask, "m"))
    result, _ = optimized(model, target=TARGET)
    assert not {"If", "GroupQueryAttention"} & set(operators(result.graph))


def test_the_ifs_hide_no_shape_from_the_report():
    report = graphopt.optimize(parse(decoder(WEIGHTS["added"]), 18), target="onnxruntime").report
    assert report.blocked == []


def test_a_tied_embedding_is_stored_once():
    table = np.random.default_rng(0).standard_normal((4096, 64), np.float32)
    text = "(int64[N] ids) => (float[N, 4096] y) { x = Gather(table, ids) y = MatMul(x, head) }"

    def stored(head, **options):
        model = parse(text, 18)
        weights = {"table": table, "head": head}
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
        result = graphopt.optimize(model, **options).to_proto()
        (y,) = open_session(result).run(None, {"ids": np.array([5, -1])})
        np.testing.assert_allclose(y, table[[5, -1]] @ head, atol=1e-4)
        return [tensor.name for tensor in result.graph.initializer]

    other = table.T.copy()
    other[7, 1234] += 1
    assert stored(table.T, target="onnxruntime") == ["head"]
    assert stored(table.T) == stored(other, target="onnxruntime") == ["table", "head"]


def test_the_operators_come_only_with_the_target_and_are_listed():
    original = parse(decoder(WEIGHTS["added"]), 18)
    assert "If" not in operators(graphopt.optimize(original).to_proto().graph)
    trades = graphopt.optimize(original, target="onnxruntime").report.trades
    assert any("operators that only ONNX Runtime has" in trade.effect for trade in trades)
