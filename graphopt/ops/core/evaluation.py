"""Applying an operator's rules to one node."""

from __future__ import annotations

import math

import numpy as np

from graphopt.findings import Code
from graphopt.ir import (
    ABSENT,
    Array,
    ArrayTensor,
    DType,
    MapType,
    OptionalType,
    OtherType,
    SequenceType,
    Shape,
    TensorType,
    Type,
    tensors_in,
)
from graphopt.ops.core import fallback
from graphopt.ops.core.fact import MAX_SYMBOLIC_ELEMENTS, MAX_TRACKED_ELEMENTS, Cause, Fact, Need
from graphopt.ops.core.signatures import output_dtypes, schema_of
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.table import Effect, Operator, operator_of
from graphopt.ops.core.traits import Trait
from graphopt.symbolic import INT64_MAX, Expr, too_large

MAX_CAUSES = 32
"""Past this many, a variable is blamed on its own inputs, or else on nothing further."""

MAX_INFERRED_RANK = 128
"""A higher one counts as unknown, or each Gather of a chain could double it."""

_MAX_RANK = 30
_MAX_EMPTY_SPAN = 1 << 24
_TYPES = (TensorType, SequenceType, OptionalType, MapType, OtherType)


def infer_node(site: Site) -> list[Fact]:
    """The facts of a node's outputs. Raises ContradictionError if it can't run."""
    node = site.node
    operator = operator_of(node)
    if operator is None or operator.shape_rule is None:
        return _without_rule(site)
    dtypes = dtypes_of(site, operator)
    rule = operator.shape_rule
    arguments = rule.arguments(site)
    found = None if arguments is None else rule.function(*arguments)
    results = found if isinstance(found, list) else [found]
    facts = []
    for index, dtype in enumerate(dtypes):
        result = results[index] if index < len(results) else None
        if isinstance(result, Fact):
            facts.append(result)
        elif result is None:
            facts.append(_fact_of(site, index, TensorType(dtype, None), operator))
        elif isinstance(result, _TYPES):
            facts.append(_fact_of(site, index, result, operator))
        elif len(result) > MAX_INFERRED_RANK:
            own = frozenset([Need(node.outputs[index], "shape")])
            facts.append(Fact(TensorType(dtype, None), causes=own))
        else:
            facts.append(Fact(TensorType(dtype, _within_limits(site, index, result))))
    site.results = facts
    return _with_values(site, operator) or facts


def dtypes_of(site: Site, operator: Operator | None) -> tuple[DType, ...]:
    node = site.node
    inputs = tuple([fact.dtype for fact in site.facts])
    dtypes = output_dtypes(node.op_type, node.opset, node.domain, inputs, len(node.outputs))
    if operator is None or not any(operator.dtypes):
        return dtypes
    stated = [rule(site) if callable(rule) else rule for rule in operator.dtypes]
    stated += [None] * len(dtypes)
    return tuple(a if b is None else b for a, b in zip(dtypes, stated, strict=False))


def run_kernel(site: Site) -> list[Array] | None:
    """The outputs of a node with constant inputs, of any size. `site.results` must be set."""
    operator = operator_of(site.node)
    if operator is None or operator.kernel is None or operator.effect is not Effect.PURE:
        return None
    if not _suits_numpy(site) or (not site.node.domain and schema_of(site.node) is None):
        return None  # Without a schema, nothing has checked the types.
    arguments = operator.kernel.arguments(site)
    if arguments is None:
        return None
    with np.errstate(all="ignore"):
        found = operator.kernel.function(*arguments)
        if found is None:
            return None
        arrays = found if isinstance(found, list) else [found]
        pairs = zip(arrays, site.results, strict=False)
        results = [
            (np.asarray(a), np.asarray(a).astype(f.dtype.numpy, copy=False)) for a, f in pairs
        ]
        if any(_leaves_range(wide, result) for wide, result in results):
            return None
        is_close = Trait.APPROXIMATE in operator.traits
        site.is_approximate = any(_may_differ(*pair, is_close) for pair in results)
    return [result for _, result in results]


def _leaves_range(wide: Array, result: Array) -> bool:
    """ONNX Runtime keeps float32 between float16 nodes, where nothing overflows or vanishes."""
    if result.dtype != np.float16 or wide.dtype == np.float16 or wide.dtype.kind not in "fiu":
        return False
    sizes = np.abs(wide[np.isfinite(wide) & (wide != result)])
    if not sizes.size:
        return False
    limits = np.finfo(np.float16)
    # A matrix is a weight, in which a few may vanish. A vector may be a divisor.
    vanishes = wide.squeeze().ndim < 2 and ((result == 0) & (wide != 0)).any()
    return bool(vanishes or sizes.max() > limits.max or np.abs(wide).max() < limits.tiny)


def _may_differ(wide: Array, result: Array, is_close: bool) -> bool:
    """Whether a runtime may have another last bit. None does where nothing had to be rounded."""
    if result.dtype.kind != "f" or not (is_close or result.dtype == np.float16):
        return False
    if wide.dtype != result.dtype:
        return not np.array_equal(wide, result, equal_nan=True)
    return is_close and not (result == np.trunc(result.clip(-(2**11), 2**11))).all()


