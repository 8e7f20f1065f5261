"""Sequences and optionals."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphopt.findings import Code
from graphopt.ir import (
    UNKNOWN_TYPE,
    ArrayTensor,
    DType,
    OptionalType,
    SequenceType,
    Shape,
    TensorType,
    Type,
    type_from_proto,
)
from graphopt.ops.core.fact import Cause, Fact
from graphopt.ops.core.operands import invalid, named_dtype, scalar
from graphopt.ops.core.site import ContradictionError, Site
from graphopt.ops.core.table import Result, declare, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.layout import concat
from graphopt.symbolic import Dim, Expr, at_most, divisible, minimum

MAX_ITEMS = 256
"""The items of a longer sequence aren't told apart."""


@shape_rule("SequenceEmpty")
def sequence_empty(op: Site) -> Type:
    return SequenceType(TensorType(named_dtype("dtype", DType.FLOAT)(op), None), ())


@shape_rule("SequenceConstruct")
def sequence_construct(op: Site, *items: Fact) -> Type:
    return _sequence_of(op, [item_type(item) for item in items])


@shape_rule("SequenceInsert")
def sequence_insert(op: Site, sequence: Fact, item: Fact) -> Type:
    element, items, length = _sequence(sequence)
    added = item_type(item)
    if items is None:
        longer = None if length is None else length + 1
        return SequenceType(_covering(op, [element, added]), None, longer)
    _common_dtype([element, added])
    at = _position(op, 2, len(items), last=len(items))
    if at is None:
        # Any place may hold any item, but their number is known.
        element = _covering(op, [*items, added])
        return SequenceType(element, _alike(element, len(items) + 1))
    return _sequence_of(op, [*items[:at], added, *items[at:]])


@shape_rule("SequenceErase")
def sequence_erase(op: Site, sequence: Fact) -> Type:
    element, items, _ = _sequence(sequence)
    if items is None:
        return SequenceType(element)
    at = _position(op, 1, len(items), last=len(items) - 1)
    if at is None:
        return SequenceType(element, _alike(element, len(items) - 1))
    rest = items[:at] + items[at + 1 :]
    return _sequence_of(op, rest) if rest else SequenceType(element, ())


@shape_rule("SequenceAt")
def sequence_at(op: Site, sequence: Fact, position: Fact) -> Result:
    element, items, _ = _sequence(sequence)
    if items is not None:
        at = _position(op, 1, len(items), last=len(items) - 1)
        if at is not None or len(set(items)) == 1:
            return items[at or 0]
    if not isinstance(element, TensorType) or element.shape is None:
        return element
    causes = op.value_causes(1) if items else ()
    shape = [_own_dim(op, axis, dim, *causes) for axis, dim in enumerate(element.shape)]
    return TensorType(element.dtype, tuple(shape))


@shape_rule("SequenceLength")
def sequence_length(op: Site, sequence: Fact) -> Result:
    length = length_of(_sequence(sequence))
    if isinstance(length, Expr):
        return Fact(TensorType(DType.INT64, ()), symbolic=np.array(length, object))
    return () if length is None else Fact.of(ArrayTensor(np.array(length, np.int64)))


def item_type(item: Fact) -> TensorType:
    """The type of what is to go into a sequence."""
    if not isinstance(item.type, TensorType):
        raise ContradictionError(Code.TYPE_MISMATCH, f"a sequence can't hold {item.type}")
    return item.type


def length_of(sequence: SequenceType) -> Dim | None:
    return sequence.length if sequence.items is None else len(sequence.items)


