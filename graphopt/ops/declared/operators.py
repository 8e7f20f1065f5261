"""Operators that the user declares in a TOML file. docs/inference.md gives the format."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, get_args

from graphopt.findings import UsageError
from graphopt.ir import DType
from graphopt.ops.core.communication import MAX_REPLICAS, Collective, Kind
from graphopt.ops.core.rules import Rule
from graphopt.ops.core.table import OPERATORS, Effect, Operator
from graphopt.ops.declared.outputs import Output, Signature, shape_rule_for
from graphopt.ops.distributed.collectives import exchanged
from graphopt.options.text_files import read_toml

T = TypeVar("T")

VERSION = 1

_FILE_KEYS = ("version", "operators")
_OPERATOR_KEYS = ("inputs", "outputs", "defaults", "pure", "writes", "collective")
_COLLECTIVE_KEYS = ("kind", "reduction", "axis", "group_size", "stride")
_KINDS = [kind for kind in get_args(Kind) if kind != "sharded"]
_REDUCTIONS = ("sum", "mean", "prod", "min", "max", "and", "or", "other")
_OUTPUT_KEYS = ("dtype", "shape")
_DTYPES = {name: dtype for dtype in DType if dtype for name in (dtype.name.lower(), dtype.label)}
_TOML_NAMES = {bool: "true or false", int: "an integer", str: "a string", list: "an array"}


@contextmanager
def declared_operators(paths: Iterable[str | os.PathLike[str]]) -> Iterator[None]:
    """Enter the files' operators in the table, and take them out again afterwards.

    A declaration overrides a built-in rule, so that a file keeps its meaning in later releases.
    """
    declared: dict[str, Operator] = {}
    for path in paths:
        declared |= read_operators(path)
    replaced = {key: OPERATORS[key] for key in declared if key in OPERATORS}
    OPERATORS.update(declared)
    try:
        yield
    finally:
        for key in declared:
            del OPERATORS[key]
        OPERATORS.update(replaced)


def read_operators(path: str | os.PathLike[str]) -> dict[str, Operator]:
    document = read_toml(path)
    with _within(str(path)):
        if (version := _get(document, "version", int, VERSION)) != VERSION:
            raise UsageError(f"its version is {version}, but this graphopt reads {VERSION}")
        _check_keys(document, _FILE_KEYS)
        operators: dict[str, Operator] = {}
        for name, table in _get(document, "operators", dict, {}).items():
            with _within(f"operator {name}"):
                operators |= {key: _operator(key, table) for key in _keys_for(name)}
        return operators


def _keys_for(name: str) -> list[str]:
    """ONNX's text form writes 'com.example.Op' for our 'com.example::Op'."""
    domain, _, op_type = name.rpartition("::" if "::" in name else ".")
    return [op_type] if domain in ("", "ai.onnx") else [name, f"{domain}::{op_type}"]


def _operator(key: str, table: Any) -> Operator:
    if isinstance(table, dict) and any(_is_nested_operator(*each) for each in table.items()):
        raise UsageError('put a name with dots in quotes, as in [operators."com.example::Op"]')
    _check_keys(table, _OPERATOR_KEYS)
    inputs = _get(table, "inputs", list, ["input"])
    if not all(isinstance(name, str) and name.isidentifier() for name in inputs):
        raise UsageError("'inputs' must list names of letters, digits and underscores")
    if len(set(inputs)) < len(inputs):
        raise UsageError("'inputs' repeats a name")
    defaults = _get(table, "defaults", dict, {})
    for name, value in defaults.items():
        if any(type(item) is not int for item in (value if type(value) is list else [value])):
            raise UsageError(f"the default of '{name}' must be an integer, or an array of them")
    signature = Signature(inputs, defaults)
    outputs = []
    for index, entry in enumerate(_get(table, "outputs", list, [])):
        with _within(f"output {index}"):
            outputs.append(_output(entry, signature))
    operator = Operator(key)
    operator.shape_rule = shape_rule_for(signature, outputs)
    operator.effect = Effect.PURE if _get(table, "pure", bool, False) else Effect.UNKNOWN
    if "collective" in table:
        with _within("collective"):
            exchange = _collective(table["collective"])
        operator.effect, operator.collective = Effect.COLLECTIVE, lambda node: exchange
        if not outputs and exchange.kind not in ("send", "recv"):
            operator.shape_rule = Rule(exchanged)
    if writes := _get(table, "writes", list, []):
        operator.writes = tuple(signature.position(str(name)) for name in writes)
        operator.effect |= Effect.WRITES
    return operator


def _collective(given: Any) -> Collective:
    table = {"kind": given} if isinstance(given, str) else given
    _check_keys(table, _COLLECTIVE_KEYS)
    kind: Any = _get(table, "kind", str, "")
    if kind not in _KINDS:
        raise UsageError(f"'kind' must be one of: {', '.join(_KINDS)}")
    if (reduction := _get(table, "reduction", str, "other")) not in _REDUCTIONS:
        raise UsageError.unknown("reduction", reduction, _REDUCTIONS)
    reduction = reduction if "reduce" in kind else ""
    exchange = Collective(kind, reduction, axis=_get(table, "axis", int, 0), operands="all")
    size, stride = _get(table, "group_size", int, 1), _get(table, "stride", int, 1)
    if min(size, stride) < 1 or size * stride > MAX_REPLICAS:
        raise UsageError(
            f"'group_size' and 'stride' must be positive, and span at most {MAX_REPLICAS}"
        )
    if "group_size" in table:
        return exchange._replace(layout="strided", size=size, stride=stride)
    if "stride" in table:
        raise UsageError("'stride' needs a 'group_size'")
    return exchange


def _is_nested_operator(key: str, value: Any) -> bool:
    return key not in _OPERATOR_KEYS and isinstance(value, dict) and not key.startswith("default")


def _output(table: Any, signature: Signature) -> Output:
    _check_keys(table, _OUTPUT_KEYS)
    if (dtype := _get(table, "dtype", str, "")).startswith("like "):
        element: DType | int = signature.position(dtype.removeprefix("like "))
    elif dtype in _DTYPES:
        element = _DTYPES[dtype]
    elif dtype:
        raise UsageError.unknown(
            "dtype", dtype, [*_DTYPES, *(f"like {n}" for n in signature.inputs)]
        )
    else:
        raise UsageError('\'dtype\' is missing: give a name such as "float32", or "like input"')
    shape = table.get("shape")
    if isinstance(shape, str) and shape.startswith("like "):
        names = shape.removeprefix("like ").split(",")
        return Output(element, like=tuple(map(signature.position, names)))
    if shape is not None and not isinstance(shape, list):
        raise UsageError("'shape' must be an array of dims, or \"like\" and an input's name")
    return Output(element, dims=None if shape is None else tuple(map(signature.entry, shape)))


def _get(table: dict[str, Any], key: str, kind: type[T], default: T) -> T:
    value = table.get(key, default)
    if type(value) is not kind:
        raise UsageError(f"'{key}' must be {_TOML_NAMES.get(kind, 'a table')}")
    return value


def _check_keys(table: Any, known: Collection[str]) -> None:
    if not isinstance(table, dict):
        raise UsageError(f"must be a table, with keys from: {', '.join(known)}")
    for key in table:
        if key not in known:
            raise UsageError.unknown("key", key, known)


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