def _suits_numpy(site: Site) -> bool:
    """NumPy limits the rank, and the dims even of an array without elements."""
    for fact in site.results:
        shape = fact.shape or ()
        if len(shape) > _MAX_RANK:
            return False
        if 0 in shape and math.prod(d for d in shape if type(d) is int and d) > _MAX_EMPTY_SPAN:
            return False
    return True


def _without_rule(site: Site) -> list[Fact]:
    node = site.node
    schema = schema_of(node)
    if schema is None:
        unknown = TensorType(DType.UNDEFINED, None)
        return [Fact(unknown, causes=frozenset([Need(v, "shape")])) for v in node.outputs]
    dtypes = dtypes_of(site, None)
    types = fallback.infer_with_onnx(site, schema)
    return [
        _fact_of(
            site, index, type_ if type_ != (DType.UNDEFINED, None) else TensorType(dtype, None)
        )
        for index, (type_, dtype) in enumerate(zip(types, dtypes, strict=True))
    ]


def _fact_of(site: Site, index: int, type_: Type, operator: Operator | None = None) -> Fact:
    """A fact that says why, if a rank in it is unknown."""
    value = site.node.outputs[index]
    if value is ABSENT or all(tensor.shape is not None for tensor in tensors_in(type_)):
        return Fact(type_)
    rule = operator.shape_rule if operator else None
    causes: frozenset[Cause] = rule.causes(site) if rule else fallback.unknowns(site)
    if len(causes) > MAX_CAUSES or not causes:
        causes = frozenset([Need(value, "shape")])
    # One set serves a whole run of blocked variables.
    return Fact(type_, causes=next((f.causes for f in site.facts if f.causes == causes), causes))


def _within_limits(site: Site, output: int, shape: Shape) -> Shape:
    for dim in shape:
        if type(dim) is int:
            if dim > INT64_MAX:
                raise ContradictionError(Code.SHAPE_MISMATCH, f"a dim of {dim} is past any size")
        elif too_large(dim):
            break
    else:
        return shape
    reason = "has an expression too large to keep"
    return tuple(
        site.unknown(axis, () if dim.opaque else [dim], output=output, reason=reason)
        if isinstance(dim, Expr) and too_large(dim)
        else dim
        for axis, dim in enumerate(shape)
    )


def _with_values(site: Site, operator: Operator) -> list[Fact] | None:
    """The results again, with their values, where those are small and can be known."""
    if operator.kernel is None and operator.symbolic_kernel is None:
        return None
    largest = 0
    for fact in site.results:
        size = fact.size
        if size is None and not site.depends_on_data:
            return None
        if fact.constant is not None or fact.symbolic is not None or not fact.dtype:
            return None
        largest = max(largest, size or 0)
    if largest > MAX_TRACKED_ELEMENTS:
        return None
    if operator.kernel is not None and _reads_small_constants(site, operator):
        arrays = run_kernel(site)
        if arrays is not None and len(arrays) == len(site.results):
            return [Fact.of(ArrayTensor(array)) for array in arrays]
        return None
    rule = operator.symbolic_kernel
    if rule is None or largest > MAX_SYMBOLIC_ELEMENTS or site.depends_on_data:
        return None
    if not _reads_small_inputs(site, rule.dependencies(len(site.facts))) or not _suits_numpy(site):
        return None
    arguments = rule.arguments(site)
    found = None if arguments is None else rule.function(*arguments)
    if found is None:
        return None
    arrays = found if isinstance(found, list) else [found]
    return [_symbolic_fact(site, index, arrays[index]) for index in range(len(site.results))]


def _reads_small_constants(site: Site, operator: Operator) -> bool:
    assert operator.kernel is not None
    for index, by_value in operator.kernel.dependencies(len(site.facts)):
        if by_value and site.fact(index) is not None:
            constant = site.facts[index].constant
            if constant is None or constant.size > MAX_TRACKED_ELEMENTS:
                return False
    return True


def _reads_small_inputs(site: Site, dependencies: list[tuple[int, bool]]) -> bool:
    constants = (site.facts[index].constant for index, by_value in dependencies if by_value)
    return all(c is None or c.size <= MAX_TRACKED_ELEMENTS for c in constants)


def _symbolic_fact(site: Site, index: int, result: object) -> Fact:
    fact = site.results[index]
    array = np.asarray(result, dtype=object)
    elements = list(array.flat)
    if all(isinstance(element, int | float | str) for element in elements):
        return Fact(fact.type, ArrayTensor(array.astype(fact.dtype.numpy)))
    lost = [e is None or (isinstance(e, Expr) and too_large(e)) for e in elements]
    if not any(lost):
        return Fact(fact.type, symbolic=array)
    if all(lost) or not fact.takes_placeholders:
        return fact
    placeholders = site.symbols.elements(site.node.outputs[index], fact)
    return Fact(fact.type, symbolic=np.where(np.reshape(lost, array.shape), placeholders, array))