@shape_rule("SplitToSequence")
def split_to_sequence(op: Site, x: Fact) -> Type:
    split = op.fact(1)
    if x.shape is None:
        return SequenceType(x.type)
    shape, axis = x.shape, op.axis(op.attr("axis", 0), len(x.shape))

    def part(*size: Dim) -> Type:
        return TensorType(x.dtype, (*shape[:axis], *size, *shape[axis + 1 :]))

    def repeated(item: Type, count: Dim) -> Type:
        if isinstance(count, int) and count <= MAX_ITEMS:
            return SequenceType(item, (item,) * count)
        return SequenceType(item, None, count)

    total = shape[axis]
    if split is None:
        return repeated(part(1) if op.attr("keepdims", 1) else part(), total)
    sizes = op.elements(1)
    if split.shape is not None and sizes is not None and len(split.shape) == 1 and sizes.size:
        for size in sizes:
            op.require(at_most(0, size), "a part's size is {}, but can't be negative", size)
        op.same(sum(sizes), total, "the sum of the parts and the dim to split")
        return _sequence_of(op, [part(op.size(size)) for size in sizes])
    if split.shape in (None, ()) and not op.attr("keepdims", 1):
        # The spec ignores keepdims here, and ONNX Runtime doesn't.
        return SequenceType(TensorType(x.dtype, None))
    if split.shape == () and sizes is not None:
        step = sizes.item()
        op.require(at_most(1, step), "the parts' size is {}, but must be positive", step)
        if isinstance(step, int) and divisible(total, step) is True:
            return repeated(part(step), total // step)
        if isinstance(step, int) and isinstance(total, int) and total <= step * MAX_ITEMS:
            starts = range(0, total, step)
            return _sequence_of(op, [part(minimum(step, total - start)) for start in starts])
    reason = "differs from part to part"
    return SequenceType(part(op.unknown(axis, op.value_causes(1), hi=total, reason=reason)))


@shape_rule("ConcatFromSequence")
def concat_from_sequence(op: Site, sequence: Fact) -> Type:
    element, items, length = _sequence(sequence)
    if items == ():
        raise ContradictionError(Code.SHAPE_MISMATCH, "the sequence is empty")
    dtype, shapes = _common_dtype([element]), _shapes(items or [element])
    if shapes is None:
        return TensorType(dtype, None)
    stacks = bool(op.attr("new_axis"))
    axis = op.axis(op.required("axis"), len(shapes[0]) + stacks)
    if stacks:
        shapes = [(*shape[:axis], 1, *shape[axis:]) for shape in shapes]
    if items is None:
        y = [_own_dim(op, index, dim) for index, dim in enumerate(shapes[0])]
        if length is None or _may_differ(shapes[0][axis]):
            y[axis] = op.unknown(axis, (), reason="depends on the length of a sequence")
        else:
            y[axis] *= length
        return TensorType(dtype, tuple(y))
    return TensorType(dtype, concat(op, *[Fact(TensorType(dtype, shape)) for shape in shapes]))


@shape_rule("Optional")
def optional(op: Site, x: Fact | None) -> Result:
    if x is not None:
        if isinstance(x.type, OptionalType):
            raise ContradictionError(Code.TYPE_MISMATCH, f"an optional can't hold {x.type}")
        return OptionalType(x.type, True)
    if not hasattr(declared := op.attr("type"), "tensor_type"):
        raise invalid("needs an input or a type")
    return OptionalType(type_from_proto(declared, lambda _, axis: op.unknown(axis, ())), False)


@shape_rule("OptionalHasElement")
def optional_has_element(op: Site, x: Fact | None) -> Result:
    if x is None:
        present: bool | None = False
    elif isinstance(x.type, OptionalType):
        present = x.type.present
    else:
        present = None if x.type == UNKNOWN_TYPE else True
    return () if present is None else Fact.of(ArrayTensor(np.array(present)))


@shape_rule("OptionalGetElement")
def optional_get_element(op: Site, x: Fact) -> Result:
    if not isinstance(x.type, OptionalType):
        return x
    if x.type.present is False:
        raise invalid("the optional is empty")
    return x.type.element


def _sequence(fact: Fact) -> SequenceType:
    # A loop may declare its sequence as optional.
    type_ = fact.type.element if isinstance(fact.type, OptionalType) else fact.type
    if isinstance(type_, SequenceType):
        return type_
    if type_ != UNKNOWN_TYPE:
        raise ContradictionError(Code.TYPE_MISMATCH, f"input 0 is {type_}, not a sequence")
    return SequenceType(UNKNOWN_TYPE)


def _position(op: Site, index: int, count: int, last: int) -> int | None:
    """A place in a sequence of `count` items, by default the last; None if it isn't known."""
    if last < 0:
        raise ContradictionError(Code.INDEX_OUT_OF_RANGE, "the sequence is empty")
    if op.fact(index) is None:
        return last
    position = scalar(op, index, "the position") if op.facts[index].size == 1 else None
    if not isinstance(position, int):
        return None
    if not -count <= position <= last:
        message = f"position {position} is out of range for {count} items"
        raise ContradictionError(Code.INDEX_OUT_OF_RANGE, message)
    return position + count if position < 0 else position


def _sequence_of(op: Site, items: Sequence[Type]) -> SequenceType:
    return SequenceType(_covering(op, items), tuple(items) if len(items) <= MAX_ITEMS else None)


def _alike(element: Type, count: int) -> tuple[Type, ...] | None:
    """The items of a sequence, where `element` is as exact for each as for all."""
    shapes = _shapes([element])
    exact = shapes is not None and not any(map(_may_differ, shapes[0]))
    return (element,) * count if exact and count <= MAX_ITEMS else None


def _covering(op: Site, types: Sequence[Type]) -> Type:
    """The type that holds for each of these tensors."""
    dtype, shapes = _common_dtype(types), _shapes(types)
    if shapes is None or len({len(shape) for shape in shapes}) > 1:
        return TensorType(dtype, None)
    shape = (
        dims[0] if len(set(dims)) == 1 else op.unknown(axis, (), reason="differs between the items")
        for axis, dims in enumerate(zip(*shapes, strict=True))
    )
    return TensorType(dtype, tuple(shape))


def _common_dtype(types: Sequence[Type]) -> DType:
    dtypes = list(dict.fromkeys(t.dtype for t in types if isinstance(t, TensorType) and t.dtype))
    if len(dtypes) > 1:
        message = f"the items' types differ, {dtypes[0]} and {dtypes[1]}"
        raise ContradictionError(Code.TYPE_MISMATCH, message)
    return dtypes[0] if dtypes else DType.UNDEFINED


def _shapes(types: Sequence[Type]) -> list[Shape] | None:
    shapes = [t.shape for t in types if isinstance(t, TensorType) and t.shape is not None]
    return shapes if len(shapes) == len(types) else None


def _may_differ(dim: Dim) -> bool:
    return isinstance(dim, Expr) and dim.opaque


def _own_dim(op: Site, axis: int, dim: Dim, *causes: Cause) -> Dim:
    """One item's size, given the dim that stands for that of all."""
    if not _may_differ(dim):
        return dim
    return op.unknown(axis, causes or [dim], reason="is that of one item of a sequence")


declare(Trait.TYPE_BOUND, "ConcatFromSequence", "Optional", "OptionalGetElement")
declare(Trait.TYPE_BOUND, "OptionalHasElement", "SequenceAt", "SequenceConstruct", "SequenceErase")
declare(Trait.TYPE_BOUND, "SequenceInsert", "SequenceLength", "SplitToSequence")
