"""What only ONNX Runtime's own list of kernels can tell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from onnx import defs
from onnxruntime.capi import onnxruntime_pybind11_state as registry

from graphopt.ir import DType
from graphopt.ops.core.signatures import has_function_body
from graphopt.runtimes.target import DTYPES


def add_registry(table: dict[str, Any]) -> None:
    """Add the operators outside the standard, and mark what loads but has no kernel."""
    kernels = defaultdict(list)
    for kernel in registry.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            kernels[kernel.domain, kernel.op_name].append(kernel)
    for op_type, entries in table["operators"].items():
        had_one = False
        for entry in entries:
            schema = defs.get_schema(op_type, entry["since"])
            found = [k for k in kernels.get(("", op_type), ()) if _serves(k, schema.since_version)]
            had_one |= bool(found)
            if had_one and schema.inputs and "missing" not in entry and has_function_body(schema):
                valid = [t for t in table["types"] if _spelled(DTYPES[t]) in schema.inputs[0].types]
                native = _types(schema.inputs[0].type_str, schema.inputs[0].types, found)
                if native is not None and (
                    rest := [t for t in entry.get("types", valid) if t not in native]
                ):
                    entry["expanded"] = rest
    schemas = {(s.domain, s.name): s for s in registry.get_all_operator_schema()}
    for (domain, op_type), found in sorted(kernels.items()):
        key = f"{domain}::{op_type}" if domain else op_type
        if key in table["operators"]:
            continue
        table["allow-op"].append(key)
        own = schemas.get((domain, op_type))
        first = own.inputs[0] if domain == "com.microsoft" and own and own.inputs else None
        if first and (types := _types(first.typeStr, first.types, found)):
            table["operators"][key] = [{"types": types}]
    table["domains"] = {"com.microsoft": 1}


def _serves(kernel: Any, version: int) -> bool:
    """A range without an end holds only for the version at which it starts."""
    first, last = kernel.version_range
    return bool(first == version or first < version <= last < 1000)


def _types(variable: str, allowed: Collection[str], kernels: list[Any]) -> list[str] | None:
    if not all(variable in kernel.type_constraints for kernel in kernels):
        return None
    names = {name for kernel in kernels for name in kernel.type_constraints[variable]}
    if "tensor(float)" in names:  # It computes float16 as float32.
        names |= {"tensor(float16)"} & set(allowed)
    return [str(dtype) for dtype in DType if _spelled(dtype) in names]


def _spelled(dtype: DType) -> str:
    return f"tensor({dtype.name.lower()})"
