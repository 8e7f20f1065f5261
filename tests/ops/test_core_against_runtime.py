"""Shape rules and kernels of the elementwise, layout, indexing and reduction operators."""

import math
import zlib

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.ops.single_nodes import FLOATS, NUMBERS, Case, Dice, check, i64, model_of
from tests.support import Inferred

ATTEMPTS = 20
INT64_MAX, INT32_MAX = 2**63 - 1, 2**31 - 1
GENERATORS = {}


def generates(names):
    def register(generator):
        GENERATORS.update(dict.fromkeys(names.split(), generator))
        return generator

    return register


def moved(d, name, values, since, x, opset=None, **attributes):
    """A node whose second input was an attribute before that opset."""
    opset = opset or d.one(7, 9, 11, 12, 13, 18, 21)
    if opset < since:
        return Case([x], {name: values, **attributes}, opset)
    return Case([x] if values is None else [x, i64(*values)], attributes, opset)


@generates("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Sin Sinh Tan Tanh")
@generates("Ceil Floor Round Reciprocal Sqrt IsNaN Sigmoid Softplus Softsign HardSwish Mish")
def float_function(d, name):
    x = d.tensor(d.shape(), d.one("float32", *FLOATS), d.one(True, False))
    # ONNX Runtime's own approximations are loose for arguments of this size.
    return Case([np.where(np.abs(x) == 6e4, x.dtype.type(9), x)], opset=d.one(9, 12, 21, 21))


@generates("Celu Elu Gelu HardSigmoid LeakyRelu Selu Shrink ThresholdedRelu Swish IsInf")
def with_attributes(d, name):
    attributes = {
        "Gelu": {"approximate": "tanh"},
        "HardSigmoid": {"alpha": 0.4, "beta": 0.1},
        "IsInf": {d.one("detect_negative", "detect_positive"): 0},
        "Selu": {"alpha": 0.5, "gamma": 2.0},
        "Shrink": {"lambd": 1.0, "bias": 0.25},
    }.get(name, {"alpha": 0.5})
    return Case(d.operands(1, "float32"), d.one({}, attributes), d.one(12, 24, 24))


@generates("Abs Neg Relu Sign Identity")
def numeric_function(d, name):
    return Case(d.operands(1, d.one(*NUMBERS)), opset=d.one(9, 21))


@generates("Add Sub Mul Div Equal Less Greater LessOrEqual GreaterOrEqual PRelu Mod")
def binary(d, name):
    a, b = d.operands(2, d.one(*NUMBERS, "uint8"))
    if name in ("Div", "Mod") and b.dtype.kind == "i":
        b[b == -1] = 3  # The least integer over -1 may stop the process.
    return Case([a, b], {"fmod": d.one(0, 1)} if name == "Mod" else {}, d.one(7, 12, 21, 21), 2)


@generates("Pow")
def power(d, name):
    base = d.tensor(d.shape(), d.one(*NUMBERS), d.one(True, False))
    return Case([base, d.tensor(d.one([], base.shape), d.one("float32", "int64"))], data=2)


@generates("And Or Xor Not BitwiseAnd BitwiseOr BitwiseXor BitwiseNot")
def bits(d, name):
    dtype = d.one("uint8", "int32", "int64") if "Bitwise" in name else "bool"
    return Case(d.operands(1 if "Not" in name else 2, dtype), data=2)


@generates("BitShift")
def shift(d, name):
    x = d.tensor(d.shape(), d.one("uint8", "uint32", "uint64"))
    amounts = d.ints(0, d.one(7, 7, 70), x.shape).astype(x.dtype)
    return Case([x, amounts], {"direction": d.one("LEFT", "RIGHT")}, 11, 2)


@generates("Max Min Sum Mean")
def variadic(d, name):
    dtype = d.one("float32", *NUMBERS)
    return Case(d.operands(d.int(1, 3), dtype), opset=d.one(8, 13, 13), data=3)


