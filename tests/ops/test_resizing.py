import pytest

from graphopt.findings import Code
from tests.ops.probing import FILLED, assert_rejected, case

CASES = [
    case(
        "float[N,C,H,W] x",
        "y = Upsample<scales=[1.0,1.0,2.0,1.5]>(x)",
        "float32[N, C, 2 * H, W + W // 2]",
        opset=7,
    ),
    case(
        "float[N,H] x",
        "y = Upsample(x, s)",
        "float32[N, 3 * H]",
        constants="float[2] s = {1,3}",
        opset=9,
    ),
    case(
        "float[N,H] x",
        "y = Resize(x, s)",
        "float32[N, 3 * H // 4]",
        constants="float[2] s = {1,0.75}",
        opset=10,
    ),
    case(
        "float[N,H] x",
        "y = Resize(x, e, e, s)",
        "float32[2, 7]",
        constants="float[0] e = {}, int64[2] s = {2,7}",
        opset=11,
    ),
    case(
        "float[N,H] x",
        "y = Resize(x, , s)",
        "float32[N, y_dim1]",
        constants="float[2] s = {1,0.7}",
        sizes=(0, 1, 10, 30, 90, 170),
    ),
    case(
        "float[N,H] x",
        "u = Resize(x, , up) y = Resize(u, , down)",
        "float32[N, H]",
        constants="float[2] up = {1,300}, float[2] down = {1,0.0033333333}",
    ),
    case(
        "float[N,C,H] x",
        "y = Resize<axes=[-1]>(x, , s)",
        "float32[N, C, H // 2]",
        constants="float[1] s = {0.5}",
    ),
    case(
        "float[N,H] x",
        'y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, r, s)',
        "float32[N, 2 * H]",
        constants="float[4] r = {0,0.2,1,0.7}, float[2] s = {1,2}",
    ),
    case(
        "float[N,H,W] x",
        'y = Resize<axes=[1,2], keep_aspect_ratio_policy="not_larger">(x, , , s)',
        "float32[N, y_dim1, y_dim2]",
        constants="int64[2] s = {7,9}",
    ),
    case(
        "float[N,H,W] x",
        'y = Resize<axes=[1,2], keep_aspect_ratio_policy="not_smaller">(x, , , s)',
        "float32[N, y_dim1, y_dim2]",
        constants="int64[2] s = {7,9}",
    ),
    case("float[N,H] x, float[N,W] like", "s = Shape(like) y = Resize(x, , , s)", "float32[N, W]"),
    case(
        "float[N,H] x, float[A,B] like",
        "n = Shape(like) s = Cast<to=1>(n) y = Resize(x, , s)",
        "float32[A * N, B * H]",
    ),
    case("float[N,H] x, float[2] s", "y = Resize(x, , s)", "float32[y_dim0, y_dim1]"),
    case(
        "float[N,C,H,W] x, float[N,P,Q,2] g",
        "y = GridSample(x, g)",
        "float32[N, C, P, Q]",
        sizes=FILLED,
    ),
    case(
        "float[2,2,3] t",
        "y = AffineGrid(t, s)",
        "float32[2, 4, 5, 2]",
        constants="int64[4] s = {2,3,4,5}",
        spoil=False,
    ),
    case(
        "float[2,C,H,W] x, float[R,4] r, int64[R] i",
        "y = RoiAlign<output_height=2, output_width=3>(x, r, i)",
        "float32[R, C, 2, 3]",
        opset=10,
        sizes=FILLED,
        spoil=False,
    ),
    case(
        "float[1,C,4,4] x",
        "y = MaxRoiPool<pooled_shape=[2,3]>(x, r)",
        "float32[1, C, 2, 3]",
        constants="float[1,5] r = {0,0,0,2,2}",
        spoil=False,
    ),
    case(
        "float[B,N,4] b, float[B,C,N] s",
        "y = NonMaxSuppression(b, s, most)",
        "int64[y_dim0, 3]",
        constants="int64[1] most = {2}",
        opset=11,
    ),
    case("float[B,N,4] b, float[B,C,N] s", "y = NonMaxSuppression(b, s)", "int64[0, 3]", opset=10),
    case(
        "float[2,C,4,4] x",
        "y = com.microsoft.CropAndResize(x, r, i, s)",
        "float32[1, C, 2, 3]",
        constants="float[1,4] r = {0,0,1,1}, int32[1] i = {0}, int32[2] s = {2,3}",
        sizes=FILLED,
        spoil=False,
    ),
]


@pytest.mark.parametrize("each", CASES, ids=str)
def test_rule_matches_the_runtime(each):
    each.check()


@pytest.mark.parametrize(
    ("inputs", "body", "code", "message"),
    [
        ("float[N,H] x", "y = Resize(x)", Code.INVALID_NODE, "either scales or sizes"),
        ("float[N,H] x, float[3] s", "y = Resize(x, , s)", Code.SHAPE_MISMATCH, "3 and 2"),
        ("float[N,H] x, float[2] s", "y = Resize<axes=[1,-1]>(x, , s)", Code.BAD_AXIS, "repeat"),
        (
            "float[N] x",
            "s = Constant<value_floats=[-1.0]>() y = Resize(x, , s)",
            Code.INVALID_NODE,
            "a scale is -1",
        ),
    ],
)
def test_contradiction(inputs, body, code, message):
    assert_rejected(inputs, body, code, message)


@pytest.mark.parametrize("factor", [3, 7, 10, 41, 47, 55, 300])
def test_scaling_back_by_an_inexact_reciprocal(factor):
    """For some factors, such as 41, float32 lands just below the size that one would expect."""
    constants = f"float[1] up = {{{factor}}}, float[1] down = {{{1 / factor}}}"
    body = "u = Resize(x, , up) y = Resize(u, , down)"
    assert case("float[H] x", body, constants=constants, sizes=range(70)).probe(20) == 20
