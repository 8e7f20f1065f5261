"""Motifs with subgraphs, functions, sequences and optionals."""

import numpy as np
from onnx import helper

from tests.fuzzing import moves
from tests.fuzzing.builder import BOOL, F32, I32, I64, code, motif
from tests.fuzzing.growing import grow
from tests.fuzzing.sizes import TRIALS, by_trial, is_fixed, size_in, varying, with_dim


def _graph(b, scope, inputs, outputs):
    def typed(tensor, shape):
        return helper.make_tensor_value_info(tensor.name, code(tensor.dtype), shape)

    formals = [typed(x, None if x.shape else []) for x in inputs]
    stated = b.chance(0.6)
    shapes = [[dim if is_fixed(dim) else None for dim in x.shape] for x in outputs]
    results = [
        typed(x, shape if stated else None) for x, shape in zip(outputs, shapes, strict=True)
    ]
    return helper.make_graph(scope.nodes, b.name("graph"), formals, results, scope.initializers)


def _alike(b, x):
    """Something of x's type and shape, with whatever else was grown on the way left unused."""
    known = len(b.scope.tensors)
    for _ in range(b.randint(0, 2)):
        grow(b, x)
    found = [y for y in b.scope.tensors[known:] if (y.dtype, y.shape) == (x.dtype, x.shape)]
    return found[-1] if found and found[-1].finite else x


def _inherit(results, sources):
    for result, group in zip(results, sources, strict=True):
        result.dtype = group[0].dtype
        result.exact, result.finite = all(x.exact for x in group), all(x.finite for x in group)


def _flag(b, x):
    """A condition, and whether it holds in each trial."""
    form = b.randrange(4)
    if form == 0:
        holds = b.randrange(2)
        return b.constant(holds, BOOL), holds
    if form == 1 or not x.rank:
        holds = [b.randrange(2) for _ in range(TRIALS)]
        return b.input([], BOOL, holds), varying(holds)
    dim, limit = b.choice(x.shape), b.one_of(0, 1, 1, 2, -1, b.dim())
    op_type, test = b.one_of(("Equal", int.__eq__), ("Greater", int.__gt__), ("Less", int.__lt__))
    flag = b.each(op_type, moves.size(b, dim), moves.size(b, limit))
    return flag, by_trial(test, dim, limit)


@motif(5)
def branches(b, x):
    flag, holds = _flag(b, x)
    if b.chance(0.3):
        flag, holds = b.op("Not", flag), by_trial(lambda truth: not truth, holds)
    count, are_equal, graphs, results = b.one_of(1, 1, 2), b.chance(0.15), [], []
    cut = x.rank and b.chance(0.2)
    for side in (1, 0):
        with b.subgraph(t for t in range(TRIALS) if size_in(t, holds) == side) as scope:
            found = [x if are_equal else _alike(b, x) for _ in range(count)]
            if cut and side:
                found[0] = moves.sliced(b, found[0], (0, 0, 1, 1))
            op_type = "Abs" if are_equal and x.dtype == F32 else "Identity"
            results.append([b.op(op_type, y) for y in found])
        graphs.append(_graph(b, scope, [], results[-1]))
    pairs = list(zip(*results, strict=True))
    shapes = [
        tuple(by_trial(_chosen, holds, *dims) for dims in zip(p.shape, q.shape, strict=True))
        for p, q in pairs
    ]
    outputs = b.node("If", [flag], shapes, then_branch=graphs[0], else_branch=graphs[1])
    _inherit(outputs, pairs)
    return b.choice(outputs)


def _chosen(holds, first, second):
    return first if holds else second


@motif(4, (F32, I32, I64), opset=11, finite=True)
def loop(b, x):
    trips = b.one_of(0, 1, 1, 2, 3, by_trial(min, b.dim(1), 3))
    flag, holds = _flag(b, x) if b.chance(0.3) else (b.constant(True, BOOL), 1)
    initial = [x, *[moves.operand(b, x.shape, x.dtype)] * b.chance(0.6)]
    stops, count = b.chance(0.15), moves.size(b, trips)
    trips = by_trial(min, trips, 2) * holds if stops else trips * holds
    with b.subgraph(t for t in range(TRIALS) if size_in(t, trips)) as scope:
        index, going = b.declare(b.name("i"), I64, ()), b.declare(b.name("go"), BOOL, ())
        # A later trip may bring rounded values.
        exact = x.dtype != F32
        states = [b.declare(b.name("state"), x.dtype, x.shape, exact) for _ in initial]
        updated = [b.op("Identity", _next_state(b, state, states, index, x)) for state in states]
        scanned = [b.op("Neg", b.choice(states))] * b.chance(0.4)
        onward = b.op("Less", index, 1, dtype=BOOL) if stops else b.op("Identity", going)
    body = _graph(b, scope, [index, going, *states], [onward, *updated, *scanned])
    shapes = [x.shape] * len(states) + [(trips, *x.shape)] * len(scanned)
    if scanned and not body.output[-1].type.tensor_type.HasField("shape"):
        # After no trips, even the rank is then whatever ONNX Runtime's own inference could tell.
        b.avoid_empty([trips])
    outputs = b.node("Loop", [count, flag, *initial], shapes, body=body)
    _inherit(outputs, [[*updated, *initial]] * len(outputs))
    if scanned and not is_fixed(*x.shape) and by_trial(min, trips, 1) != 1:
        # The other dims can't be foreseen after no trips, so nothing is built on them.
        stacked = b.keep(outputs.pop())
        b.keep(moves.shape_of(b, stacked))
        b.scope.tensors.remove(stacked)
    return b.choice(outputs)


