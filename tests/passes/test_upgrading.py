import onnx
import pytest

from graphopt.findings import ModelError
from graphopt.io import read_model, to_proto
from graphopt.ir import settle_names, violations
from graphopt.prepare.opset.upgrading import upgrade_opset
from tests.rewriting import assert_same_results, operators
from tests.support import parse

CONSTANTS = """<
  float[4] up = {1, 1, 1.7, 2}, float[4] down = {1, 1, 0.6, 0.4}, float[4] mixed = {1, 1, 0.6, 2.5},
  float[4] barely = {1, 1, 0.5, 1.1},
  float[0] none = {}, int64[4] sizes = {1, 4, 3, 9}, float[4] four = {1, 2, 3, 4},
  float[2] two = {2, -1}, int64[1, 1, 1, 1] index = {2}, float[1, 1, 1, 1] update = {9},
  float[1, 4] box = {0.5, 1, 3, 4}, int64[1] first = {0},
  float[1, 2, 1, 2] grid = {0.1, -0.4, 0.7, 0.3}
>"""
CASES = [
    (7, "y = Upsample<scales=[1.0, 1.0, 1.7, 2.0]>(x)"),
    (7, "y = BatchNormalization<spatial=1>(x, four, four, four, four)"),
    (7, "y = Dropout<ratio=0.3>(x)"),
    (9, 'y = Upsample<mode="linear">(x, up)'),
    (9, "y = Slice<starts=[1], ends=[-1], axes=[2]>(x)"),
    (9, "y, i = TopK<k=2>(x)"),
    (9, "y = Scatter<axis=1>(x, index, update)"),
    (9, "y = Clip<max=0.5>(x)"),
    (9, "y = Pad<pads=[0, 0, 1, 2, 0, 0, 0, 1], value=1.5>(x)"),
    (9, 'y = Pad<pads=[0, 0, 1, 2, 0, 0, 0, 1], mode="reflect">(x)'),
    (10, "y = Resize(x, up)"),
    (10, "y = Resize(x, down)"),
    (10, "y = Resize(x, mixed)"),
    (10, "y = Resize(x, barely)"),
    (10, "t = ReduceSum<keepdims=0>(x) u = Sub(t, t) w = Add(u, barely) y = Resize(x, w)"),
    (7, "y = MeanVarianceNormalization<across_channels=1>(x)"),
    (8, "y = MeanVarianceNormalization<normalize_variance=0>(x)"),
    (8, "y = ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]>(x)"),
    (10, 'y = Resize<mode="linear">(x, mixed)'),
    (10, "y = RoiAlign<output_height=2, output_width=2>(x, box, first)"),
    (10, "y = AveragePool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(x)"),
    (10, "y = MaxPool<kernel_shape=[2, 2], strides=[3, 3], ceil_mode=1, pads=[1, 1, 1, 1]>(x)"),
    (11, "y = Resize(x, none, none, sizes)"),
    (11, "y = Resize(x, none, up)"),
    (11, "y = Softmax(x)"),
    (11, "y = Softmax<axis=-1>(x)"),
    (11, "y = LogSoftmax<axis=-2>(x)"),
    (11, "y = Hardmax<axis=0>(x)"),
    (11, "y, z = Split<axis=1>(x)"),
    (11, "y, z = Split<axis=1, split=[1, 3]>(x)"),
    (11, "t = Unsqueeze<axes=[4, 0]>(x) y = Squeeze<axes=[0, 4]>(t)"),
    (11, "t = ReduceSum<axes=[1]>(x) u = ReduceMax(t) y = ReduceL2<axes=[-1]>(u)"),
    (16, 'y = GridSample<mode="bicubic">(x, grid)'),
    (17, "t = ReduceMean<axes=[3]>(x) y = DFT(t)"),
]


def upgraded(proto, version):
    model = read_model(proto)
    upgrade_opset(model, version)
    assert not list(violations(model.graph))
    settle_names(model)
    result = to_proto(model)
    assert result.opset_import[0].version == version
    return result


