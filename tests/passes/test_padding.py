import numpy as np
import pytest

from graphopt.runtimes import load_target
from tests.passes.weighted import weighted
from tests.rewriting import assert_becomes, assert_unchanged

AVERAGE = "AveragePool<kernel_shape=[3]{}>(p)"
MAX = "MaxPool<kernel_shape=[3]>(p)"
LOWEST = np.float32("-inf")


def padded(window, pads=(0, 0, 1, 0, 0, 2), fill=0, length="4", before="Sin"):
    text = f"""(float[N, 2, {length}] x) => (float[?, ?, ?] y) {{
        h = {before}(x) p = Pad(h, pads, fill) y = {window} }}"""
    return weighted(text, w=(3, 2, 2), pads=list(pads), fill=np.float32(fill))


@pytest.mark.parametrize("own", ["", "<pads=[1, 0], strides=[2]>", '<auto_pad="VALID">'])
def test_zeros_move_into_a_convolution(own):
    assert_becomes(padded(f"Conv{own}(p, w)", length="L"), "Sin Conv")


@pytest.mark.parametrize(
    ("pad", "opset"), [("Pad<pads=[0, 0, 1, 0, 0, 2]>(x)", 9), ("Pad(x, pads, , axes)", 18)]
)
def test_every_form_of_pad_is_read(pad, opset):
    text = f"(float[N, 2, L] x) => (float[?, ?, ?] y) {{ p = {pad} y = Conv(p, w) }}"
    assert_becomes(weighted(text, opset, w=(3, 2, 2), pads=[1, 2], axes=[-1]), "Conv", opset)


def test_padding_moves_into_pools():
    target = load_target("onnxruntime")
    assert_becomes(padded(AVERAGE.format("")), "Sin AveragePool", target=target)
    assert_unchanged(padded(AVERAGE.format("")))  # OpenCV would leave the padding out of the mean.
    assert_becomes(padded(MAX, fill=LOWEST), "Sin MaxPool", assume=["finite"], target=target)
    assert_becomes(padded(MAX, before="Relu"), "Relu MaxPool", assume=["finite"], target=target)
    assert_unchanged(padded(MAX, before="Relu"), target=target)


@pytest.mark.parametrize(
    "model",
    [
        padded("Conv(p, w)", pads=(1, 0, 1, 0, 0, 1)),
        padded(AVERAGE.format(""), fill=1),
        padded(AVERAGE.format(""), pads=(0, 0, 3, 0, 0, 0)),
        padded(AVERAGE.format(""), length="L"),
        padded(AVERAGE.format(", ceil_mode=1, strides=[3]")),
        padded(MAX, fill=1, before="Relu"),
    ],
    ids=["batch", "ones", "wider than the window", "may be empty", "ceil_mode", "above zero"],
)
def test_other_padding_stays(model):
    assert_unchanged(model, assume=["finite"])
