"""Finding numbers that an exporter computed from the old sizes, as in `sum / (h * w)`.

Nothing marks them, so a number counts as one where it is a usual function of a size nearby, and of
no size that stays. The sizes near a tensor are those on its way from the last layer with weights.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from graphopt.ir import DType, Node, Value
from graphopt.ops import Trait, has_trait
from graphopt.ops.core.symbolic_values import holds_placeholder
from graphopt.prepare.lengths.changes import Lengths
from graphopt.prepare.rows.layers import RECURRENT
from graphopt.symbolic import exact_div, product

_ARITHMETIC = ("Mul", "Div", "Mod", "Clip", "Min", "Max")
_COUNT_INPUTS = {"TopK": 1, "DFT": 1, "ReverseSequence": 1, **dict.fromkeys(RECURRENT, 4)}
_MOST_ELEMENTS = 8  # As in [w, h, w, h]. A longer constant is a weight.
_MOST_IN_FORMULAS = 6  # Activations are full of numbers up to this.
_PIXEL_RANGES = (127.5, 128, 255, 256)


class _Nearby(NamedTuple):
    changed: frozenset[int] = frozenset()  # Dims, and products of neighbouring ones.
    kept: frozenset[int] = frozenset()
    summed: frozenset[int] = frozenset()  # Changed numbers of terms, which nothing else explains.


class Numbers:
    def __init__(self, lengths: Lengths) -> None:
        self.lengths = lengths
        graph = lengths.edit.model.graph
        self.nearby: defaultdict[Value, _Nearby] = defaultdict(_Nearby)
        self.nearby |= {value: self._own(value) for value in graph.inputs}
        sizes = (change.old for x in graph.inputs for change in lengths.changes(x).values())
        self.input_sizes = {size for size in sizes if isinstance(size, int)}
        self.has_grids = any(node.op_type == "GridSample" for node in graph.walk())

    def note(self, node: Node) -> None:
        weights = node.inputs[:2] if has_trait(node, Trait.CONTRACTS) else ()
        is_layer = any(map(self.lengths.is_fixed, weights))
        earlier = [self.nearby[value] for value in (() if is_layer else node.inputs)]
        for value in node.outputs:
            self.nearby[value] = _joined([*earlier, self._own(value), self._terms(node)])

    def check(self, node: Node) -> None:
        """Raises StuckError if the node reads such a number."""
        lengths, is_count = self.lengths, node.key in _COUNT_INPUTS
        if node.key not in _ARITHMETIC and not is_count:
            return
        result = node.outputs[0]
        sizes = lengths.before.dims(result) or ()
        is_size = sizes and not any(map(holds_placeholder, sizes))
        if is_size or lengths.before.fact(result).constant is not None:
            return  # The model computes it from the sizes itself.
        near = _joined(self.nearby[value] for value in node.inputs)
        for value in node.inputs[_COUNT_INPUTS[node.key] :][:1] if is_count else node.inputs:
            array = lengths.before.array(value)
            if array is None or array.size > _MOST_ELEMENTS or not lengths.is_fixed(value):
                continue
            for number in array.ravel().tolist():
                if is_count:
                    size = number if number in near.changed - {1} else None
                else:
                    size = self._source(number, lengths.before.dtype(value), near, node)
                if size is not None:
                    raise lengths.edit.stuck(
                        f"reads {number:g} from '{value.name}', "
                        f"which may have been computed from the size {size}"
                    )

    def _source(self, number: float, dtype: DType, near: _Nearby, node: Node) -> int | None:
        def is_among(values: Iterable[float]) -> bool:
            tolerance = 1e-6 if dtype.bits > 16 else 1e-3
            forms = (form for value in values if value for form in (value, 1 / value))
            return number != 1 and any(math.isclose(number, f, rel_tol=tolerance) for f in forms)

        if (size := next((n for n in near.summed if is_among([n])), None)) is not None:
            return size
        if is_among(value for size in near.kept for value in (size, math.sqrt(size))):
            return None
        is_image = any(map(self.lengths.changes, node.inputs)) and not self.has_grids
        if is_image and is_among(_PIXEL_RANGES):
            return None
        sizes = sorted(near.changed | self.input_sizes)
        return next((n for n in sizes if is_among(_functions(n, self.has_grids))), None)

    def _own(self, value: Value) -> _Nearby:
        shape, axes = self.lengths.before.shape(value) or (), self.lengths.changes(value)
        runs = itertools.combinations(range(len(shape) + 1), 2)
        changed = (product(shape[a:b]) for a, b in runs if any(a <= axis < b for axis in axes))
        kept = (size for axis, size in enumerate(shape) if axis not in axes)
        return _Nearby(*(frozenset(n for n in s if isinstance(n, int)) for s in (changed, kept)))

    def _terms(self, node: Node) -> _Nearby:
        if node.key != "ReduceSum" or not self.lengths.changes(node.inputs[0]):
            return _Nearby()
        before, after = self.lengths.shapes(node.inputs[0]), self.lengths.shapes(node.output)
        old, new = (exact_div(product(x), product(y)) for x, y in zip(before, after, strict=True))
        return _Nearby(summed=frozenset([old] if isinstance(old, int) and old != new else []))


def _joined(parts: Iterable[_Nearby]) -> _Nearby:
    return _Nearby(*(frozenset().union(*sizes) for sizes in zip(*parts, strict=True)))


def _functions(n: int, with_halves: bool) -> list[float]:
    """Of a count, a last index, a norm, an unbiased variance, and a grid from -1 to 1."""
    values = [n, n - 1, math.sqrt(n), *((n / 2, (n - 1) / 2) if with_halves else ())]
    unbiased = [n / (n - 1)] if n > _MOST_IN_FORMULAS else []
    return [value for value in values if value > _MOST_IN_FORMULAS] + unbiased
