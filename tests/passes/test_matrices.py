import numpy as np
import pytest

from graphopt.runtimes import load_target
from tests.passes.weighted import weighted
from tests.rewriting import assert_becomes, assert_never_fires, assert_unchanged

MERGE = ["merge-into-products"]
CLOSE = {"rtol": 1e-3, "atol": 1e-4}


def matrices(body, c="K"):
    return f"(float[N, M] a, float[M, K] b, float[{c}] c) => (float[?, ?] y) {{ {body} }}"


@pytest.mark.parametrize("c", ["K", "N, K", "N, 1"])
def test_a_bias_moves_into_gemm(c):
    assert_becomes(
        matrices("m = MatMul(a, b) y = Add(c, m)", c), "Gemm", target=load_target("onnxruntime")
    )


def test_a_bias_that_may_be_larger_and_a_shared_product_stay():
    assert_unchanged(matrices("m = MatMul(a, b) y = Add(m, c)", "L, K"))
    assert_unchanged(matrices("m = MatMul(a, b) s = Add(m, c) y = Mul(s, m)"))


def test_transposes_move_into_gemm_where_it_needs_no_bias():
    text = matrices("p = Transpose(b) q = Transpose(a) y = MatMul(p, q)")
    assert_becomes(text, "Gemm", passes=MERGE)
    assert_unchanged(text, 10, passes=MERGE)
    assert_becomes(matrices("t = Transpose(b) y = Gemm<transB=1>(a, t, c)"), "Gemm", 9)


def test_a_quantized_product_stays():
    body = "d = DequantizeLinear(w, s) m = MatMul(x, d) y = Add(m, b)"
    text = f"(float[N, 3] x) => (float[N, 2] y) {{ {body} }}"
    assert_unchanged(weighted(text, w=np.ones((3, 2), np.int8), s=(), b=(2,)))


def flattened(gemm="Gemm", k=4, back=(2, 3, 5), bias=(5,)):
    text = f"""(float[2, 3, 4] x) => (float[?, ?, ?] y) {{
        f = Reshape(x, flat) g = {gemm}(f, w, b) y = Reshape(g, back) }}"""
    return weighted(text, flat=[-1, k], back=list(back), w=(k, 5), b=bias)


def test_flattening_around_gemm_goes():
    assert_becomes(flattened(), "MatMul Add", **CLOSE)


@pytest.mark.parametrize(
    "model",
    [
        flattened("Gemm<alpha=2.0>"),
        flattened(k=2, back=(2, 6, 5)),
        flattened(back=(3, 2, 5)),
        flattened(bias=(6, 5)),
    ],
    ids=["scaled", "other rows", "other shape", "bias by row"],
)
def test_other_flattening_stays(model):
    assert_never_fires("multiply-without-flattening", model, **CLOSE)


def siblings(count, product, x="N, 20", weight=(20, 20)):
    body = " ".join(product.replace("#", str(i)) + f" s{i} = Sin(p{i})" for i in range(count))
    terms = ", ".join(f"s{i}" for i in range(count))
    weights = {f"w{i}": weight for i in range(count)} | {f"b{i}": (20,) for i in range(count)}
    return weighted(f"(float[{x}] x) => (float[{x}] y) {{ {body} y = Max({terms}) }}", **weights)


def test_projections_of_one_input_are_joined():
    model = siblings(3, "m# = MatMul(x, w#) p# = Add(b#, m#)", "N, L, 20")
    assert_becomes(model, "MatMul Add Split Sin Sin Sin Max", **CLOSE)


@pytest.mark.parametrize("flags", ["", "<transB=1, alpha=0.5>"])
def test_many_gemms_of_one_input_are_joined(flags):
    model = siblings(5, f"p# = Gemm{flags}(x, w#, b#)")
    assert_becomes(model, "Gemm Split" + " Sin" * 5 + " Max", **CLOSE)


@pytest.mark.parametrize(
    "model",
    [
        siblings(3, "p# = MatMul(x, w#)"),
        siblings(5, "p# = Gemm(x, w0, b#)"),
        siblings(5, "p# = Gemm<alpha=#.5>(x, w#)"),
    ],
    ids=["too few", "shared weight", "other settings"],
)
def test_other_siblings_stay(model):
    assert_unchanged(model)
