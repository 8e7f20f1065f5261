"""The roots that need no model to run: weights, sizes, and what is computed from weights alone."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeGuard, cast

import numpy as np

from graphopt.inference import Inference
from graphopt.ir import (
    Array,
    ArrayTensor,
    DType,
    Node,
    RecipeTensor,
    Shape,
    Tensor,
    TensorKey,
    TensorType,
)
from graphopt.ops import Fact, Site, run_kernel
from graphopt.ops.core.fact import NO_INPUT
from graphopt.placement.moves import plain_elements, plain_shape
from graphopt.placement.selections import Selection
from graphopt.placement.views import Root, View
from graphopt.placement.weights import UnknownDataError, read
from graphopt.symbolic import INT64_MAX, Dim


def is_static(shape: Shape | None) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and all(isinstance(size, int) for size in shape)


def is_data(view: View) -> bool:
    """Whether the view's elements can be read."""
    return view.root.tensor is not None and is_static(view.shape)


def scalar_of(view: View) -> float | None:
    """The number in a constant of one element."""
    single = is_data(view) and view.root.dtype.numpy.kind in "fiub" and set(view.shape) <= {1}
    return cast(float, read(view).item()) if single else None


class Constants:
    """One root for each content, shared by all files."""

    def __init__(self) -> None:
        self._views: dict[Hashable, View] = {}

    def of_tensor(self, tensor: Tensor, name: str) -> View:
        return self._interned(TensorKey(tensor), name, tensor.dtype, tensor.shape, tensor)

    def of_fact(self, fact: Fact, name: str) -> View | None:
        """The view of a value that inference knows."""
        if fact.constant is not None:
            return self.of_tensor(fact.constant, name)
        if fact.symbolic is None or (elements := plain_elements(fact)) is None:
            return None
        return self._interned((fact.type, *elements), name, fact.dtype, fact.shape, None)

    def generated(self, node: Node, inputs: Sequence[Fact], result: Fact) -> View | None:
        """A filled tensor or a range of any size, of which a rank may make just its part."""
        if (shape := plain_shape(result)) is None:
            return None
        if node.key == "ConstantOfShape":
            value = node.attributes.get("value") or ArrayTensor(np.zeros((), np.float32))
            element = self.of_tensor(ArrayTensor(value.numpy().reshape(())), node.label)
            return element.expanded(shape)
        if node.key == "Range" and result.dtype is DType.INT64:
            start, stride = plain_elements(inputs[0]), plain_elements(inputs[2])
            if start and stride == [1]:
                # The root is only a name for the integers, so no selection can leave it.
                numbers = self._interned("range", "a range", result.dtype, (INT64_MAX,), None)
                run = Selection.run(start[0], shape[0])
                return View(numbers.root, (run.start,), (run.steps,))
        return None

    def folded(
        self,
        key: Hashable,
        node: Node,
        operands: Sequence[View | None],
        results: Sequence[TensorType],
        inference: Inference,
    ) -> list[View]:
        """The results of a node on constants, computed only when their bytes are compared."""

        def compute(index: int) -> Array:
            facts = [NO_INPUT if v is None else Fact.of(ArrayTensor(read(v))) for v in operands]
            site = Site(node, facts, inference.symbols)
            site.results = [Fact(result) for result in results]
            if (arrays := run_kernel(site)) is None or index >= len(arrays):
                raise UnknownDataError
            return arrays[index]

        return [
            self.computed((key, *operands, index), node.label, result, lambda i=index: compute(i))
            for index, result in enumerate(results)
        ]

    def computed(
        self, key: Hashable, name: str, type_: TensorType, compute: Callable[..., Array]
    ) -> View:
        assert is_static(type_.shape)
        return self._interned(key, name, *type_, RecipeTensor(type_.dtype, type_.shape, compute))

    def _interned(
        self,
        key: Hashable,
        name: str,
        dtype: DType,
        shape: tuple[Dim, ...] | None,
        tensor: Tensor | None,
    ) -> View:
        # One look-up, since each compares the bytes.
        return self._views.setdefault(key, View.of(Root(name, dtype, shape, tensor)))