def _next_state(b, state, states, index, outer):
    form = b.randrange(5)
    if form == 0:
        return b.one_of(state, state, outer, states[0])
    if form == 1:
        return b.op("Add", state, b.cast(index, state.dtype))
    return b.op("Sub", state, b.one_of(outer, *states)) if form == 2 else _alike(b, state)


@motif(1, (F32,), rank=1, finite=True)
def scan(b, x):
    b.avoid_empty(x.shape[:1])  # ONNX Runtime can't scan an axis of size 0.
    initial = moves.operand(b, x.shape[1:], x.dtype)
    with b.subgraph() as scope:
        state, row = (b.declare(b.name("item"), F32, initial.shape, False) for _ in range(2))
        results = [b.op("Add", state, row), b.op("Identity", _alike(b, row))]
    body = _graph(b, scope, [state, row], results)
    outputs = b.node("Scan", [initial, x], [initial.shape, x.shape], body=body, num_scan_inputs=1)
    _inherit(outputs, [[*results, initial]] * 2)
    return b.choice(outputs)


@motif(3, opset=11)
def sequence(b, x):
    items = [x, *(moves.operand(b, x.shape, x.dtype) for _ in range(b.randint(0, 2)))]
    if b.chance(0.5):
        held = b.op("SequenceConstruct", *items, shape=None)
    else:
        (held,) = b.node("SequenceEmpty", [], [None], x.dtype)
        b.scope.nodes[-1].attribute.append(helper.make_attribute("dtype", code(x.dtype)))
        for count, item in enumerate(items):
            position = [b.randint(-count, count)] * b.chance(0.4)
            held = b.op("SequenceInsert", held, item, *position)
    count = len(items)
    if count > 1 and b.chance(0.3):
        held = b.op("SequenceErase", held, *[b.randrange(-count, count)] * b.chance(0.6))
        count -= 1
    return _read(b, held, [x.shape] * count)


@motif(2, (F32, I64), rank=1, opset=11)
def split_to_sequence(b, x):
    axis = b.randrange(x.rank)
    dim, named = x.shape[axis], b.spelled(axis, x.rank)
    if b.chance(0.3):
        held = b.op("SplitToSequence", x, shape=None, axis=named, keepdims=0)
        return b.op("SequenceAt", held, b.one_of(0, -1), shape=with_dim(x.shape, axis))
    if is_fixed(dim) and dim and b.chance(0.5):
        chunk = b.randint(1, 3)
        lengths = [min(chunk, dim - start) for start in range(0, dim, chunk)]
        sizes = [chunk] * (chunk > 1 or b.chance(0.5))
    else:
        lengths = [dim // 2, dim - dim // 2]
        sizes = [moves.vector(b, lengths)]
    held = b.op("SplitToSequence", x, *sizes, shape=None, axis=named)
    return _read(b, held, [with_dim(x.shape, axis, length) for length in lengths], axis)


def _read(b, held, shapes, axis=0):
    form, first = b.randrange(6), shapes[0]
    if form == 0:
        return b.op("SequenceLength", held, shape=(), dtype=I64)
    if form == 1 and len(set(shapes)) == 1:
        place = b.randint(0, len(first))
        shape = (*first[:place], len(shapes), *first[place:])
        named = b.spelled(place, len(shape))
        return b.op("ConcatFromSequence", held, shape=shape, axis=named, new_axis=1)
    if form == 2 and first:
        shape = with_dim(first, axis, sum(each[axis] for each in shapes))
        return b.op("ConcatFromSequence", held, shape=shape, axis=b.spelled(axis, len(shape)))
    position = b.randrange(-len(shapes), len(shapes))
    given = b.input([], I64, [position] * TRIALS) if form == 3 else np.array(position)
    return b.op("SequenceAt", held, given, shape=shapes[position])


@motif(1, (F32, I64), opset=15)
def optional(b, x):
    held = b.op("Optional", x, shape=None)
    if b.chance(0.4):
        return b.op("OptionalHasElement", held, shape=(), dtype=BOOL)
    return b.op("OptionalGetElement", held, shape=x.shape)


@motif(1, (F32,), finite=True)
def function_calls(b, x):
    name, b.may_store = b.name("Function"), False
    with b.subgraph() as scope:
        formal = b.declare(b.name("formal"), x.dtype, x.shape)
        result = b.op("Mul", b.op("Relu", formal), np.array(b.one_of(1, 2), F32))
        result = moves.unsqueeze(b, result, 0) if b.chance(0.3) else result
    b.may_store, opsets = True, [helper.make_opsetid("", b.opset)]
    b.functions.append(
        helper.make_function("local", name, [formal.name], [result.name], scope.nodes, opsets)
    )
    for _ in range(b.randint(1, 2)):
        x = b.op(name, x, shape=result.shape[: result.rank - formal.rank] + x.shape, domain="local")
    return x
