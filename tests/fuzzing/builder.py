"""Writing a random graph node by node, in the forms of its opset, along with inputs for it."""

import contextlib
import functools
import itertools
import random
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.fuzzing.sizes import TRIALS, Varying, broadcast, is_fixed, sizes_in

F16, F32, F64, I8, U8, I32, I64, BOOL = map(
    np.dtype, ["f2", "f4", "f8", "i1", "u1", "i4", "i8", "?"]
)
STRING = np.dtype(object)
INT64_MAX = 2**63 - 1
WILD_TRIAL = TRIALS - 1  # Its inputs hold NaN, infinities, -0.0 and very large integers.
FULL_TRIALS = {0, 1, 4, 5}  # In these, no dynamic dim of an input is 0.

_SIZES = [(2, 3, 5), (1, 1, 1, 2), (0, 0, 1, 3), (0, 1, 2, 3, 4), (4, 6, 7, 8), (2, 3, 4)]
# On floats, no rewrite of these operators may change a bit, the sign of a zero aside.
# MaxPool is left out, since ONNX Runtime's turns NaN and -inf into the lowest float.
_EXACT = frozenset(
    """Abs Add Cast CastLike Ceil Clip Concat ConcatFromSequence ConstantOfShape Dropout Expand
    Flatten Floor Gather GatherElements GatherND Identity Max Min Neg Optional
    OptionalGetElement Pad Reciprocal ReduceMax ReduceMin Relu Reshape ScatterND SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert Sign Slice Split SplitToSequence
    Squeeze Sub Tile Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
)
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN")

MOTIFS = []


def motif(weight, dtypes=None, rank=0, opset=0, exact=False, finite=False):
    """Register `function(builder, x)`, which gives a tensor or None, with what it needs of x."""

    def register(function):
        def suits(builder, x):
            fits = len(x.shape) >= rank and (dtypes is None or x.dtype in dtypes)
            return fits and builder.opset >= opset and x.exact >= exact and x.finite >= finite

        MOTIFS.append((function, weight, suits))
        return function

    return register


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: np.dtype
    shape: tuple | None  # None for a sequence or an optional.
    exact: bool = True  # No rounding lies upstream, so it may meet a comparison or a Floor.
    finite: bool = True  # Of moderate size, given such inputs, so it may meet a sum of products.

    @property
    def rank(self):
        return len(self.shape)


@dataclass
class Scope:
    nodes: list = field(default_factory=list)
    initializers: list = field(default_factory=list)
    tensors: list = field(default_factory=list)  # Those that it may read, outer ones too.
    trials: frozenset = frozenset(range(TRIALS))  # In which it runs.


class Builder(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.choice([*range(9, 24), 11, 13, 14, 17, 18, 18, 20, 23, 23, 23])
        self.miss_rate = self.choice([0, 0.05, 0.15])
        self.override_rate = self.choice([0] * 6 + [0.15])
        self.root = self.scope = Scope()
        self.inputs, self.outputs, self.functions, self.symbols, self.tensors = [], [], [], {}, {}
        self.favourites = [function for function, _, _ in self.sample(MOTIFS, 3)]
        self.feeds = [{} for _ in range(TRIALS)]
        self.dropped = set()  # Trials for which nothing is promised, or nothing can be known.
        self.may_store = True  # A function has no initializers, and can't read outer values.
        self.shares_names = self.chance(0.2)  # Whether unrelated dims get one name.
        self.wishes = {}  # Options without which a motif's rule wouldn't fire.
        self._counter = itertools.count()

    # Choices

    def chance(self, probability):
        return self.random() < probability

    def one_of(self, *options):
        return self.choice(options)

    def near(self, right, *wrong):
        """Mostly what the pattern has, and now and then a near miss."""
        return self.choice(wrong) if self.chance(self.miss_rate) else right

    def shuffled(self, items):
        return self.sample(list(items), len(items))

    def spelled(self, axis, rank):
        """The axis, perhaps counted from the end."""
        return axis % rank - rank * (self.opset >= 11 and self.chance(0.4))

    def dim(self, dynamic=0.45):
        if not self.chance(dynamic):
            return self.one_of(1, 1, 2, 2, 3, 4, 4, 6)
        name = self.one_of("N", "N", "M", "M", "L", f"anonymous{len(self.symbols)}")
        return self.symbols.setdefault(name, Varying(map(self.choice, _SIZES)))

    def data(self, shape, dtype):
        if dtype == STRING:
            return self.data(shape, I64).astype(str).astype(object)
        if dtype.kind != "f":
            low, high = {"b": (0, 2), "u": (0, 7), "i": (-5, 6)}[dtype.kind]
            return np.asarray(self.numbers.integers(low, high, shape)).astype(dtype)
        values = self.numbers.uniform(-3, 3, shape)
        return np.where(self.numbers.random(shape) < 0.2, np.round(values), values).astype(dtype)

    # Sources

    def name(self, prefix):
        return f"{prefix}{next(self._counter)}"

    def declare(self, name, dtype, shape, exact=True, finite=True):
        tensor = self.tensors[name] = Tensor(name, dtype, shape, exact, finite)
        if shape is not None:
            self.scope.tensors.append(tensor)
        return tensor

    def input(self, shape, dtype=F32, values=None):
        """`values` has an array for each trial, where not just any will do."""
        x = self.declare(self.name("x"), dtype, tuple(shape))
        names = {size: name for name, size in self.symbols.items() if "anonymous" not in name}
        if self.shares_names:
            names = {dim: self.one_of("N", "N", "M") for dim in shape}
        dims = [dim if is_fixed(dim) else names.get(dim) for dim in shape]
        self.inputs.append(helper.make_tensor_value_info(x.name, code(dtype), dims))
        for trial, feed in enumerate(self.feeds):
            if values is not None:
                feed[x.name] = np.asarray(values[trial], dtype)
                continue
            feed[x.name] = array = self.data(sizes_in(trial, shape), dtype)
            if trial == WILD_TRIAL and dtype not in (BOOL, STRING):
                wild = self.numbers.choice(np.array(_wild_values(dtype), dtype), array.shape)
                feed[x.name] = np.where(self.numbers.random(array.shape) < 0.15, wild, array)
        return x

    def constant(self, data, dtype=None):
        array = np.asarray(data, dtype or getattr(data, "dtype", I64))
        finite = bool((np.abs(array.astype(float)) < 1000).all())
        name = self.name("c")
        c = self.tensors[name] = Tensor(name, array.dtype, array.shape, True, finite)
        proto = numpy_helper.from_array(array, name)
        if self.may_store and self.chance(self.override_rate):
            self.root.initializers.append(proto)
            self.inputs.append(helper.make_tensor_value_info(name, proto.data_type, array.shape))
            if array.dtype.kind == "f" and finite and array.size > 1:
                self.feeds[0][name] = array * array.dtype.type(0.5)
        elif self.may_store and self.chance(0.7):
            self.one_of(self.root, self.scope).initializers.append(proto)
        else:
            self.scope.nodes.append(helper.make_node("Constant", [], [name], value=proto))
        return c

    def weight(self, shape, dtype=F32, low=-1.0, high=1.0):
        return self.constant(self.numbers.uniform(low, high, shape), dtype)

    def scalar(self, number, like):
        """A constant of one element, now and then with a rank that may raise the result's."""
        rank = self.near(0, 1, 1, like.rank, like.rank + 1)
        return self.constant(np.full((1,) * rank, number, like.dtype))

    # Nodes

    def node(self, op_type, inputs, shapes, dtype=None, **settings):
        """Settings become attributes or inputs, as the opset has it. Lists become constants."""
        inputs, attributes = list(inputs), {}
        positions = _input_positions(op_type, self.opset)
        for key, value in settings.items():
            if value is not None and key in positions:
                inputs += [None] * (positions[key] + 1 - len(inputs))
                inputs[positions[key]] = value
            elif value is not None:
                attributes[key] = value.tolist() if isinstance(value, np.ndarray) else value
        inputs = [v if v is None or isinstance(v, Tensor) else self.constant(v) for v in inputs]
        given = [value for value in inputs if value is not None]
        dtype = dtype or given[0].dtype
        if op_type == "Gather" and dtype == STRING and attributes.get("axis", 0) != -1:
            self.dropped.update(self.scope.trials)  # ONNX Runtime copies one string of each row.
        measures = op_type in ("Shape", "Size", "SequenceLength")
        # ONNX Runtime computes float16 in float32, and rounds where it sees fit.
        keeps_bits = dtype.kind != "f" or (op_type in _EXACT and dtype != F16)
        exact = measures or (keeps_bits and all(value.exact for value in given))
        finite = dtype.kind != "f" or all(v.finite or v.dtype.kind != "f" for v in given)
        prefix = op_type.lower()
        outputs = [self.declare(self.name(prefix), dtype, s, exact, finite) for s in shapes]
        names = [value.name if value else "" for value in inputs]
        self.scope.nodes.append(
            helper.make_node(op_type, names, [value.name for value in outputs], **attributes)
        )
        return outputs

    def op(self, op_type, *inputs, shape=..., dtype=None, **settings):
        """A node of one output, by default of its first input's shape and type."""
        shape = inputs[0].shape if shape is ... else shape
        return self.node(
            op_type, inputs, [None if shape is None else tuple(shape)], dtype, **settings
        )[0]

    def each(self, op_type, *inputs, **settings):
        """A broadcasting node. A number becomes a constant of the other operand's type."""
        like = next(v for v in inputs[op_type == "Where" :] if isinstance(v, Tensor))
        inputs = [v if isinstance(v, Tensor) else self.scalar(v, like) for v in inputs]
        dtype = BOOL if op_type in _COMPARISONS else like.dtype
        shape = broadcast(*(value.shape for value in inputs))
        return self.op(op_type, *inputs, shape=shape, dtype=dtype, **settings)

    def either(self, op_type, a, b):
        """A commutative node, with its operands in any order."""
        return self.each(op_type, *self.shuffled([a, b]))

    def cast(self, x, dtype):
        return self.op("Cast", x, dtype=dtype, to=code(dtype))

    def keep(self, x):
        """Make it an output, unless it is in a subgraph."""
        if self.scope is self.root and x not in self.outputs:
            self.outputs.append(x)
        return x

    def avoid_empty(self, dims):
        """Give up the trials in which one of these dims is 0 here."""
        self.dropped.update(t for t in self.scope.trials if 0 in sizes_in(t, dims))

    @contextlib.contextmanager
    def subgraph(self, trials=range(TRIALS)):
        outer = self.scope
        self.scope = Scope(tensors=list(outer.tensors), trials=outer.trials & set(trials))
        yield self.scope
        self.scope = outer


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(dtype)


def _wild_values(dtype):
    if dtype.kind == "f":
        return [np.nan, np.inf, -np.inf, -0.0, 0.0]
    if dtype == I64:  # ONNX Runtime's ReduceSum is inexact beyond 2**53.
        return [-(2**31) - 3, 2**32 + 1, 100]
    return [np.iinfo(dtype).min, np.iinfo(dtype).max, 100]


@functools.cache
def _input_positions(op_type, opset):
    if not onnx.defs.has(op_type):
        return {}
    formals = onnx.defs.get_schema(op_type, opset).inputs
    return {formal.name: index for index, formal in enumerate(formals)}
