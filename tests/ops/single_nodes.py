"""One node on random inputs, and all that inference says of it held against ONNX Runtime."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from tests.support import Inferred, check_fact, open_session

FLOATS = ("float32", "float64", "float16")
NUMBERS = (*FLOATS, "int64", "int32")
_SPECIAL = (0.0, -0.0, 0.5, -1.5, 2.5, 1.0, np.nan, np.inf, -np.inf, 6e4, 1e-7)


class Case(NamedTuple):
    """Inputs from number `data` on steer the node, as a Slice's starts do. None leaves one out."""

    inputs: list
    attributes: dict = {}  # noqa: RUF012
    opset: int = 21
    data: int = 1
    outputs: int = 1


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *options):
        return options[self.rng.integers(len(options))]

    def int(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def ints(self, least, most, shape):
        return self.rng.integers(least, most + 1, shape, dtype=np.int64)

    def shape(self, least=0, most=3):
        return [self.one(0, 1, 1, 2, 2, 3, 3, 4, 5) for _ in range(self.int(least, most))]

    def axis(self, rank):
        """Now and then out of range."""
        return self.int(-rank, rank - 1) if rank and self.int(0, 15) else rank

    def axes(self, rank, least=1):
        chosen = self.rng.permutation(rank)[: self.int(min(least, rank), rank)]
        return [int(axis) - self.one(0, rank) for axis in chosen]

    def tensor(self, shape, dtype="float32", special=False):
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype == "str":
            return np.asarray(self.ints(0, 9, shape).astype(str), object)
        if dtype in FLOATS:
            values = self.rng.uniform(-3, 3, shape)
            rare = self.rng.choice(_SPECIAL, shape)
        else:
            values, info = self.ints(-7, 7, shape).astype(dtype), np.iinfo(dtype)
            rare = self.rng.choice(np.array([info.min, info.max, info.max - 2], dtype), shape)
        return np.where(self.rng.random(shape) < 0.3 * special, rare, values).astype(dtype)

    def data(self, least=0, most=3):
        return self.tensor(self.shape(least, most), self.one("float32", "float32", "int64"))

    def operands(self, count, dtype):
        """Tensors that broadcast."""
        shape, special = self.shape(), self.one(True, False)
        parts = [shape[self.one(0, 0, self.int(0, len(shape))) :] for _ in range(count)]
        return [self.tensor([self.one(n, n, 1) for n in part], dtype, special) for part in parts]


def i64(*values):
    return np.array(values, np.int64)


def model_of(op_type, case, declare):
    """`declare(index, array)` gives an input's declared shape, or None to make it a constant."""
    inputs, constants = [], []
    names = ["" if array is None else f"x{index}" for index, array in enumerate(case.inputs)]
    for index, (name, array) in enumerate(zip(names, case.inputs, strict=True)):
        if array is None:
            continue
        if (shape := declare(index, array)) is None:
            constants.append(numpy_helper.from_array(array, name))
        else:
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs.append(helper.make_tensor_value_info(name, dtype, shape))
    outputs = [f"y{index}" for index in range(case.outputs)]
    attributes = {k: v for k, v in case.attributes.items() if v is not None and v != []}
    node = helper.make_node(op_type, names, outputs, **attributes)
    infos = [ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph([node], "g", inputs, infos, constants)
    return helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid("", case.opset)]
    )


def _run(op_type, case):
    model = model_of(op_type, case, lambda _, array: [None] * array.ndim)
    feed = {f"x{index}": array for index, array in enumerate(case.inputs) if array is not None}
    try:
        return open_session(model).run(None, feed)
    except Exception:  # ONNX Runtime's errors have no common base class.
        return None


def _check_value(constant, actual):
    ours = constant.numpy()
    assert (ours.dtype, ours.shape) == (actual.dtype, actual.shape)
    if constant.dtype.is_float:
        tolerance = 4e-3 if constant.dtype == TensorProto.FLOAT16 else 1e-5
        np.testing.assert_allclose(ours, actual, rtol=tolerance, atol=tolerance / 10)
    else:
        np.testing.assert_array_equal(ours, actual)


def check(op_type, case, dice):
    """Returns whether the node ran, and whether its value was computed."""
    outputs, sizes, folded = _run(op_type, case), {}, False

    def partly_named(index, array):
        if index >= case.data:
            return None
        sizes.update({f"n{index}_{axis}": size for axis, size in enumerate(array.shape)})
        return [dice.one(n, f"n{index}_{i}", f"n{index}_{i}") for i, n in enumerate(array.shape)]

    for declare in (lambda *_: None, partly_named, lambda _, array: array.shape):
        inferred = Inferred(model_of(op_type, case, declare))  # Never raises, even on a bad node.
        if outputs is None:
            continue
        assert not inferred.inference.failures
        known = dict(sizes) if declare is partly_named else {}
        for index, actual in enumerate(outputs):
            fact = inferred[f"y{index}"]
            if fact.constant is None:
                check_fact(op_type, fact, actual, known)
            else:
                _check_value(fact.constant, actual)
                folded = True
        for conditions in inferred.inference.conditions.values():
            decidable = [c for c in conditions if all(s.name in known for s in c.symbols)]
            assert all(c.holds(known) for c in decidable), (conditions, known)
    return outputs is not None, folded