@generates("Where")
def where(d, name):
    condition, x, y = d.operands(3, d.one(*NUMBERS))
    return Case([np.asarray(condition > 0), x, y], opset=d.one(9, 16), data=3)


@generates("Clip")
def clip(d, name):
    (x,) = d.operands(1, d.one("float32", *NUMBERS))
    if d.one(True, False, False):
        return Case([x], {"min": d.one(None, -1.0, 2.0), "max": d.one(None, 1.5)}, 7)
    return Case([x, *(d.one(None, d.tensor([], x.dtype.name)) for _ in range(2))], opset=13)


@generates("Cast CastLike")
def cast(d, name):
    types = (*NUMBERS, "uint8", "int8", "uint64", "bool")
    (x,), like = d.operands(1, d.one(*types)), d.tensor([1], d.one(*types, "str"))
    if name == "CastLike":
        return Case([x, like])
    return Case([x], {"to": helper.np_dtype_to_tensor_dtype(like.dtype)}, d.one(9, 21))


@generates("BitCast")
def bit_cast(d, name):
    return Case(d.operands(1, d.one("float32", "int32", "int64")), {"to": d.one(1, 6, 11)}, 26)


@generates("Shape Size")
def shape(d, name):
    window = {"start": d.one(None, d.int(-5, 5)), "end": d.one(None, d.int(-5, 5))}
    return Case([d.data(0, 4)], window if name == "Shape" else {})


@generates("ConstantOfShape")
def constant_of_shape(d, name):
    value = numpy_helper.from_array(d.tensor([1], d.one(*NUMBERS, "bool")))
    return Case([i64(*d.shape()) - d.one(0, 0, 0, 1)], {"value": d.one(None, value)}, 9, 0)


@generates("EyeLike")
def eye_like(d, name):
    return Case([d.data(d.one(2, 2, 1), 2)], {"k": d.int(-3, 3), "dtype": d.one(None, 7)}, 9)


@generates("Range")
def range_(d, name):
    dtype = d.one("int64", "int32", "float32", "float64")
    scale = d.one(1, 0.5, 0.1) if dtype in FLOATS else 1
    numbers = d.int(-9, 9), d.int(-9, 9), d.int(-3, 3)
    return Case([np.array(number * scale, dtype) for number in numbers], opset=11, data=0)


@generates("OneHot")
def one_hot(d, name):
    indices = d.ints(d.one(0, -5), 5, d.shape(1))
    depth = np.array(d.one(d.int(0, 4), [3]), d.one("int64", "float32"))
    return Case([indices, depth, d.tensor([2])], {"axis": d.axis(indices.ndim + 1)}, d.one(9, 11))


@generates("Reshape")
def reshape(d, name):
    x = d.data()
    target = [*d.rng.permutation(x.shape).tolist(), *[1] * d.int(0, 1)]
    if len(target) > 1 and d.one(True, False):
        target[:2] = [math.prod(target[:2])]
    for special in (0, -1):
        if target and d.one(True, False):
            target[d.int(0, len(target) - 1)] = special
    if not x.size:  # A target that suits empty tensors alone counts as an error.
        target = [0] * x.ndim
    allowzero = d.one(None, None, 1) if x.size else None
    return Case([x, i64(*target)], {"allowzero": allowzero}, 14 if allowzero else d.one(7, 21))


@generates("Flatten")
def flatten(d, name):
    x = d.data()
    return Case([x], {"axis": d.int(-x.ndim, x.ndim + 1)}, d.one(9, 11, 21))


@generates("Squeeze")
def squeeze(d, name):
    x = d.tensor([d.one(1, 1, 1, 0, 2) for _ in range(d.int(0, 4))])
    return moved(d, "axes", d.one(None, d.axes(x.ndim, 0), d.axes(x.ndim)), 13, x)


