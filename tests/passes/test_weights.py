import numpy as np
import pytest

from tests.passes.weighted import weighted
from tests.rewriting import assert_becomes, assert_unchanged, operators, optimized

FOLD = ["fold-into-weights"]
NORM = {"gain": (6,), "shift": (6,), "mean": (6,), "variance": (6,)}
BATCH_NORM = "BatchNormalization(h, gain, shift, mean, variance)"
STEPS = ["Add(h, k)", "Add(k, h)", "Sub(h, k)", "Sub(k, h)", "Mul(k, h)", "Div(h, k)", BATCH_NORM]
CLOSE = {"rtol": 1e-3, "atol": 1e-4}


def model(body, x="N, 4, 5", y="?, ?, ?", dtype="float", opset=18, **weights):
    text = f"({dtype}[{x}] x) => ({dtype}[{y}] y) {{ {body} }}"
    return weighted(text, opset, np.float16 if dtype == "float16" else np.float32, **weights)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("layer", "weight"),
    [
        ("Conv(x, w)", (6, 4, 2)),
        ("Conv<group=2>(x, w, b)", (6, 2, 3)),
        ("ConvTranspose<group=2>(x, w, b)", (4, 3, 2)),
    ],
)
def test_steps_fold_into_convolutions(layer, weight, step):
    original = model(f"h = {layer} y = {step}", w=weight, b=(6,), k=(6, 1), **NORM)
    assert_becomes(original, original.graph.node[0].op_type, **CLOSE)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("layer", "weight"),
    [
        ("h = Gemm<alpha=2.0, beta=0.5>(x, w, b)", (4, 6)),
        ("h = Gemm<transB=1>(x, w)", (6, 4)),
        ("m = MatMul(x, w) h = Add(b, m)", (4, 6)),
    ],
)
def test_steps_fold_into_products(layer, weight, step):
    original = model(f"{layer} y = {step}", "N, 4", "N, 6", w=weight, b=(6,), k=(6,), **NORM)
    assert_becomes(original, "Gemm", **CLOSE)


def test_a_large_weight_is_scaled_under_a_new_name():
    original = model("h = MatMul(x, w) y = Mul(h, k)", w=(5, 2000), k=(2000,))
    (weight,) = assert_becomes(original, "MatMul", **CLOSE).graph.initializer
    assert weight.name == "w_folded"


@pytest.mark.parametrize(
    ("step", "k"),
    [
        ("y = Mul(h, k)", (4,)),  # Along the image.
        ("y = Mul(h, k)", (6, 4)),
        ("y = Div(k, h)", (6, 1)),
        ("y = Div(h, k)", np.float32(0)),
        ("y = Mul(h, k)", np.float32("inf")),
        ("y = Mul(h, k)", np.float32(1e-30)),
        ("m = Mul(h, k) y = Max(m, h)", ()),
        ("m = Mul(h, k) other = Conv<strides=[9]>(x, w) y = Max(m, other)", ()),
    ],
)
def test_what_no_weight_can_hold_stays(step, k):
    assert_unchanged(model(f"h = Conv(x, w) {step}", w=(6, 4, 2), k=k), passes=FOLD)


@pytest.mark.parametrize(("k", "y"), [((6, 1), "?, ?, ?"), ((1, 1, 1, 1), "?, ?, ?, ?")])
def test_a_step_that_broadcasts_the_result_stays(k, y):
    assert_unchanged(model("h = Conv(x, w) y = Mul(h, k)", y=y, w=(1, 4, 2), k=k), passes=FOLD)


@pytest.mark.parametrize(("k", "left"), [(2, "MatMul"), (6e4, "MatMul Mul"), (1e-6, "MatMul Mul")])
def test_float16_weights_stay_in_range(k, left):
    original = model("h = MatMul(x, w) y = Mul(h, k)", dtype="float16", w=(5, 2000), k=np.half(k))
    assert operators(optimized(original)[0].graph) == left.split()


