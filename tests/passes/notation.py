"""A short notation for small models.

A model is a list of nodes in ONNX text, whose outputs are `y` and `z`. It gets those of `INPUTS`
that it names, and `k:int32[N, 2]` as an operand declares another. These operands are constants:

    #1  #1.5  #true     an int64, float or bool scalar
    [1, 2]  [0.5, 2]    an int64 or float vector
    @4x8                random floats from 0.5 to 1.5
    uint8[2]{3, 4}      any tensor; the numbers are repeated to fill it
"""

import re

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphopt.ir import SequenceType
from tests.support import Inferred, parse

INPUTS = {
    "x": "float[B, S, 8]",
    "x2": "float[B, S, 8]",
    "fixed": "float[2, 6, 4]",
    "m": "float[B, 6]",
    "m2": "float[B, 2]",
    "column": "float[B, 1]",
    "row": "float[8]",
    "v": "float[S]",
    "other": "float[T]",
    "ids": "float[B, S]",
    "image": "float[1, 2, 4, 4]",
    "heads": "float[B, 2, S, 16]",
    "ints": "int64[B, 6]",
    "mask": "bool[B, 6]",
    "flag": "bool",
    "count": "int64",
}
CONSTANT = r"(?<![=\w])(?:\w+\[[\d, ]*\]\{[^}]*\}|\[[-\w., ]+\]|#[-\w.]+|@[\dx]+)"
DECLARATION = r"(\w+):(\w+\[[^\]]*\])"


def model(body, opset=18):
    constants = {}
    body = body.replace("MAX", str(2**63 - 1)).replace("SWAP", "Transpose<perm=[0, 2, 1]>")
    kinds = INPUTS | dict(re.findall(DECLARATION, body))
    body = re.sub(DECLARATION, r"\1", body)
    body = re.sub(CONSTANT, lambda m: constants.setdefault(m[0], f"k_{len(constants)}"), body)
    inputs = [f"{kind} {name}" for name, kind in kinds.items() if re.search(rf"\b{name}\b", body)]
    proto = parse(f"({', '.join(inputs).replace('[]', '')}) => () {{ {body} }}", opset)
    for text, name in constants.items():
        proto.graph.initializer.append(numpy_helper.from_array(_array(text), name))
    inferred = Inferred(proto)
    for name in sorted({"y", "z"} & inferred.values.keys()):
        proto.graph.output.append(_output(name, inferred[name].type))
    return proto


def _array(text):
    if text[0] == "@":
        shape = [int(dim) for dim in text[1:].split("x")]
        return np.random.default_rng(len(text)).uniform(0.5, 1.5, shape).astype(np.float32)
    if text in ("#true", "#false"):
        return np.array(text == "#true")
    if text[0] in "#[":
        dtype = np.float32 if re.search("[.a-z]", text) else np.int64
        numbers = np.array(text.strip("#[]").split(","), dtype)
        return numbers if text[0] == "[" else numbers.reshape(())
    kind, dims, numbers = re.fullmatch(r"(\w+)\[(.*)\]\{(.*)\}", text).groups()
    dtype = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(kind.upper()))
    shape = [int(dim) for dim in dims.split(",") if dim]
    return np.resize([float(n) for n in numbers.split(",") if n], shape).astype(dtype)


def _output(name, type_):
    """A claim of float, or of one axis, stands in for what isn't known."""
    if isinstance(type_, SequenceType):
        return helper.make_tensor_sequence_value_info(name, onnx.TensorProto.FLOAT, None)
    dtype, shape = type_ or (None, None)
    axes = [None] * (1 if shape is None else len(shape))
    return helper.make_tensor_value_info(name, dtype or onnx.TensorProto.FLOAT, axes)
