"""Nodes that are written as another opset has them, and files that name no opset."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from onnx import defs, helper

from graphopt.findings import Code, ModelError
from graphopt.inference import Inference
from graphopt.ir import Model, Node
from graphopt.ops import ContradictionError
from graphopt.ops.core.signatures import find_schema, output_dtypes, schema_of
from graphopt.ops.core.table import OLDEST_OPSET
from graphopt.ops.core.validity import form_fault, keeps_meaning
from graphopt.prepare.repairs.repair import Repair, replace_node

_TYPES = defs.OpSchema.AttrType


def other_opsets_form(node: Node, inference: Inference) -> Repair | None:
    """Marks the node as one of the nearest opset that has its form, to be converted from there."""
    failure = inference.failures.get(node)
    mistyped = failure is not None and failure.code is Code.TYPE_MISMATCH
    if node.domain or node.subgraphs or not (mistyped or form_fault(node, node.opset)):
        return None
    dtypes = tuple(inference.fact(value).dtype for value in node.inputs)

    def fits(version: int) -> bool:
        schema = find_schema(node.op_type, version)
        if schema is None or schema.deprecated or form_fault(node, version):
            return False
        try:
            output_dtypes(node.op_type, version, "", dtypes, len(node.outputs))
        except ContradictionError:
            return False
        return True

    if node.opset < OLDEST_OPSET or fits(node.opset):
        return None
    older = range(node.opset - 1, OLDEST_OPSET - 1, -1)
    newer = range(node.opset + 1, defs.onnx_opset_version() + 1)
    alike = (v for v in (*older, *newer) if keeps_meaning(node, node.opset, v))
    if (version := next(filter(fits, alike), None)) is None:
        return None
    return Repair(
        f"converts it from its form in opset {version}", lambda: replace_node(node, opset=version)
    )


def attribute_forms(node: Node, inference: Inference) -> Repair | None:
    """Attributes that say nothing any more, and numbers of the wrong kind."""
    schema = schema_of(node)
    if schema is None or not form_fault(node, node.opset):
        return None
    given, formals = node.attributes, schema.attributes
    idle = [name for name in given if name not in formals and _is_obsolete(name, node)]
    retyped = {
        name: value
        for name in given.keys() & formals.keys()
        if repr(value := _as_type(given[name], formals[name].type)) != repr(given[name])
    }
    effects = [f"drops the obsolete attribute '{name}'" for name in idle]
    effects += [f"writes '{name}' as {value}" for name, value in sorted(retyped.items())]
    kept = {name: retyped.get(name, value) for name, value in given.items() if name not in idle}
    return Repair(" and ".join(effects), lambda: replace_node(node, kept)) if effects else None


def _is_obsolete(name: str, node: Node) -> bool:
    if name == "broadcast":
        return "axis" not in node.attributes  # Without one, the last axes were aligned, as now.
    return name == "consumed_inputs" or (name == "is_test" and node.attributes[name] == 1)


def _as_type(value: Any, kind: defs.OpSchema.AttrType) -> Any:
    items = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(item, int | float) for item in items):
        return value
    if kind in (_TYPES.FLOAT, _TYPES.FLOATS):
        items = tuple(map(float, items))
    elif kind in (_TYPES.INT, _TYPES.INTS) and all(float(item).is_integer() for item in items):
        items = tuple(map(int, items))
    else:
        return value
    return items[0] if kind in (_TYPES.FLOAT, _TYPES.INT) and len(items) == 1 else items


def give_opset(model: Model, wanted: int | None) -> int:
    """Import an opset whose forms the nodes have: `wanted`, or one as old as the IR version."""
    nodes = [node for node in model.graph.walk() if not node.domain]
    versions = range(OLDEST_OPSET, defs.onnx_opset_version() + 1)
    faults = {v: sum(form_fault(node, v) is not None for node in nodes) for v in versions}
    fitting = [version for version in versions if faults[version] == min(faults.values())]
    if wanted in fitting:
        fitting = [wanted]
    fitting = list(_of_ir_version(fitting, model.ir_version)) or fitting
    for node in nodes:
        if not keeps_meaning(node, fitting[0], fitting[-1]):
            raise ModelError(
                f"the model names no opset, and {node.title} means one thing in opset "
                f"{fitting[0]} and another in {fitting[-1]}; say with --opset which is meant"
            )
    version = model.opsets[""] = fitting[0]
    for node in nodes:
        node.opset = version
    return version


def _of_ir_version(opsets: Sequence[int], ir_version: int) -> Iterator[int]:
    for opset in opsets:
        imports = [helper.make_opsetid("", opset)]
        if helper.find_min_ir_version_for(imports, ignore_unknown=True) == ir_version:
            yield opset
