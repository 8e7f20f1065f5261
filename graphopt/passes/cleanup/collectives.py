"""Replacing collectives whose inputs are provably equal by local work."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from graphopt.analyses import analysis
from graphopt.inference import Inference
from graphopt.ir import DType, Graph, Node, Value
from graphopt.pipeline import SOURCE_NAMES, Unit, graph_pass
from graphopt.replica import ReplicaOptions, Replicas, analyze_replicas
from graphopt.rewrite import Rewriter, editable_graphs

if TYPE_CHECKING:
    from graphopt.replica.exchanges import Exchange


@analysis(Replicas, "replicas")
def _replicas(unit: Unit, graph: Graph) -> Replicas:
    ranks = [rank.analysis(Inference) for rank in unit.ranks]
    edited = any(rank.journal.edits for rank in unit.ranks)
    return analyze_replicas(ranks, unit.option(ReplicaOptions), edited=edited)


@graph_pass(
    "simplify-collectives",
    needs=("shapes", "replicas"),
    preserves=(SOURCE_NAMES,),
    operator_attributes=("collective",),
)
def simplify_collectives(unit: Unit) -> None:
    """Replace a collective on provably equal inputs by local work, in every rank alike.

    It acts only with all rank files, or where --equal or --replicas is given.
    """
    if unit is not unit.ranks[0] or not (len(unit.ranks) > 1 or _is_declared(unit)):
        return
    replicas = unit.analysis(Replicas)
    if not replicas.distributed or not replicas.redundant:
        return
    editable = {graph for rank in unit.ranks for graph in editable_graphs(rank)}
    for exchange in replicas.redundant:
        twins = replicas.twins(exchange.node)
        if all(node.graph in editable and not node.protected for node in twins):
            for rank, node in zip(unit.ranks, twins, strict=True):
                rank.edit.attempt("localize-collective", node, partial(_localize, exchange))


def _is_declared(unit: Unit) -> bool:
    options = unit.option(ReplicaOptions)
    # Folding and merging give a declared name to data that came from other weights.
    return SOURCE_NAMES in unit.attributes if options.equal else options.replicas is not None


def _localize(exchange: Exchange, node: Node, edit: Rewriter) -> list[Value | None] | None:
    """AllReduce(x) -> x, or x * size for a sum; AllGather(x) -> Concat(x, x, ...)"""
    collective, size = exchange.collective, 1 if exchange.is_local else exchange.size
    outsiders = collective.layout == "listed" and size is None
    if outsiders or len(node.inputs) != len(node.outputs) or edit.opset < 7:
        return None
    if collective.operands != "each" and len(node.inputs) > 1:
        return None
    results = [_local_result(exchange, size, x, edit) for x in node.inputs]
    return results if all(results) else None


def _local_result(exchange: Exchange, size: int | None, x: Value, edit: Rewriter) -> Value | None:
    collective, dtype = exchange.collective, edit.dtype(x)
    if collective.kind == "all_gather":
        if size is None or collective.size not in (None, size) or collective.axis is None:
            return None
        stated = (
            exchange.node.key != "com.microsoft::AllGather" or "axis" in exchange.node.attributes
        )
        fits = stated and (collective.axis >= 0 or edit.opset >= 11)
        return edit.add("Concat", *[x] * size, axis=collective.axis) if fits else None
    if collective.kind == "broadcast" or collective.reduction in ("min", "max", "local"):
        return x
    if collective.reduction in ("and", "or"):
        return x if dtype is DType.BOOL else None
    if collective.reduction == "mean":
        return x if dtype.is_float else None
    if collective.reduction == "sum" and size is not None and (dtype.is_float or dtype.is_integer):
        factor = np.array(size, dtype.numpy)
        if size == 1:
            return x
        return edit.add("Mul", x, factor) if factor.item() == size else None
    return None
