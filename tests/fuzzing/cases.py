"""A model, its inputs and the optimizer's options, from a seed."""

import re
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

import graphopt.passes  # noqa: F401
from graphopt.pipeline import schedule
from tests.fuzzing import (  # noqa: F401
    algebra,
    chains,
    control,
    decoders,
    fused,
    layers,
    layout,
    rare_types,
    steps,
)
from tests.fuzzing.builder import (
    BOOL,
    F16,
    F32,
    F64,
    I32,
    I64,
    STRING,
    U8,
    WILD_TRIAL,
    Builder,
    code,
)
from tests.fuzzing.growing import grow, is_handy
from tests.fuzzing.mutation import mutate
from tests.fuzzing.sizes import TRIALS, is_fixed, with_dim

_ON_IMAGES = "Conv|Pool|Resize|Upsample|InstanceNormalization|Pad"


class Case(NamedTuple):
    model: onnx.ModelProto
    feeds: dict  # By trial.
    tensors: dict  # What the generator knows of each, by name.
    options: dict
    is_mutated: bool


def generate(seed, may_mutate=True):
    b = Builder(seed)
    x = _fresh(b)
    for _ in range(b.randint(2, 5)):
        if b.chance(0.15) or not is_handy(x):
            b.keep(x)
            x = b.choice([y for y in b.root.tensors if is_handy(y)] or [x])
        x = grow(b, x)
    b.keep(x)
    leak_rate = b.one_of(0, 0, 0, 0.05, 0.2)
    for inner in b.root.tensors:
        if b.chance(leak_rate):
            b.keep(inner)
    # The judge has to see every tensor to tell whether a mutation left a sound model.
    is_plain = not any(re.search("If|Loop|Scan|Sequence", node.op_type) for node in b.root.nodes)
    is_mutated = b.chance(0.4) and is_plain and may_mutate
    for _ in range(b.randint(1, 2) * is_mutated):
        mutate(b)
    feeds = {trial: feed for trial, feed in enumerate(b.feeds) if trial not in b.dropped}
    options = _options(b)
    for name, size in options.get("dims", {}).items():
        feeds = {trial: feed for trial, feed in feeds.items() if b.symbols[name][trial] == size}
    if is_plain and "dims" not in options:
        feeds |= _with_one_axis_resized(b, feeds)
    return Case(_model(b), feeds, b.tensors, options, is_mutated)


def _with_one_axis_resized(b, feeds):
    """Further trials, in each of which one axis has another size than the others of its name."""
    dims = ((x.name, x.type.tensor_type.shape.dim) for x in b.inputs)
    axes = [(name, axis) for name, each in dims for axis, dim in enumerate(each) if dim.dim_param]
    # ONNX Runtime crashes the process on an empty image.
    may_empty = not any(re.search(_ON_IMAGES, node.op_type) for node in b.root.nodes)
    sources, found = sorted(feeds.keys() - {WILD_TRIAL}), {}
    for trial in range(TRIALS, TRIALS + 3) if len(axes) > 1 and sources else ():
        feed, (name, axis) = feeds[b.choice(sources)], b.choice(axes)
        shape = with_dim(feed[name].shape, axis, b.one_of(1, 1, 2, 3, 1 - may_empty))
        resized = (
            np.resize(feed[name], shape) if feed[name].size else b.data(shape, feed[name].dtype)
        )
        found[trial] = feed | {name: resized}
    return found


def registered_names():
    """Every default pass that isn't made of rules, and every rule."""
    passes = [entry for step in schedule() for entry in step if entry.changes_structure]
    return [each.name for entry in passes for each in entry.rules or [entry]]


def _fresh(b):
    shape = [b.dim() for _ in range(b.one_of(0, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4))]
    return b.input(shape, b.one_of(*[F32] * 14, F16, F16, F64, I64, I64, I32, U8, BOOL, STRING))


def described(tensor):
    return helper.make_tensor_value_info(tensor.name, code(tensor.dtype), [None] * tensor.rank)


def _model(b):
    outputs = [described(tensor) for tensor in b.outputs]
    graph = helper.make_graph(b.root.nodes, "g", b.inputs, outputs, b.root.initializers)
    opsets = [helper.make_opsetid("", b.opset)] + [helper.make_opsetid("local", 1)] * bool(
        b.functions
    )
    return helper.make_model(graph, opset_imports=opsets, functions=b.functions, ir_version=10)


def _options(b):
    options = {}
    if b.chance(0.35):
        options["opset"] = b.one_of(b.randint(b.opset, 24), 23, 23, 24)
    names = [entry.name for step in schedule() for entry in step]
    if b.chance(0.1):  # No pass may be right only because another came first.
        options["skip"] = b.sample([name for name in names if not name.startswith("note-")], 4)
    elif options.get("opset") == 24:
        options["passes"] = [*names, "fuse-swish"]
    if b.chance(0.5):
        options["assume"] = [name for name in ("dim-names", "finite", "nonempty") if b.chance(0.6)]
    if "passes" not in options and b.chance(0.2):
        options["enable"] = ["flatten-batches"]
    if b.chance(0.1):
        options["target"] = "onnxruntime"
    if b.chance(0.8):
        options |= b.wishes
    declared = {dim.dim_param for x in b.inputs for dim in x.type.tensor_type.shape.dim}
    named = [name for name, dim in b.symbols.items() if name in declared and not is_fixed(dim)]
    if named and not b.shares_names and b.chance(0.08):
        trial = b.randrange(4)
        options["dims"] = {name: b.symbols[name][trial] for name in named if b.chance(0.8)}
    return options
