import numpy as np
import pytest

from tests.ops.probing import FILLED, assert_folds, case

CASES = [
    case(
        "float[B,N,1] x",
        "y = DFT<onesided=1>(x)",
        "float32[B, N // 2 + 1, 2]",
        opset=17,
        sizes=FILLED,
    ),
    case(
        "float[B,N,M,2] x",
        "y = DFT<inverse=1>(x, n)",
        "float32[B, N, 6, 2]",
        constants="int64 n = {6}",
        sizes=FILLED,
    ),
    case(
        "float[B,N,M,1] x",
        "y = DFT<onesided=1>(x, , a)",
        "float32[B, N // 2 + 1, M, 2]",
        constants="int64 a = {1}",
        sizes=FILLED,
    ),
    case(
        "float[B,N,2] x",
        "y = DFT<onesided=1, inverse=1>(x)",
        "float32[B, 2 * max(0, N - 1), 1]",
        sizes=FILLED,
    ),
    case(
        "float[B,N,M,1] x, int64 a",
        "y = DFT<onesided=1>(x, , a)",
        "float32[y_dim0, y_dim1, y_dim2, 2]",
        sizes=FILLED,
    ),
    case(
        "float[B,N,1] x, float[4] w",
        "y = STFT(x, step, w)",
        "float32[B, N // 2 - 1, 3, 2]",
        constants="int64 step = {2}",
        sizes=FILLED,
    ),
    case(
        "float[B,N] x",
        "y = STFT<onesided=0>(x, step, , n)",
        "float32[B, (N - 1) // 3, 4, 2]",
        constants="int64 step = {3}, int64 n = {4}",
    ),
    case("int64 n", "y = HannWindow<output_datatype=11>(n)", "float64[n_size]"),
    case(
        "",
        "y = MelWeightMatrix(bins, n, rate, lo, hi)",
        "float32[9, 8]",
        constants="int64 bins = {8}, int64 n = {16}, int64 rate = {8192}, "
        "float lo = {0}, float hi = {4096}",
    ),
]


@pytest.mark.parametrize("each", CASES, ids=str)
def test_rule_matches_the_runtime(each):
    each.check()


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_window_kernel(op, periodic):
    assert_folds(f"y = {op}<periodic={periodic}>(n)", n=np.array(400))