@generates("Unsqueeze")
def unsqueeze(d, name):
    x, count = d.data(), d.int(1, 3)
    return moved(d, "axes", [d.axis(x.ndim + count) for _ in range(count)], 13, x)


@generates("Transpose")
def transpose(d, name):
    x = d.data(0, 4)
    perm = d.rng.permutation(x.ndim + d.one(0, 0, 0, 1)).tolist()
    return Case([x], {"perm": d.one(None, perm, perm)}, d.one(7, 21))


@generates("Expand")
def expand(d, name):
    x, other = d.operands(2, d.one("float32", "int64", "bool"))
    return Case([x, i64(*other.shape)], opset=d.one(8, 13))


@generates("Tile")
def tile(d, name):
    x = d.data()
    return Case([x, d.ints(d.one(0, 0, -1), 3, [x.ndim])], opset=d.one(7, 13))


@generates("Concat")
def concat(d, name):
    shape, dtype = d.shape(1), d.one("float32", "int64", "str")
    axis = d.int(0, len(shape) - 1)
    shapes = [[*shape[:axis], d.int(0, 3), *shape[axis + 1 :]] for _ in range(d.int(1, 3))]
    inputs = [d.tensor(each, dtype) for each in shapes]
    return Case(inputs, {"axis": axis - d.one(0, len(shape))}, d.one(7, 11, 13), 3)


@generates("Split")
def split(d, name):
    x, count = d.data(1), d.int(1, 3)
    axis = d.int(-x.ndim, x.ndim - 1)
    edges = sorted(d.ints(0, x.shape[axis], [count - 1]).tolist())
    sizes = d.one(None, np.diff([0, *edges, x.shape[axis] + d.one(0, 0, 0, 1)]).tolist())
    case = moved(d, "split", sizes, 13, x, axis=axis)
    if sizes is None and case.opset >= 18:
        case.attributes["num_outputs"] = count
    return case._replace(outputs=count)


@generates("Slice")
def slice_(d, name):
    x = d.data(1)
    axes = d.axes(x.ndim)
    far = (INT64_MAX, INT64_MAX - 1, -INT64_MAX, -INT64_MAX - 1, INT32_MAX, -INT32_MAX, 10**9)
    starts, ends = ([d.one(d.int(-6, 6), d.int(-2, 2), d.one(*far)) for _ in axes] for _ in "se")
    if d.one(True, False, False, False):
        return Case([x], {"starts": starts, "ends": ends, "axes": d.one(None, axes)}, 9)
    steps = d.one(None, i64(*[d.one(1, 2, 3, -1, -1, -2, INT64_MAX, -INT64_MAX) for _ in axes]))
    return Case([x, i64(*starts), i64(*ends), d.one(None, i64(*axes)), steps], opset=d.one(10, 13))


@generates("Pad")
def pad(d, name):
    x, mode = d.data(1), d.one(None, "constant", "constant", "edge", "reflect", "wrap")
    if d.one(True, False, False, False):
        pads = d.ints(-1, 2, [2 * x.ndim]).tolist()
        return Case([x], {"pads": pads, "mode": mode, "value": d.one(None, 2.5)}, 7)
    axes = d.one(None, i64(*d.axes(x.ndim)))
    pads = d.ints(d.one(0, -2), 2, [2 * (x.ndim if axes is None else len(axes))])
    return Case([x, pads, d.one(None, d.tensor([], x.dtype.name)), axes], {"mode": mode})


@generates("CenterCropPad")
def center_crop_pad(d, name):
    x = d.tensor([d.int(1, 5) for _ in range(d.int(1, 3))])
    axes = d.one(None, d.axes(x.ndim))
    return Case([x, d.ints(1, 6, [len(axes or x.shape)])], {"axes": axes})


@generates("Trilu")
def trilu(d, name):
    return Case([d.data(2), d.one(None, d.ints(-6, 6, []))], {"upper": d.int(0, 1)})


