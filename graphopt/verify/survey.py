"""What the graphs say about a comparison: what is random, what to probe, where rounding arises."""

from __future__ import annotations

import re

import numpy as np

from graphopt.inference import Inference, Kind, classify
from graphopt.ir import ABSENT, Array, DType, Graph, Model, Node, Value
from graphopt.ops import Effect, effect_of

_RTOL = {DType.DOUBLE: 1e-9, DType.FLOAT: 1e-4, DType.FLOAT16: 1e-2, DType.BFLOAT16: 5e-2}
_NOISY_TYPES = (DType.FLOAT, DType.DOUBLE, DType.FLOAT16)
_PROBED_TYPES = (*_NOISY_TYPES, DType.INT64, DType.INT32, DType.INT8, DType.UINT8, DType.BOOL)

# Their results are inexact anyway. Noise on the others would spoil masks and counts held in floats.
_ROUNDING = re.compile(
    "MatMul|Gemm|Conv|Norm|Softmax|Attention|Einsum|LSTM|GRU|RNN|ReduceMean"
    "|Sqrt|Erf|Gelu|Tanh|Exp$|Log|Sigmoid|Sin|Cos"
)


def unseeded(graph: Graph) -> dict[str, Node]:
    """The random nodes that give other numbers in every process, by their first output."""
    return {
        node.output.name: node
        for node in graph.walk()
        if not node.subgraphs and node.outputs and is_random(node) and "seed" not in node.attributes
    }


def random_values(graph: Graph) -> set[str]:
    """The main graph's values that an unseeded random node may influence."""
    sources = set(unseeded(graph).values())
    tainted: set[Value] = set()
    for node in graph if sources else ():
        inner = (n for subgraph in node.subgraphs for n in subgraph.walk())
        read = node.inputs + node.captures()
        if node in sources or not sources.isdisjoint(inner) or not tainted.isdisjoint(read):
            tainted.update(value for value in node.outputs if value is not ABSENT)
    return {value.name for value in tainted}


def shared_tensors(original: Inference, candidate: Model) -> list[str]:
    """The inner tensors that both models compute under one name, in the original's order."""
    theirs = {v.name for node in candidate.graph if node.key != "Constant" for v in node.outputs}
    graph = original.model.graph
    outputs = set(graph.outputs)
    return [
        value.name
        for node in graph
        for value in node.outputs
        if value.name in theirs
        and value not in outputs
        and original.fact(value).dtype in _PROBED_TYPES
    ]


def default_rtol(inference: Inference) -> float:
    """By the least precise type that the model computes in."""
    computed = (
        v
        for node in inference.nodes()
        if node.key not in ("Constant", "Cast")
        for v in node.outputs
    )
    types = {inference.fact(value).dtype for value in (*computed, *inference.model.graph.outputs)}
    return max((_RTOL[dtype] for dtype in types if dtype in _RTOL), default=_RTOL[DType.FLOAT])


def rounding_noise(inference: Inference, ulps: int, rng: np.random.Generator) -> dict[str, Array]:
    """A factor next to 1 for each result that another order of operations could round otherwise."""
    kinds, noise = classify(inference), {}
    for node in inference.model.graph:
        if node.outputs and node.output is not ABSENT and _ROUNDING.search(node.op_type):
            dtype = inference.fact(node.output).dtype
            if dtype in _NOISY_TYPES and kinds[node.output][1] is Kind.MISSING_INP:
                step = ulps * float(np.finfo(dtype.numpy).eps) * rng.choice([-1, 1])
                noise[node.output.name] = np.array(1 + step, dtype.numpy)
    return noise


def is_random(node: Node) -> bool:
    return Effect.RANDOM in effect_of(node)
