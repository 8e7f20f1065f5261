"""Rewriting a layer to int8 or int4."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from functools import partial

import numpy as np

from graphopt.ir import Array, ArrayTensor, DType, Node, Tensor, Value, is_visible
from graphopt.passes.precision.fragility import magnitude
from graphopt.passes.precision.layers import RULE, Layer, Use, refusal_at
from graphopt.passes.precision.levels import Level
from graphopt.passes.precision.rounding import BLOCK, Int4, Int8, Matrix
from graphopt.passes.precision.streams import StreamedTensor, packed, transposed
from graphopt.rewrite import Rewriter

_LARGEST = 1e30  # Beyond it a weight holds a mask, an infinity or NaN.
_INT8_ACCUMULATION = 4  # MatMulNBits may round its input to int8, a block at a time.


class Quantizer:
    """Builds the patterns that runtimes turn into one integer kernel."""

    def __init__(self, edit: Rewriter) -> None:
        self.edit = edit
        self._int8: dict[tuple[Matrix, bool], Int8] = {}
        self._constants: dict[Hashable, Value] = {}
        self._quantized_inputs: dict[Value, Node] = {}

    def lower(self, layer: Layer, lowest: Level) -> tuple[Level, str | None]:
        """The level that the layer gets, and if that is not `lowest`, why."""
        if not all(self._is_finite(use.matrix, lowest) for use in layer.uses):
            return Level.FLOAT, "its weight holds a mask, an infinity or NaN"
        levels, reason = list(layer.levels[layer.levels.index(lowest) :]), None
        standing = {node: node for node in layer.nodes}  # A node may have several weights.
        for use in layer.uses:
            while levels[0] is not Level.FLOAT:
                node = standing[use.node]
                if successor := self._attempt(use._replace(node=node), levels[0]):
                    standing[use.node] = successor
                    break
                reason = reason or refusal_at(node, self.edit)
                del levels[0]
        return levels[0], reason

    def _is_finite(self, matrix: Matrix, level: Level) -> bool:
        if level is Level.INT4:
            return magnitude(matrix.tensor) < _LARGEST
        return bool(self._rounded(matrix, level).scales.max() < _LARGEST)

    def _attempt(self, use: Use, level: Level) -> Node | None:
        """The node that then gives the results, or None if the rewriter refuses."""
        results: list[Value] = []

        def rule(node: Node, edit: Rewriter) -> list[Value]:
            results.extend(self._lowered(use, level))
            return results

        if not self.edit.attempt(RULE, use.node, rule):
            return None
        return next(value.producer for value in results if value.producer)

    def _lowered(self, use: Use, level: Level) -> list[Value]:
        if use.node.key == "Gather":
            rows = self._int4_rows(use) if level is Level.INT4 else self._int8_rows(use, level)
            return [self._cast(rows, self.edit.dtype(use.node.output))]
        if not use.multiplies:
            inputs = list(use.node.inputs)
            inputs[use.slot] = self._restored(use, level)
            return self.edit.copy(use.node, inputs).outputs
        if level is Level.INT4:
            is_fused = "com.microsoft" in self.edit.target.domains
            product = self._nbits_product if is_fused else self._dequantized_product
        else:
            product = self._integer_product if level is Level.INT8 else self._restored_product
        return [self._as_gemm(use.node, partial(product, use))]

    def _as_gemm(self, node: Node, product: Callable[[Value], Value]) -> Value:
        """The product, with what a Gemm does around it."""
        edit, x, dtype = self.edit, node.inputs[0], self.edit.dtype(node.output)
        y = product(edit.add("Transpose", x, perm=(1, 0)) if node.attributes.get("transA") else x)

        def times(value: Value, name: str) -> Value:
            factor = node.attributes.get(name, 1.0)
            return value if factor == 1 else edit.add("Mul", value, np.array(factor, dtype.numpy))

        y = times(self._cast(y, dtype), "alpha")
        bias = node.optional(2) if node.attributes.get("beta", 1.0) else None
        return y if bias is None else edit.add("Add", y, times(bias, "beta"))

    # int8

    def _integer_product(self, use: Use, x: Value) -> Value:
        edit = self.edit
        quantized = self._quantized_inputs.get(x)
        if quantized is None or not is_visible(quantized.output, use.node):
            source = [self._cast(x, DType.FLOAT)]
            quantized = edit.add_node("DynamicQuantizeLinear", source, 3)
            self._quantized_inputs[x] = quantized
        codes, scale, zero = quantized.outputs
        sums = edit.add("MatMulInteger", codes, self._int8_codes(use, Level.INT8, 0), zero)
        scales = edit.add("Mul", scale, self._int8_scales(use, Level.INT8, (-1,)))
        return edit.add("Mul", edit.add("Cast", sums, to=DType.FLOAT), scales)

    def _restored_product(self, use: Use, x: Value) -> Value:
        codes = self._int8_codes(use, Level.INT8_WEIGHTS, 0)
        weight = self._scaled(codes, self._int8_scales(use, Level.INT8_WEIGHTS, (-1,)))
        return self.edit.add("MatMul", x, self._cast(weight, self.edit.dtype(x)))

    def _restored(self, use: Use, level: Level) -> Value:
        """The weight as a float again."""
        shape, matrix = use.matrix.tensor.shape, use.matrix
        leading = next(n for n in range(len(shape), -1, -1) if math.prod(shape[n:]) == matrix.width)
        spread = (*shape[:leading], *[1] * (len(shape) - leading))
        weight = self._scaled(
            self._int8_codes(use, level, 1), self._int8_scales(use, level, spread)
        )
        return self._cast(weight, self.edit.dtype(use.node.inputs[use.slot]))

    def _int8_rows(self, use: Use, level: Level) -> Value:
        indices, axis = use.node.inputs[1], use.node.attributes.get("axis", 0) % 2
        codes = self._int8_codes(use, level, 1 - axis)
        scales = self._int8_scales(use, level, (1, -1) if axis else (-1, 1))
        return self._scaled(
            *(self.edit.add("Gather", v, indices, axis=axis) for v in (codes, scales))
        )

    def _scaled(self, codes: Value, scales: Value) -> Value:
        """Runtimes fold these two as they load. A DequantizeLinear they would run each time."""
        return self.edit.add("Mul", self.edit.add("Cast", codes, to=DType.FLOAT), scales)

    def _int8_codes(self, use: Use, level: Level, axis: int) -> Value:
        """With the channels along `axis`. A weight that is read both ways is stored once."""
        matrix, codes = use.matrix, self._rounded(use.matrix, level).codes
        key = matrix, level, "codes"
        if axis == matrix.axis:
            return self._constant(key, use, "int8", codes)
        if len(use.weight.uses) == 1 and self._find(key) is None:
            return self._constant((*key, "transposed"), use, "int8", transposed(codes))
        return self.edit.add("Transpose", self._constant(key, use, "int8", codes), perm=(1, 0))

    def _int8_scales(self, use: Use, level: Level, shape: tuple[int, ...]) -> Value:
        scales = ArrayTensor(self._rounded(use.matrix, level).scales.reshape(shape))
        return self._constant((use.matrix, level, shape), use, "scale", scales)

    def _rounded(self, matrix: Matrix, level: Level) -> Int8:
        paired = level is Level.INT8
        return self._int8.setdefault((matrix, paired), Int8(matrix, paired=paired))

    # int4

    def _nbits_product(self, use: Use, x: Value) -> Value:
        weight = Int4(use.matrix)
        shape = use.matrix.channels, weight.blocks, BLOCK // 2
        return self.edit.add(
            "com.microsoft::MatMulNBits",
            x,
            *self._int4_by_channel(use, shape, self.edit.dtype(x)),
            K=use.matrix.depth,
            N=use.matrix.channels,
            bits=4,
            block_size=BLOCK,
            accuracy_level=_INT8_ACCUMULATION,
        )

    def _int4_rows(self, use: Use) -> Value:
        shape = use.matrix.channels, use.matrix.depth // 2
        codes, *rest = self._int4_by_channel(use, shape, DType.FLOAT)
        return self.edit.add(
            "com.microsoft::GatherBlockQuantized",
            codes,
            use.node.inputs[1],
            *rest,
            gather_axis=0,
            quantize_axis=1,
            block_size=BLOCK,
        )

    def _int4_by_channel(self, use: Use, shape: tuple[int, ...], dtype: DType) -> list[Value]:
        """Codes, scales and zero points in ONNX Runtime's layout: a channel to a row of bytes."""
        weight, channels = Int4(use.matrix), use.matrix.channels
        codes, pairs = weight.codes(whole_blocks=True), -(-weight.blocks // 2)

        def zeros() -> Iterator[Array]:
            yield np.pad(weight.zeros.T, ((0, 0), (0, weight.blocks % 2)))

        return self._int4_parts(
            use,
            packed(codes if use.matrix.axis else transposed(codes), DType.UINT8, shape),
            StreamedTensor(
                dtype, (channels, weight.blocks), lambda: [weight.scales.T.astype(dtype.numpy)]
            ),
            packed(
                StreamedTensor(DType.UINT8, (channels, 2 * pairs), zeros),
                DType.UINT8,
                (channels, pairs),
            ),
        )

    def _dequantized_product(self, use: Use, x: Value) -> Value:
        weight, dtype, matrix = Int4(use.matrix), self.edit.dtype(x), use.matrix
        codes, blocks = weight.codes(whole_blocks=False), (weight.blocks, matrix.channels)
        codes = transposed(codes) if matrix.axis else codes
        parts = self._int4_parts(
            use,
            packed(codes, DType.UINT4, codes.shape),
            StreamedTensor(dtype, blocks, lambda: [weight.scales.astype(dtype.numpy)]),
            packed(
                StreamedTensor(DType.UINT8, blocks, lambda: [weight.zeros]), DType.UINT4, blocks
            ),
        )
        restored = self.edit.add("DequantizeLinear", *parts, axis=0, block_size=BLOCK)
        return self.edit.add("MatMul", x, restored)

    def _int4_parts(self, use: Use, *parts: Tensor) -> list[Value]:
        return [
            self._constant((use.matrix, name, part.dtype, part.shape), use, name, part)
            for name, part in zip(("int4", "scale", "zero"), parts, strict=True)
        ]

    # Shared

    def _constant(self, key: Hashable, use: Use, suffix: str, data: Tensor) -> Value:
        value = self._find(key) or self.edit.constant(data, f"{use.weight.name}.{suffix}")
        self._constants[key] = value
        return value

    def _find(self, key: Hashable) -> Value | None:
        value = self._constants.get(key)
        return value if value is not None and value.constant is not None else None

    def _cast(self, value: Value, dtype: DType) -> Value:
        return value if self.edit.dtype(value) is dtype else self.edit.add("Cast", value, to=dtype)