@generates("DepthToSpace SpaceToDepth")
def blocks(d, name):
    x = d.tensor([d.int(1, 2), d.one(4, 8, 9), d.one(2, 4, 6), d.one(2, 6)])
    mode = d.one(None, "CRD") if name == "DepthToSpace" else None
    return Case([x], {"blocksize": d.one(1, 2, 2, 3), "mode": mode}, 11 if mode else 7)


@generates("ReverseSequence")
def reverse_sequence(d, name):
    x, time = d.data(2), d.int(0, 1)
    lengths = d.ints(min(d.one(0, 1, 1), x.shape[time]), x.shape[time], [x.shape[1 - time]])
    return Case([x, lengths], {"time_axis": time, "batch_axis": 1 - time}, 10)


def indices_into(d, size, shape):
    return d.ints(-size, max(size - d.one(1, 1, 1, 1, 0), -size), shape)


@generates("Gather")
def gather(d, name):
    x = d.tensor(d.shape(1), d.one("float32", "int64", "str"))
    axis = d.int(-x.ndim, x.ndim - 1)
    indices = indices_into(d, x.shape[axis], d.shape(0, 2)).astype(d.one("int32", "int64"))
    return Case([x, indices], {"axis": axis}, d.one(7, 13), d.int(1, 2))


