"""Rewriting a layer to int8 or int4."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from graphopt.analyses.fragility import HUGE, Need, need_of_constant
from graphopt.ir import ArrayTensor, DType, Node, Tensor, Value, is_visible
from graphopt.precision.int4 import BLOCK, Int4, in_columns, in_rows
from graphopt.precision.int8 import LEAST_SCALE, Int8, Matrix
from graphopt.precision.layers import RULE, Layer, Use, refusal_at
from graphopt.precision.levels import Level
from graphopt.precision.streams import halved, transposed
from graphopt.rewrite import Rewriter

_INT8_ACCUMULATION = 4  # MatMulNBits may round its input to int8, a block at a time.


class Quantizer:
    """Builds the patterns that runtimes turn into one integer kernel."""

    def __init__(self, edit: Rewriter) -> None:
        self.edit = edit
        self._int8: dict[tuple[Matrix, bool], Int8] = {}
        self._constants: dict[Hashable, Value] = {}
        self._quantized_inputs: dict[tuple[Value, Level], tuple[list[Value], Value | None]] = {}

    def lower(self, layer: Layer, lowest: Level) -> tuple[Level, str | None]:
        """The level that the layer gets, and if that is not `lowest`, why."""
        if not layer.uses:
            done = self.edit.attempt(RULE, layer.nodes[0], self._scores)
            return (lowest, None) if done else (Level.FLOAT, refusal_at(layer.nodes[0], self.edit))
        levels, reason = list(layer.levels[layer.levels.index(lowest) :]), None
        standing = {node: node for node in layer.nodes}  # A node may have several weights.
        for use in layer.uses:
            while (level := levels[0]) is not Level.FLOAT:
                node = standing[use.node]
                if not self._is_in_range(use.matrix, level):
                    reason = reason or f"its weight is out of range for {level}"
                elif successor := self._attempt(use._replace(node=node), level):
                    standing[use.node] = successor
                    break
                reason = reason or refusal_at(node, self.edit)
                del levels[0]
        return levels[0], reason

    def _is_in_range(self, matrix: Matrix, level: Level) -> bool:
        """A mask, an infinity or NaN would leave no digits for the weights beside it."""
        if level is Level.FLOAT16_WEIGHTS:
            return need_of_constant(matrix.tensor) is Need.NOTHING
        if level is Level.INT4:
            return need_of_constant(matrix.tensor) is not Need.RANGE
        return float(self._rounded(matrix, level).scales.max()) * 127 < HUGE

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
        edit, node = self.edit, use.node
        if node.key == "Gather":
            return [self._cast(self._rows(use, level), edit.dtype(node.output))]
        if use.multiplies:
            return [self._as_gemm(node, partial(self._product, use, level))]
        inputs = list(node.inputs)
        inputs[use.slot] = self._restored(use, level, 1)
        return edit.copy(node, inputs).outputs

    def _product(self, use: Use, level: Level, x: Value) -> Value:
        match level:
            case Level.INT4:
                return self._int4_product(use, x)
            case Level.INT8 | Level.INT8_ROWS:
                return self._integer_product(use, level, x)
        return self.edit.add("MatMul", x, self._restored(use, level, 0))

    def _rows(self, use: Use, level: Level) -> Value:
        if level is Level.INT4:
            return self._int4_rows(use)
        axis = use.node.attributes.get("axis", 0) % 2
        edit, indices = self.edit, use.node.inputs[1]
        data, *scales = self._stored(use, level, 1 - axis)
        rows = edit.add("Gather", data, indices, axis=axis)
        return self._widened([rows, *(edit.add("Gather", each, indices) for each in scales)])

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

    def _integer_product(self, use: Use, level: Level, x: Value) -> Value:
        return self._multiplied(x, level, *self._stored(use, level, 0))

    def _scores(self, node: Node, edit: Rewriter) -> Value:
        """The keys take the place of a weight. In 7 bits, no pair of them saturates."""
        queries, keys = node.inputs
        scales = edit.add("Div", self._largest(keys, -2), np.array(64, np.float32))
        one, zero = np.array(1, np.float32), np.array(0, np.int8)
        codes = edit.add("QuantizeLinear", edit.add("Div", keys, scales), one, zero)
        return self._multiplied(queries, Level.INT8, codes, scales)

    def _multiplied(self, x: Value, level: Level, weight: Value, weight_scales: Value) -> Value:
        edit = self.edit
        (codes, scale, zero), row_scales = self._quantized(x, level)
        sums = edit.add("Cast", edit.add("MatMulInteger", codes, weight, zero), to=DType.FLOAT)
        y = edit.add("Mul", sums, edit.add("Mul", scale, self._cast(weight_scales, DType.FLOAT)))
        return y if row_scales is None else edit.add("Mul", y, row_scales)

    def _quantized(self, x: Value, level: Level) -> tuple[list[Value], Value | None]:
        """Once for all products of this input."""
        edit, known = self.edit, self._quantized_inputs.get((x, level))
        if known is not None and is_visible(known[0][0], edit.root):
            return known
        data, row_scales = self._cast(x, DType.FLOAT), None
        if level is Level.INT8_ROWS:
            row_scales = self._largest(data, -1)
            data = edit.add("Div", data, row_scales)
        known = edit.add_node("DynamicQuantizeLinear", [data], 3).outputs, row_scales
        self._quantized_inputs[x, level] = known
        return known

    def _largest(self, x: Value, axis: int) -> Value:
        """The largest magnitude along an axis, and never 0."""
        largest = self.edit.add("ReduceMax", self.edit.add("Abs", x), axes=[axis])
        return self.edit.add("Max", largest, np.array(LEAST_SCALE))

    def _restored(self, use: Use, level: Level, axis: int) -> Value:
        """The weight as a float again."""
        dtype = self.edit.dtype(use.node.inputs[use.slot])
        return self._cast(self._widened(self._stored(use, level, axis)), dtype)

    def _widened(self, parts: Sequence[Value]) -> Value:
        """Runtimes fold a Cast and a Mul as they load. A DequantizeLinear they run each time."""
        data, *scales = (self._cast(part, DType.FLOAT) for part in parts)
        return self.edit.add("Mul", data, *scales) if scales else data

    def _stored(self, use: Use, level: Level, axis: int) -> list[Value]:
        """The data with its channels along `axis`, and for int8 the scales that go with it."""
        matrix = use.matrix
        if level is Level.FLOAT16_WEIGHTS:
            return [self._oriented(use, level, halved(matrix.tensor), axis)]
        rounded = self._rounded(matrix, level)
        scales = rounded.scales.reshape(matrix.by_channel) if axis else rounded.scales
        return [
            self._oriented(use, level, rounded.codes, axis),
            self._constant((matrix, level, scales.shape), use, "scale", ArrayTensor(scales)),
        ]

    def _oriented(self, use: Use, level: Level, data: Tensor, axis: int) -> Value:
        """A weight that is read both ways is stored once. Runtimes transpose it as they load."""
        key, suffix = (use.matrix, level), str(data.dtype)
        if axis == use.matrix.axis:
            return self._constant(key, use, suffix, data)
        if len(use.weight.uses) == 1 and self._find(key) is None:
            return self._constant((key, axis), use, suffix, transposed(data))
        return self.edit.add("Transpose", self._constant(key, use, suffix, data), perm=(1, 0))

    def _rounded(self, matrix: Matrix, level: Level) -> Int8:
        paired = level is not Level.INT8_WEIGHTS
        return self._int8.setdefault((matrix, paired), Int8(matrix, paired=paired))

    # int4

    def _int4_product(self, use: Use, x: Value) -> Value:
        """In float32. ONNX Runtime would cast float16 scales, and then give zeros."""
        edit, matrix, x = self.edit, use.matrix, self._cast(x, DType.FLOAT)
        if "com.microsoft" not in edit.target.domains:
            parts = self._int4(use, in_columns(matrix))
            restored = edit.add("DequantizeLinear", *parts, axis=0, block_size=BLOCK)
            return edit.add("MatMul", x, restored)
        return edit.add(
            "com.microsoft::MatMulNBits",
            x,
            *self._int4(use, in_rows(matrix, by_block=True)),
            K=matrix.depth,
            N=matrix.channels,
            bits=4,
            block_size=BLOCK,
            accuracy_level=_INT8_ACCUMULATION,
        )

    def _int4_rows(self, use: Use) -> Value:
        codes, *rest = self._int4(use, in_rows(use.matrix, by_block=False))
        inputs = codes, use.node.inputs[1], *rest
        settings = {"gather_axis": 0, "quantize_axis": 1, "block_size": BLOCK}
        return self.edit.add("com.microsoft::GatherBlockQuantized", *inputs, **settings)

    def _int4(self, use: Use, parts: Int4) -> list[Value]:
        return [
            self._constant((use.matrix, name, part.shape), use, name, part)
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