def model(body, opset):
    text = f"(float[N, 4, 5, 7] x) => (float[?, ?, ?, ?] y) {CONSTANTS} {{ {body} }}"
    return parse(text, opset, ir_version=8)


@pytest.mark.parametrize(("opset", "body"), CASES)
def test_results_stay_in_every_later_opset(opset, body):
    original = model(body, opset)
    for version in (9, 10, 11, 12, 13, 18, 21, 24):
        if opset < version <= (21 if "RoiAlign" in body else 24):
            assert_same_results(original, upgraded(original, version))


def test_an_operator_is_spelled_out_before_the_runtime_would_do_it_worse():
    body = "k = Constant<value_float=900.0>() t = Mul(x, k) y = ReduceLogSumExp<axes=[3]>(t)"
    assert_same_results(model(body, 13), upgraded(model(body, 13), 28))
    assert_same_results(model("y = Swish(x)", 24), upgraded(model("y = Swish(x)", 24), 25))


def test_softmax_over_several_axes_of_an_empty_tensor():
    original = parse("(float[A, B, C] x) => (float[A, B, C] y) { y = Softmax<axis=1>(x) }", 11)
    assert_same_results(original, upgraded(original, 13))


def test_group_normalization_gets_a_scale_for_each_channel():
    result = upgraded(model("y = GroupNormalization<num_groups=2>(x, two, two)", 18), 21)
    body = "k = Constant<value_floats=[2.0, 2.0, -1.0, -1.0]>() "
    assert_same_results(model(body + "y = GroupNormalization<num_groups=2>(x, k, k)", 21), result)


def test_softmax_over_the_last_axis_stays_one_node():
    assert operators(upgraded(model("y = Softmax<axis=3>(x)", 11), 13).graph) == ["Softmax"]


@pytest.mark.parametrize(("axes", "functions"), [("axes=[1]", 1), ("axes: ints = @along", 0)])
def test_subgraphs_and_functions(axes, functions):
    original = parse(
        f"""(float[N, 3] x, bool c) => (float[N, 1] y) {{
          y = If(c) <then_branch = a () => (float[N, 1] p) {{ p = ReduceMax<axes=[1]>(x) }},
                     else_branch = b () => (float[N, 1] q) {{ q = local.f<along=[1]>(x) }}>
        }}
        <domain: "local", opset_import: ["": 11]>
        f <along> (v) => (w) {{ w = ReduceSum<{axes}>(v) }}""",
        11,
    )
    result = upgraded(original, 23)
    assert len(result.functions) == functions
    assert_same_results(original, result)


def test_initializers_of_ir_3_stay_constants():
    original = parse("(float[2] x, float[2] k = {1, 2}) => (float[2] y) { y = Add(x, k) }", 7, 3)
    result = upgraded(original, 23)
    onnx.checker.check_model(result, full_check=True)
    assert ([i.name for i in result.graph.input], result.ir_version) == (["x"], 11)


@pytest.mark.parametrize(
    ("opset", "body", "operator"),
    [
        (6, "y = Add<broadcast=1>(x, x)", "Add"),
        (7, "y = BatchNormalization<spatial=0>(x, four, four, four, four)", "BatchNormalization"),
        (9, "t, y = Dropout(x)", "Dropout"),
        (9, "y = GivenTensorFill(x)", "GivenTensorFill"),
        (9, "y = Erf(index)", "Erf"),
        (11, "y = RandomNormalLike(x)", "RandomNormalLike"),
        (
            11,
            'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, none, up)',
            "Resize",
        ),
    ],
)
def test_an_operator_that_cannot_be_converted_is_named(opset, body, operator):
    with pytest.raises(ModelError, match=operator):
        upgraded(model(body, opset), 23)


def test_the_same_opset_changes_nothing():
    original = model("y = Softmax(x)", 11)
    assert upgraded(original, 11).graph.node == original.graph.node