@generates("GatherElements Scatter ScatterElements")
def by_elements(d, name):
    x = d.data(1)
    axis = d.int(-x.ndim, x.ndim - 1)
    indices = indices_into(d, x.shape[axis], [d.one(n, n, n // 2, 1) for n in x.shape])
    if name == "GatherElements":
        return Case([x, indices], {"axis": axis}, 11, d.int(1, 2))
    reduction = None if name == "Scatter" else d.one(None, "add", "mul", "max", "min")
    inputs = [x, indices, d.tensor(indices.shape, x.dtype.name)]
    opset = 9 if name == "Scatter" else 18
    return Case(inputs, {"axis": axis, "reduction": reduction}, opset, d.one(1, 3))


@generates("GatherND ScatterND")
def by_tuples(d, name):
    # ONNX Runtime doesn't check the indices where there is nothing to copy.
    x = d.tensor([n or 1 for n in d.shape(1, 4)], d.one("float32", "int64"))
    batch = d.int(0, x.ndim - 1) if name == "GatherND" else 0
    depth, front = d.int(1, x.ndim - batch), [*x.shape[:batch], *d.shape(0, 2)]
    indices = np.stack([indices_into(d, n, front) for n in x.shape[batch : batch + depth]], -1)
    if name == "GatherND":
        return Case([x, indices], {"batch_dims": batch}, 12, d.int(1, 2))
    updates = d.tensor([*front, *x.shape[depth:]], x.dtype.name)
    reduction = d.one(None, None, "add", "mul", "max", "min")
    return Case([x, indices, updates], {"reduction": reduction}, 18, d.one(1, 3))


@generates("TensorScatter")
def tensor_scatter(d, name):
    cache = d.tensor(d.shape(2, 4))
    axis = d.int(1, cache.ndim - 1)
    update = d.tensor([d.int(0, n) if i == axis else n for i, n in enumerate(cache.shape)])
    at = d.one(None, d.ints(0, 2, cache.shape[:1]))
    return Case([cache, update, at], {"axis": axis, "mode": d.one(None, "circular")}, 24, 2)


@generates("NonZero")
def non_zero(d, name):
    return Case([d.tensor(d.shape(), d.one("bool", "int64", "float32"), True)], opset=9)


@generates("Compress")
def compress(d, name):
    x = d.data(1)
    condition = d.tensor([d.int(0, 6)], "bool")
    return Case([x, condition], {"axis": d.one(None, d.axis(x.ndim))}, 11, d.int(1, 2))


@generates("Unique")
def unique(d, name):
    x = d.ints(0, 2, [max(n, 1) for n in d.shape(1)]).astype(d.one("int64", "float32"))
    attributes = {"axis": d.one(None, d.axis(x.ndim)), "sorted": d.int(0, 1)}
    return Case([x], attributes, 11, outputs=d.int(1, 4))


@generates("TopK")
def top_k(d, name):
    x, k = d.data(1), d.int(0, 3)
    if d.one(True, False, False):
        return Case([x], {"k": k, "axis": d.axis(x.ndim)}, 9, outputs=2)
    return Case([x, i64(k)], {"axis": d.axis(x.ndim), "largest": d.int(0, 1)}, 11, outputs=2)


@generates("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare")
@generates("ReduceMax ReduceMin ReduceMean ReduceProd ReduceSum")
def reduce_(d, name):
    x = d.tensor(d.shape(), d.one("float32", "float32", *NUMBERS), d.one(True, False, False))
    x = np.asarray(abs(x)) if name == "ReduceLogSum" else x
    axes, since = d.one(None, d.axes(x.ndim, 0), d.axes(x.ndim)), 13 if name == "ReduceSum" else 18
    case = moved(d, "axes", axes, since, x, keepdims=d.int(0, 1))
    if case.opset >= since:
        case.attributes["noop_with_empty_axes"] = d.int(0, 1)
    return case


@generates("ArgMax ArgMin")
def arg_extremum(d, name):
    x, last = d.data(1), d.one(None, 1)
    attributes = {"axis": d.axis(x.ndim), "keepdims": d.int(0, 1), "select_last_index": last}
    return Case([x], attributes, 12 if last else d.one(7, 13))


@generates("CumSum CumProd")
def cumulative(d, name):
    x, attributes = d.data(1), {"exclusive": d.int(0, 1), "reverse": d.int(0, 1)}
    return Case(
        [x, np.array(d.axis(x.ndim) if x.size else 0)], attributes, 11 if name == "CumSum" else 26
    )


@pytest.mark.parametrize("name", sorted(GENERATORS))
def test_rule_and_kernel_agree_with_the_runtime(name):
    dice, ran, folded = Dice(zlib.crc32(name.encode())), 0, 0
    for _ in range(ATTEMPTS):
        case = GENERATORS[name](dice, name)
        try:
            has_run, was_folded = check(name, case, dice)
        except Exception as error:
            error.add_note(repr(case))
            raise
        ran, folded = ran + has_run, folded + was_folded
    assert ran >= ATTEMPTS / 6
    assert folded >= ran / 4


def damaged(d, case):
    inputs, attributes = list(case.inputs), dict(case.attributes)
    index = d.int(0, len(inputs) - 1)
    x = inputs[index]
    match d.int(0, 4):
        case 0 if attributes:
            attributes[d.one(*attributes)] = d.one(None, -9, 0, 2**40, 1.5, "odd", [1, 1], [-7])
        case 1:
            inputs[index] = None
        case 2 if x is not None and x.dtype == np.int64:
            inputs[index] = np.where(
                d.tensor(x.shape, "bool"), x, d.one(2**40, INT64_MAX, -(2**63))
            )
        case 3 if x is not None and x.dtype != object:
            rare = d.one("bfloat16", "float8_e5m2", "int4", "complex64", "bool", "uint64")
            inputs[index] = np.ones(x.shape, rare)
        case _ if x is not None:
            inputs[index] = np.resize(x, d.shape()) if x.size else np.zeros([0, 2], x.dtype)
    return case._replace(inputs=inputs, attributes=attributes)


def test_damaged_nodes_are_findings_and_never_crashes():
    dice, errors = Dice(0), 0
    for name in sorted(GENERATORS) * 6:
        case = damaged(dice, GENERATORS[name](dice, name))
        for declare in (lambda *_: None, lambda _, array: array.shape):
            errors += bool(Inferred(model_of(name, case, declare)).errors)
    assert errors > len(GENERATORS)
