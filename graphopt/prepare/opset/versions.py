"""The opset and the IR version that a model is written with."""

from __future__ import annotations

from typing import NamedTuple

import onnx
from onnx import helper

from graphopt.findings import UsageError
from graphopt.ir import Model
from graphopt.ops.core.table import OLDEST_OPSET
from graphopt.runtimes import Target

NEWEST_OPSET = 29
"""Up to here, a new version of an operator that has no adapter only adds types or options."""

OLDEST_IR_VERSION = 3


class Versions(NamedTuple):
    """What the user asked for. A target's own versions are only ceilings."""

    opset: int | None = None
    ir_version: int | None = None

    def check(self, target: Target) -> None:
        ranges = (OLDEST_OPSET, NEWEST_OPSET), (OLDEST_IR_VERSION, onnx.IR_VERSION)
        ceilings = target.opset, target.ir_version
        for name, asked, (low, high), ceiling in zip(
            ("opset", "IR version"), self, ranges, ceilings, strict=True
        ):
            if asked is not None and not low <= asked <= high:
                raise UsageError(f"unknown {name} {asked}; choose from {low} to {high}")
            if asked and ceiling and asked > ceiling:
                raise UsageError(f"{target.name} takes no {name} above {ceiling}, not {asked}")

    def opset_of(self, model: Model, target: Target) -> int:
        """With only an IR version given, no opset that came out after it."""
        if self.opset is not None:
            return self.opset
        opset = min(model.opset, target.opset or model.opset)
        ir_version = self.ir_version or (None if target.opset else target.ir_version)
        if ir_version is not None and ir_version < model.ir_version:
            opset = min(opset, newest_opset_of(ir_version))
        return opset

    def ceiling(self, original: int, target: Target) -> int:
        """The newest opset that is worth suggesting for a model that had the original one."""
        if self.ir_version is not None or (self.opset or original) < original:
            return 0
        return target.opset or NEWEST_OPSET


def ir_version_for(opset: int) -> int:
    """The first that came with this opset, and in which initializers needn't be inputs."""
    return helper.find_min_ir_version_for([helper.make_opsetid("", max(opset, 9))])


def newest_opset_of(ir_version: int) -> int:
    return max(row[2] for row in helper.VERSION_TABLE if row[1] <= ir_version)


def drop_unused_imports(model: Model) -> None:
    """A runtime refuses a version that it doesn't know, even of a domain that no node uses."""
    if model.source.training_info:
        return
    graphs = [model.graph, *(function.body for function in model.functions)]
    used = {node.domain for graph in graphs for node in graph.walk()}
    used |= {"", *(function.source.domain for function in model.functions)}
    for domain in model.opsets.keys() - used:
        del model.opsets[domain]
