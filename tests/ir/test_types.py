import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, TypeProto

from graphopt.ir import DType, SequenceType, TensorType, map_tensors, type_from_proto, write_type
from graphopt.symbolic import symbol


def declared(text):
    return onnx.parser.parse_graph(f"g ({text} x) => () {{}}").input[0].type


def test_the_element_types_are_those_of_onnx():
    assert {dtype.name: dtype.value for dtype in DType} == dict(TensorProto.DataType.items())
    for dtype in list(DType)[1:]:
        assert dtype.numpy == onnx.helper.tensor_dtype_to_np_dtype(dtype)
        assert DType.of(np.empty(0, dtype.numpy)) is dtype


def extremes(dtype):
    if dtype.is_float:
        near_one = np.nextafter(np.ones(1, dtype.numpy), np.full(1, 2, dtype.numpy))
        large = {"float16": 6e4, "float64": 1e300}.get(dtype.label, 1e38)
        return np.array([near_one[0], large, -np.inf]).astype(dtype.numpy)
    low, high = dtype.limits
    return np.array([low, high - 1, high], dtype.numpy)


def test_holds_every_is_whether_a_cast_keeps_the_extremes():
    common = [DType(number) for number in (1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16)]
    for narrow, wide in itertools.product(common, common):
        with np.errstate(all="ignore"):
            kept = extremes(narrow).astype(wide.numpy).tolist() == extremes(narrow).tolist()
        assert wide.holds_every(narrow) == kept, (narrow, wide)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("float", "float32[]"),
        ("float[]", "float32[...]"),
        ("int64[N, 0]", "int64[N, 0]"),
        ("optional(seq(bool[2]))", "optional(seq(bool[2]))"),
        ("map(string, float[N])", "map(string, float32[N])"),
        ("sparse_tensor(float[2])", "sparse_tensor"),
    ],
)
def test_types_round_trip(text, shown):
    type_, written = type_from_proto(declared(text), lambda name, axis: symbol(name)), TypeProto()
    write_type(written, type_)
    assert (str(type_), written) == (shown, declared(text))


def test_dims_that_are_no_size():
    content = declared("float[-1, ?, TEXT]").SerializeToString().replace(b"TEXT", b"caf\xe9")
    type_ = type_from_proto(TypeProto.FromString(content), lambda name, axis: (name, axis))
    assert type_.shape == (("", 0), ("", 1), ("caf\\xe9", 2))


def test_an_opaque_dim_has_no_name_inside_a_sequence():
    item, written = TensorType(DType.FLOAT, (symbol("N"), symbol("n", opaque=True))), TypeProto()
    write_type(written, SequenceType(item))
    assert written == declared("seq(float[N, ?])")


def test_mapping_reaches_the_items_of_a_sequence():
    old, new = TensorType(DType.FLOAT, (1,)), TensorType(DType.BOOL, None)
    assert map_tensors(SequenceType(old, (old,)), lambda _: new) == SequenceType(new, (new,))
