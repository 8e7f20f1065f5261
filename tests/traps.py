"""Traps: tiny models on which a plausible rewrite or shape rule gives a wrong answer.

A trap is a file data/traps/NAME.onnxtxt in ONNX textual syntax. Its metadata_props hold:

feeds             JSON list of runs; a run maps each input name to
                  {"shape": [...]} (random values) or {"value": nested list}.
max_growth_bytes  How many bytes the graph and its functions may gain.
keep_ops          Op types that must survive: "Op" or "Op:least_count", comma
                  separated. Naming a random op marks the values as random.
keep_metadata     If present, the doc string and metadata_props must survive.
"""

from __future__ import annotations

import copy
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]

TRAPS = sorted((Path(__file__).parent / "data" / "traps").glob("*.onnxtxt"))
RANDOM_OPS = frozenset(
    {
        "Bernoulli",
        "Dropout",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)
# Relative and absolute tolerance; tensors of other types must match exactly.
TOLERANCES = {
    "float16": (2e-3, 1e-3),
    "float32": (1e-4, 1e-5),
    "float64": (1e-9, 1e-12),
}


def brief(text: object) -> str:
    return " ".join(str(text).split())[:240]


def metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from walk(graph.node)


def make_array(spec: dict[str, Any], elem_type: int, rng: np.random.Generator) -> Array:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(elem_type)
    if "value" in spec:
        return np.array(spec["value"], dtype=dtype)
    if dtype.kind == "f":
        return np.asarray(rng.uniform(-3, 3, spec["shape"]), dtype=dtype)
    low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[dtype.kind]
    return np.asarray(rng.integers(low, high, spec["shape"]), dtype=dtype)


def make_feeds(model: onnx.ModelProto) -> list[Feed]:
    rng = np.random.default_rng(0)
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    runs = json.loads(metadata(model).get("feeds", "[]"))
    if not runs:
        raise AssertionError("no feeds")
    return [
        {name: make_array(spec, types[name], rng) for name, spec in run.items()} for run in runs
    ]


def validate(model: onnx.ModelProto) -> None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception as error:
        raise AssertionError(f"invalid model: {brief(error)}") from error


def evaluate(model: onnx.ModelProto, feeds: list[Feed]) -> list[list[Any]]:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Some traps carry stale value_info, which must not decide buffer sizes.
    options.enable_mem_reuse = False
    try:
        session = ort.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        return [list(session.run(None, feed)) for feed in feeds]
    except Exception as error:
        raise AssertionError(f"does not run: {brief(error)}") from error


def type_name(proto: onnx.TypeProto) -> str:
    if proto.HasField("sequence_type"):
        return f"seq({type_name(proto.sequence_type.elem_type)})"
    if proto.HasField("optional_type"):
        return f"optional({type_name(proto.optional_type.elem_type)})"
    return str(onnx.TensorProto.DataType.Name(proto.tensor_type.elem_type)).lower()


def signature(model: onnx.ModelProto, *, with_defaults: bool) -> str:
    defaults = {tensor.name for tensor in model.graph.initializer}
    inputs = [v for v in model.graph.input if with_defaults or v.name not in defaults]
    return " => ".join(
        "(" + ", ".join(f"{type_name(v.type)} {v.name}" for v in values) + ")"
        for values in (inputs, model.graph.output)
    )


def check_signature(original: onnx.ModelProto, result: onnx.ModelProto) -> None:
    # Before IR version 4 every initializer had to be listed as an input, so
    # such an input is a plain constant and not part of the interface.
    with_defaults = original.ir_version >= 4
    expected = signature(original, with_defaults=with_defaults)
    actual = signature(result, with_defaults=with_defaults)
    if actual != expected:
        raise AssertionError(f"interface is {actual}, expected {expected}")


def check_value(label: str, expected: Any, actual: Any, *, random: bool) -> None:
    if isinstance(expected, list):
        if len(actual) != len(expected):
            raise AssertionError(f"{label} has {len(actual)} items, expected {len(expected)}")
        for index, (want, got) in enumerate(zip(expected, actual, strict=True)):
            check_value(f"{label}[{index}]", want, got, random=random)
        return
    if actual.shape != expected.shape:
        raise AssertionError(f"{label} has shape {actual.shape}, expected {expected.shape}")
    if random:
        return
    if expected.dtype.name in TOLERANCES:
        rtol, atol = TOLERANCES[expected.dtype.name]
        same = np.isclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
    else:
        same = np.asarray(actual == expected)
    if not same.all():
        first = int(np.argmin(same))
        raise AssertionError(
            f"{label} element {first} is {actual.flat[first]}, expected {expected.flat[first]}"
        )


def input_symbols(model: onnx.ModelProto, feed: Feed) -> dict[str, int]:
    return {
        dim.dim_param: size
        for value in model.graph.input
        if value.name in feed
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=False)
        if dim.dim_param
    }