HEADS = "m = MatMul(x, w) h = Add(m, b) r = Reshape(h, heads) q = Transpose<perm=[0, 2, 1, 3]>(r)"
HEAD_WEIGHTS = {"y": "?, ?, ?, ?", "w": (5, 6), "b": (6,), "heads": [0, 0, 2, 3], "v": (3, 3)}


def test_a_factor_passes_moves_whose_names_then_go():
    result = assert_becomes(
        model(f"{HEADS} y = Div(q, k)", k=(), **HEAD_WEIGHTS),
        "MatMul Add Reshape Transpose",
        **CLOSE,
    )
    assert not {"m", "h", "r", "q"} & {node.output[0] for node in result.graph.node}


@pytest.mark.parametrize(("k", "stays"), [(0.25, ""), (4.0, "Mul")])
def test_only_a_shrinking_factor_passes_a_product(k, stays):
    body = f"keys = Sin(v) {HEADS} s = MatMul(q, keys) y = Mul(s, k)"
    left = f"Sin MatMul Add Reshape Transpose MatMul {stays}"
    assert_becomes(model(body, k=np.float32(k), **HEAD_WEIGHTS), left, passes=FOLD, **CLOSE)


@pytest.mark.parametrize(
    ("end", "k"), [("y = Mul(q, k)", (3,)), ("s = Mul(q, k) y = Max(s, q)", ())]
)
def test_moves_stop_a_vector_and_a_shared_result(end, k):
    assert_unchanged(model(f"{HEADS} {end}", k=k, **HEAD_WEIGHTS), passes=FOLD)


@pytest.mark.parametrize(("axis", "stays"), [(-1, ""), (1, "Mul")])
def test_a_factor_passes_a_split_of_the_columns(axis, stays):
    body = f"""h = MatMul(x, w) a, b = Split<axis={axis}, num_outputs=2>(h)
        n = Neg(a) s = Mul(b, k) y = Max(n, s)"""
    left = f"MatMul Split Neg {stays} Max"
    assert_becomes(model(body, w=(5, 6), k=()), left, passes=FOLD, **CLOSE)


@pytest.mark.parametrize(
    ("norm", "x", "k", "other"),
    [
        ("BatchNormalization(x, gain, shift, mean, variance)", "2, 6, 6", (6, 1), (6,)),
        ("InstanceNormalization(x, gain, shift)", "2, 6, 6", (6, 1), (6,)),
        ("LayerNormalization(x, gain)", "N, 6, 6", (6,), (6, 1)),
    ],
)
def test_steps_fold_into_normalizations_along_their_axis(norm, x, k, other):
    body = f"h = {norm} m = Mul(h, k) y = Sub(m, t)"
    assert_becomes(model(body, x, k=k, t=k, **NORM), norm.split("(")[0], **CLOSE)
    assert_unchanged(model(body, x, k=other, t=other, **NORM), passes=FOLD)


def test_rms_normalization_takes_a_factor_but_no_shift():
    body = "h = RMSNormalization(x, g) m = Mul(h, k) y = Add(m, k)"
    assert_becomes(model(body, opset=23, g=(5,), k=()), "RMSNormalization Add", **CLOSE)


def test_a_shared_gain_is_not_copied():
    body = "h = LayerNormalization(x, g) m = Mul(h, k) y = LayerNormalization(m, g)"
    assert_unchanged(model(body, "N, 2, 64", g=(64,), k=()), passes=FOLD)


@pytest.mark.parametrize(("k", "left"), [((6, 1), ""), (np.float32(0), "Mul"), ((5,), "Mul")])
def test_a_step_before_batch_normalization(k, left):
    original = model(f"h = Mul(x, k) y = {BATCH_NORM}", "N, 6, 5", k=k, **NORM)
    assert_becomes(original, f"{left} BatchNormalization", passes=FOLD, **CLOSE)
