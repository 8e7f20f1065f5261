"""Computing a node's outputs from constant inputs of any size, within bounds on memory and time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphopt.ir import Array, ArrayTensor, DType, Node, RecipeTensor, Tensor
from graphopt.ir.views import (
    MappedTensor,
    ReshapedTensor,
    TransposedTensor,
    View,
    has_plain_layout,
    rows_of,
)
from graphopt.ops import (
    ContradictionError,
    Fact,
    Reshaping,
    Site,
    Trait,
    has_trait,
    is_a,
    operator_of,
    run_kernel,
)
from graphopt.ops.core.fact import NO_INPUT

NODE_BYTES = 64  # About what a node takes in a file, so a result this small is always folded.
SMALL_ELEMENTS = 16  # A constant of this many may be copied freely.
MAX_ELEMENTS = 1 << 23  # In the inputs and outputs of one kernel, which holds them all at once.
MAX_PRODUCTS = 1 << 28
MAX_STEPS = 8  # Of computation between stored data and a tensor that holds none.
KEPT_BYTES = 1 << 14  # Up to this size, holding a result costs less than computing it again.

_PLAIN_FLOATS = (DType.FLOAT16, DType.FLOAT, DType.DOUBLE)


class ComputedTensor(RecipeTensor):
    """A kernel's result, which was seen once and is computed again when it is written."""

    __slots__ = ("steps",)

    def __init__(self, site: Site, index: int, seen: Tensor, steps: int) -> None:
        super().__init__(seen.dtype, seen.shape, partial(_run_again, site, index))
        self._fingerprint = seen.fingerprint()
        self.steps = steps


def steps_to(tensor: Tensor) -> int:
    """How many computations each read of the tensor takes."""
    if isinstance(tensor, View):
        return 1 + steps_to(tensor.source)
    return tensor.steps if isinstance(tensor, ComputedTensor) else 0


def is_computable(site: Site) -> bool:
    """Whether `compute` would try, going by the types and shapes alone."""
    node = site.node
    if any(f.size is None or f.dtype in (DType.UNDEFINED, DType.STRING) for f in site.results):
        return False
    if is_a(node, Reshaping) or _is_streamed(site):
        return True
    operator = operator_of(node)
    return operator is not None and operator.kernel is not None and _is_affordable(site)


def compute(site: Site, inputs: Sequence[Tensor | None]) -> list[Tensor] | None:
    """The outputs for these inputs, or None if the kernel declines or the node would fail."""
    if inputs and inputs[0] is not None and (view := _view(site, inputs[0])) is not None:
        return [view]
    if not _is_affordable(site):
        return None
    filled = Site(site.node, [NO_INPUT if t is None else Fact.of(t) for t in inputs], site.symbols)
    filled.results = site.results
    try:
        arrays = run_kernel(filled)
    except (ContradictionError, IndexError, ValueError, ArithmeticError):
        return None  # Shape rules don't read large inputs, so a bad index shows only here.
    if arrays is None or [a.shape for a in arrays] != [fact.shape for fact in site.results]:
        return None
    site.is_approximate = filled.is_approximate
    steps = 1 + sum(steps_to(tensor) for tensor in inputs if tensor is not None)
    return [
        # A copy, since a slice would keep all of the array that it was cut from.
        ArrayTensor(array.copy())
        if array.nbytes <= KEPT_BYTES or steps > MAX_STEPS
        else ComputedTensor(filled, index, ArrayTensor(array), steps)
        for index, array in enumerate(arrays)
    ]


def work_of(site: Site) -> int:
    """The number of elements that the node's kernel reads and writes."""
    return sum(fact.size or 0 for fact in (*site.facts, *site.results))


def _is_affordable(site: Site) -> bool:
    if has_trait(site.node, Trait.CONTRACTS):
        sizes = [fact.size or 1 for fact in (*site.facts[:2], *site.results)]
        # For matrices, this is the square of the number of multiplications.
        if sizes[0] * sizes[1] * sizes[-1] > MAX_PRODUCTS**2:
            return False
    return work_of(site) <= MAX_ELEMENTS


def _is_streamed(site: Site) -> bool:
    if site.node.key == "Cast":
        # From float64 to float16, NumPy rounds once and ONNX Runtime twice.
        types = {site.facts[0].dtype, site.results[0].dtype}
        return DType.FLOAT in types and types.issubset(_PLAIN_FLOATS)
    return site.node.key == "Transpose"


def _view(site: Site, data: Tensor) -> Tensor | None:
    node: Node = site.node
    if data.nbytes <= KEPT_BYTES or not has_plain_layout(data):
        return None
    result = site.results[0]
    if is_a(node, Reshaping):
        assert result.shape is not None
        return ReshapedTensor(data, tuple(d for d in result.shape if isinstance(d, int)))
    if not _is_streamed(site) or steps_to(data) >= MAX_STEPS:
        return None
    if node.key == "Cast":
        if result.dtype is DType.FLOAT16:
            site.is_approximate = True
            if any(_overflows_half(rows) for _, rows in rows_of(data, 1)):
                return None
        return MappedTensor(data, result.dtype, 1, lambda rows, first: rows)
    perm = node.attributes.get("perm") or reversed(range(len(data.shape)))
    transposed = TransposedTensor(data, tuple(perm))
    return transposed if transposed.fits else None


def _overflows_half(data: Array) -> bool:
    return bool((np.isfinite(data) & (np.abs(data) > np.finfo(np.float16).max)).any())


def _run_again(site: Site, index: int) -> Array:
    arrays = run_kernel(site)
    assert arrays is not None
    return arrays[index]
