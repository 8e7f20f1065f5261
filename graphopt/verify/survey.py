"""What the graphs say about a comparison: what is random, what to probe, where rounding arises."""

from __future__ import annotations

import re
from collections.abc import Mapping

from graphopt.inference import Inference
from graphopt.ir import ABSENT, DType, Graph, Model, Node, Value
from graphopt.ops import Effect, effect_of
from graphopt.verify.flow import Flow

RTOL = {DType.DOUBLE: 1e-9, DType.FLOAT: 1e-4, DType.FLOAT16: 1e-2, DType.BFLOAT16: 5e-2}
_NOISY_TYPES = (DType.FLOAT, DType.DOUBLE, DType.FLOAT16)
_PROBED_TYPES = (*_NOISY_TYPES, DType.INT64, DType.INT32, DType.INT8, DType.UINT8, DType.BOOL)

# Their results are inexact anyway. Noise on the others would spoil masks and counts held in floats.
_ROUNDING = re.compile(
    "MatMul|Gemm|Conv|Norm|Softmax|Attention|Einsum|LSTM|GRU|RNN|ReduceMean"
    "|Sqrt|Erf|Gelu|Tanh|Exp$|Log|Sigmoid|Sin|Cos|Pow|Pool|ReduceL|Resize|DFT|STFT"
)
_STEPPING = re.compile("^(Dynamic)?Quantize|^Round$|^Floor$|^Ceil$|^Arg|TopK|NonMax")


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


def shared_tensors(original: Flow, candidate: Model) -> list[str]:
    """The inner tensors of data that both models compute under one name, in order."""
    theirs = {v.name for node in candidate.graph if node.key != "Constant" for v in node.outputs}
    graph = original.inference.model.graph
    outputs, random = set(graph.outputs), random_values(graph)
    return [
        value.name
        for node in graph
        for value in node.outputs
        if value.name in theirs
        and value not in outputs
        and (original.carries_data(value) or value.name in random)
        and original.inference.fact(value).dtype in _PROBED_TYPES
    ]


def least_precise(inference: Inference) -> DType:
    """Of the float types that the model computes in."""
    computed = (
        v
        for node in inference.nodes()
        if node.key not in ("Constant", "Cast")
        for v in node.outputs
    )
    types = {inference.fact(value).dtype for value in (*computed, *inference.model.graph.outputs)}
    return max(types & RTOL.keys(), key=RTOL.__getitem__, default=DType.FLOAT)


def inexact_tensors(flow: Flow) -> dict[Value, DType]:
    """The main graph's floats that depend on data, so that noise can be put on them."""
    values = (value for node in flow.inference.model.graph for value in node.outputs)
    types = ((v, flow.inference.fact(v).dtype) for v in values if flow.carries_data(v))
    return {value: dtype for value, dtype in types if dtype in _NOISY_TYPES}


def rounds(value: Value) -> bool:
    """Whether another order of operations could round it otherwise."""
    return value.producer is not None and bool(_ROUNDING.search(value.producer.op_type))


def has_steps(flow: Flow) -> bool:
    """Whether the model rounds data to steps, of which the least change may cross one."""
    nodes = (node for node in flow.inference.nodes() if _STEPPING.search(node.op_type))
    return any(flow.carries_data(value) for node in nodes for value in node.outputs)


def rounding_apart(graph: Graph, identical: Mapping[str, bool]) -> set[Value]:
    """Where the two models may have rounded otherwise, given which tensors are the same to the bit.

    That is where they first part, and at each inexact operator from there on.
    """
    apart: set[Value] = set()
    wanted = set(graph.outputs)
    for node in reversed(graph):
        found = [v for v in node.outputs if not identical.get(v.name, v not in wanted)]
        if found:
            apart.update(found)
            wanted.update(node.inputs, node.captures())
    compared = {value for value in apart if value.name in identical}
    after: set[Value] = set()
    for node in graph:
        read = (*node.inputs, *node.captures())
        if not (compared.isdisjoint(read) and after.isdisjoint(read)):
            after.update(value for value in node.outputs if value in apart)
    return {value for value in apart if rounds(value) or value not in after}


def is_random(node: Node) -> bool:
    return Effect.RANDOM in effect_of(node)
