"""ONNX Runtime's operators that compute on shards: gathered, run whole, and cut again."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from graphopt.io import node_to_proto
from graphopt.ir import Array, Node
from graphopt.lockstep.stretches import Stage
from graphopt.ops.core.communication import Collective
from graphopt.ops.distributed.sharded import PLAIN_OPSET, cut_axis, mesh_of
from graphopt.replica.rendezvous import Call

_EXPERT_WEIGHTS = (2, 3, 4, 6, 7)
_LAST_BIAS = 5


def run_sharded(
    stage: Stage, node: Node, operands: list[Any], rank: int, count: int
) -> Generator[Call, Any, list[Array]]:
    if node.op_type == "ShardedMoE":
        return [(yield from _mixture(stage, node, operands, rank, count))]
    everyone = yield Call(node, Collective("sharded"), tuple(range(count)), operands)
    wholes = [_whole(node, i, [own[i] for own in everyone], rank) for i in range(len(operands))]
    name = node.op_type.removeprefix("Distributed")
    result = _run_plain(stage, node, name, "", wholes, ("input_", "output_"))
    mesh = mesh_of(node, "output", 0)
    if (axis := cut_axis(node, "output", 0)) is None:
        return [result]
    parts = np.array_split(result, len(mesh), axis)
    own = [part for part, device in zip(parts, mesh, strict=True) if device == rank]
    return [np.concatenate(own or [parts[0][:0]], axis)]


def _whole(node: Node, index: int, parts: list[Array], rank: int) -> Array:
    """A device that the mesh lists twice holds two pieces, end to end."""
    if parts[rank] is None or (axis := cut_axis(node, "input", index)) is None:
        return parts[rank]
    mesh = mesh_of(node, "input", index)
    pieces = {d: iter(np.array_split(parts[d], mesh.count(d), axis)) for d in set(mesh)}
    return np.concatenate([next(pieces[device]) for device in mesh], axis)


def _mixture(
    stage: Stage, node: Node, operands: list[Any], rank: int, count: int
) -> Generator[Call, Any, Array]:
    group, own = tuple(range(count)), ("local_experts_start_index", "tensor_shards")
    if node.attributes.get("tensor_shards", 1) > 1:
        # Each rank has a part of every expert, and the last bias counts once.
        local = [None if i == _LAST_BIAS and rank else x for i, x in enumerate(operands)]
        part = _run_plain(stage, node, "MoE", node.domain, local, own)
        (total,) = yield Call(node, Collective("all_reduce", "sum"), group, [part])
        return np.asarray(total)
    start = node.attributes.get("local_experts_start_index", 0)
    everyone = yield Call(node, Collective("sharded"), group, [*operands, start])
    everyone = sorted(everyone, key=lambda theirs: theirs[-1])
    experts = operands[1].shape[-1]
    wholes = [
        np.concatenate([theirs[i] for theirs in everyone])
        if i in (*_EXPERT_WEIGHTS, _LAST_BIAS) and x is not None and len(x) < experts
        else x
        for i, x in enumerate(operands)
    ]
    return _run_plain(stage, node, "MoE", node.domain, wholes, own)


def _run_plain(
    stage: Stage, node: Node, name: str, domain: str, inputs: Sequence[Any], drop: tuple[str, ...]
) -> Array:
    names = ["" if data is None else f"input{index}" for index, data in enumerate(inputs)]
    plain: NodeProto = helper.make_node(name, names, ["output"], domain=domain)
    plain.attribute.extend(a for a in node_to_proto(node).attribute if not a.name.startswith(drop))
    feed = {name: data for name, data in zip(names, inputs, strict=True) if name}
    return np.asarray(stage.run_as(node, plain, feed, PLAIN_OPSET))
