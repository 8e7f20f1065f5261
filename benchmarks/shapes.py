"""Hold the shapes that a tool writes into a model against real runs.

Every tensor that a main-graph node other than Constant produces is compared with its
shape under ONNX Runtime on every feed:

    resolved  each dim is a number or an expression in the inputs' dim names, and is right
    wrong     a rank, number or expression is contradicted, or one name stands for two sizes

An expression is Python syntax over dim names: + - * / // %, min, max, floor, ceiling, Mod.
"""

import ast
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.corpus import Feed, open_session

Shapes = dict[str, tuple[int, ...]]
Dim = int | str | None
OPERATIONS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    "min": min,
    "max": max,
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "mod": operator.mod,
    "abs": abs,
}


@cache
def parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def evaluate(node: ast.expr, sizes: dict[str, int]) -> Any:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Constant(value=float(number)):
            return Fraction(str(number))
        case ast.Name(id=name):
            return sizes[name]
        case ast.BinOp(left=left, op=op, right=right):
            return OPERATIONS[type(op)](evaluate(left, sizes), evaluate(right, sizes))
        case ast.UnaryOp(op=op, operand=operand):
            return OPERATIONS[type(op)](evaluate(operand, sizes))
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return OPERATIONS[name.lower()](*(evaluate(a, sizes) for a in arguments))
    raise KeyError(node)


def size_of(dim: Dim, sizes: dict[str, int]) -> Any:
    """The size that a dim claims, or None where it is not a function of the inputs' dims."""
    if not isinstance(dim, str):
        return dim
    if dim in sizes:
        return sizes[dim]
    try:
        return evaluate(parse(dim), sizes)
    except (KeyError, SyntaxError, TypeError, ZeroDivisionError):
        return None


def dims_of(value: onnx.ValueInfoProto) -> list[Dim] | None:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim
    ]


def real_shapes(path: Path, feeds: list[Feed]) -> list[Shapes]:
    """For each feed, the shapes of the inner tensors. Writes a scratch file beside `path`."""
    model = onnx.load(path)
    outputs = {v.name for v in model.graph.output}
    inner = [
        name
        for node in model.graph.node
        if node.op_type != "Constant"
        for name in node.output
        if name and name not in outputs
    ]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    probe = path.with_name("probe.onnx")
    onnx.save(model, probe)
    session = open_session(probe)
    return [
        {
            n: v.shape
            for n, v in zip(inner, session.run(inner, feed), strict=True)
            if isinstance(v, np.ndarray)
        }
        for feed in feeds
    ]


def input_sizes(model: onnx.ModelProto, feed: Feed) -> dict[str, int]:
    return {
        dim: size
        for value in model.graph.input
        if value.name in feed
        for dim, size in zip(dims_of(value) or [], feed[value.name].shape, strict=False)
        if isinstance(dim, str)
    }


def judge(
    annotated: onnx.ModelProto, feeds: list[Feed], runs: list[Shapes]
) -> tuple[int, int, list[str]]:
    """How many tensors are resolved, how many have a rank, and a line for each wrong one."""
    claims = {v.name: dims_of(v) for v in annotated.graph.value_info}
    unresolved: set[str] = set()
    wrong: dict[str, str] = {}
    for feed, shapes in zip(feeds, runs, strict=True):
        sizes = input_sizes(annotated, feed)
        opaque: dict[str, int] = {}
        for name, shape in shapes.items():
            dims = claims.get(name)
            if dims is None:
                unresolved.add(name)
                continue
            right = len(dims) == len(shape)
            for dim, real in zip(dims, shape, strict=False):
                claimed = size_of(dim, sizes)
                if claimed is None:
                    unresolved.add(name)
                    claimed = opaque.setdefault(dim, real) if isinstance(dim, str) else real
                right &= claimed == real
            if not right:
                wrong.setdefault(name, f"{name}: {dims} is {list(shape)}")
    ranked = sum(claims.get(name) is not None for name in runs[0])
    return len(runs[0]) - len(unresolved | set(wrong)), ranked, list(wrong.values())
