"""ONNX Runtime's operators that compute on shards, and exchange data on the way."""

from __future__ import annotations

import re
from typing import cast

from graphopt.ir import Node, Shape, TensorType
from graphopt.ops.core.communication import Collective
from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import invalid
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import OPERATORS, Result
from graphopt.ops.distributed.collectives import attribute, collective, unchanged

_PLAIN = (
    *("MatMul", "Slice", "Reshape", "Expand", "Unsqueeze", "Squeeze"),
    *("ReduceSum", "ReduceMax", "ReduceMean"),
)
PLAIN_OPSET = 18  # In which all of them take their axes as an input.


@collective("com.microsoft::ShardedMoE", shapes=unchanged)
def sharded_moe(node: Node) -> Collective:
    sharded = attribute(node, "tensor_shards", 1) > 1
    sharded |= attribute(node, "local_experts_start_index", 0) > 0
    # The input, the router's probabilities and the last bias. The weights' parts are summed.
    return Collective("sharded", replicated=(0, 1, 5) if sharded else (*range(len(node.inputs)),))


def _local_shape(op: Site, x: Shape) -> Result:
    """The plain operator's rule on the whole tensors, and then this rank's part of its result."""
    node, name = op.node, op.node.op_type.removeprefix("Distributed")
    wholes = list(op.facts)
    for index, fact in enumerate(op.facts):
        parts = _parts(node, "input", index)
        if fact.shape is not None and any(part > 1 for part in parts):
            if len(parts) != len(fact.shape):
                raise invalid(
                    f"the shard spec of input {index} doesn't have {len(fact.shape)} axes"
                )
            shape = tuple(dim * part for dim, part in zip(fact.shape, parts, strict=True))
            wholes[index] = Fact(TensorType(fact.dtype, shape))
    plain = Node(name, node.inputs, (), node.attributes, opset=PLAIN_OPSET)
    plain.outputs = node.outputs  # Which keep their producer.
    site, rule = Site(plain, wholes, op.symbols), OPERATORS[name].shape_rule
    assert rule is not None
    arguments = rule.arguments(site)
    whole = None if arguments is None else rule.function(*arguments)
    parts = _parts(node, "output", 0)
    if type(whole) is not tuple or len(whole) != len(parts):
        return None
    return tuple(dim // part for dim, part in zip(cast(Shape, whole), parts, strict=True))


@collective(*(f"com.microsoft::Distributed{name}" for name in _PLAIN), shapes=_local_shape)
def distributed(node: Node) -> Collective:
    def is_whole(side: str, index: int) -> bool:
        return "S" not in _entry(node, side, "shard_specs", index)

    whole = tuple(index for index in range(len(node.inputs)) if is_whole("input", index))
    ranks = mesh_of(node, "output", 0)
    return Collective(
        "sharded",
        layout="listed",
        ranks=ranks,
        replicated=whole if is_whole("output", 0) else None,
    )


def _parts(node: Node, side: str, index: int) -> list[int]:
    """Into how many parts each axis is split. A spec such as 'RS[0]' has a letter an axis."""
    letters = re.findall("[RS]", _entry(node, side, "shard_specs", index))
    return [len(mesh_of(node, side, index)) if letter == "S" else 1 for letter in letters]


def cut_axis(node: Node, side: str, index: int) -> int | None:
    """The axis that is split, of which the kernels allow one."""
    letters = re.findall("[RS]", _entry(node, side, "shard_specs", index))
    return letters.index("S") if "S" in letters else None


def mesh_of(node: Node, side: str, index: int) -> tuple[int, ...]:
    text = _entry(node, side, "device_mesh_elements", index)
    if not (ranks := re.findall("[0-9]{1,4}", text)):
        raise invalid(f"{side}_device_mesh_elements lists no device for {side} {index}")
    return tuple(map(int, ranks))


def _entry(node: Node, side: str, what: str, index: int) -> str:
    entries: tuple[object, ...] = attribute(node, f"{side}_{what}", ())
    if index >= len(entries) or not isinstance(entry := entries[index], str):
        raise invalid(f"{side}_{what} needs a string for {side} {index}")
    return entry
