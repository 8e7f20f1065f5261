import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from graphopt.ir import ArrayTensor, DType, ProtoTensor, RecipeTensor
from graphopt.ir.tensor import CHUNK_BYTES


@pytest.mark.parametrize("dtype", [d for d in DType if d.bits], ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 67)])
def test_bytes_are_those_of_raw_data(dtype, shape):
    array = np.resize(np.array([1, 1, 0.5 if dtype.is_float else 0]).astype(dtype.numpy), shape).T
    proto, tensor = numpy_helper.from_array(array), ArrayTensor(array)
    assert b"".join(tensor.chunks()) == proto.raw_data
    assert tensor.nbytes == len(proto.raw_data)
    assert tensor.same_data(ProtoTensor(proto))


def test_equality_is_bit_for_bit_and_looks_past_the_samples():
    array = np.zeros(CHUNK_BYTES, np.float32)
    array[0] = np.nan
    other = array.copy()
    assert ArrayTensor(array).same_data(ArrayTensor(other))
    other[-100] = -0.0
    assert ArrayTensor(array).fingerprint() == ArrayTensor(other).fingerprint()
    assert not ArrayTensor(array).same_data(ArrayTensor(other))
    assert not ArrayTensor(array).same_data(ArrayTensor(array.view(np.int32)))


def test_strings_that_are_not_utf8_stay_bytes():
    proto = TensorProto(data_type=DType.STRING, dims=[2], string_data=["é".encode(), b"\xff"])
    assert ProtoTensor(proto).numpy().tolist() == ["é", b"\xff"]
    assert ProtoTensor(proto).same_data(ArrayTensor(np.array(["é", b"\xff"], object)))


@pytest.mark.parametrize(("size", "computations"), [(100, 1), (100_000, 2)])
def test_only_small_recipes_are_kept(size, computations):
    calls = []
    tensor = RecipeTensor(DType.DOUBLE, (size,), lambda: calls.append(1) or np.ones(size))
    assert (tensor.nbytes, calls) == (8 * size, [])
    tensor.fingerprint()
    tensor.numpy()
    assert len(calls) == computations