def check_declared(label: str, proto: onnx.TypeProto, actual: Any, symbols: dict[str, int]) -> None:
    """Compare the declared rank, fixed dims and dims named after an input dim with a run."""
    if proto.HasField("sequence_type"):
        for item in actual:
            check_declared(label, proto.sequence_type.elem_type, item, symbols)
        return
    if not proto.tensor_type.HasField("shape"):
        return
    dims = [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or "?"
        for dim in proto.tensor_type.shape.dim
    ]
    # A dimension of -1 stands for an unknown size in some models.
    sizes = [symbols.get(dim, -1) if isinstance(dim, str) else dim for dim in dims]
    if len(sizes) != actual.ndim or any(
        size not in (-1, real) for size, real in zip(sizes, actual.shape, strict=True)
    ):
        raise AssertionError(f"{label} is declared {dims} but has shape {actual.shape}")


def kept_ops(model: onnx.ModelProto) -> dict[str, int]:
    items = metadata(model).get("keep_ops", "").split(",")
    parts = (item.strip().partition(":") for item in items if item.strip())
    return {op: int(count or 1) for op, _, count in parts}


def body_size(model: onnx.ModelProto) -> int:
    return int(model.graph.ByteSize() + sum(f.ByteSize() for f in model.functions))


def check_limits(original: onnx.ModelProto, result: onnx.ModelProto) -> None:
    props = metadata(original)
    growth = body_size(result) - body_size(original)
    if "max_growth_bytes" in props and growth > int(props["max_growth_bytes"]):
        raise AssertionError(f"grew by {growth} bytes, limit {props['max_growth_bytes']}")
    bodies = [result.graph.node, *(function.node for function in result.functions)]
    counts = Counter(node.op_type for body in bodies for node in walk(body))
    for op, least in kept_ops(original).items():
        if counts[op] < least:
            raise AssertionError(f"{counts[op]} {op} nodes left, expected {least}")
    if "keep_metadata" in props:
        after = metadata(result)
        lost = [key for key, value in props.items() if after.get(key) != value]
        fields = ("doc_string", "domain", "model_version")
        lost += [name for name in fields if getattr(result, name) != getattr(original, name)]
        if lost:
            raise AssertionError(f"metadata lost: {', '.join(lost)}")


def check_trap(path: Path, rewrite: Callable[[onnx.ModelProto], onnx.ModelProto]) -> None:
    """Raise AssertionError unless `rewrite` preserves the trap model at `path`."""
    try:
        original = onnx.parser.parse_model(path.read_text(encoding="utf-8"))
        validate(original)
        feeds = make_feeds(original)
        expected = evaluate(original, feeds)
    except Exception as error:
        raise AssertionError(f"broken trap: {brief(error)}") from error

    # A rewrite that works in place must not change what its result is compared with.
    result = rewrite(copy.deepcopy(original))
    validate(result)
    check_signature(original, result)
    actual = evaluate(result, feeds)
    random = not RANDOM_OPS.isdisjoint(kept_ops(original))
    for run, feed in enumerate(feeds):
        symbols = input_symbols(result, feed)
        for value, want, got in zip(result.graph.output, expected[run], actual[run], strict=True):
            label = f"run {run}: {value.name}"
            check_value(label, want, got, random=random)
            check_declared(label, value.type, got, symbols)
    check_limits(original, result)
