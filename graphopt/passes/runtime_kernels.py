"""The element types for which ONNX Runtime's CPU provider runs the operators that rules add.

The specification allows many more, and a model that uses one of those doesn't load.
"""

from __future__ import annotations

from graphopt.ir import DType
from graphopt.pipeline import Rewriter

_SINGLE = {DType.FLOAT: 0, DType.FLOAT16: 0}  # The runtime computes float16 as float32.
_FLOATS = {**_SINGLE, DType.DOUBLE: 0}
_INDICES = {DType.INT32: 0, DType.INT64: 0}

# For each type, the first opset in which it runs.
_KERNELS: dict[str, dict[DType, int]] = {
    "Attention": _SINGLE,
    "Clip": _SINGLE
    | dict.fromkeys([DType.DOUBLE, DType.INT8, DType.UINT8, DType.UINT64, *_INDICES], 12),
    "Gelu": _SINGLE,
    "Greater": _INDICES,
    "GreaterOrEqual": _INDICES,
    "HardSigmoid": _SINGLE,
    "HardSwish": _SINGLE,
    "InstanceNormalization": _SINGLE,
    "LayerNormalization": _FLOATS,
    "Less": _INDICES,
    "LessOrEqual": _INDICES,
    "RMSNormalization": _FLOATS,
    "Relu": _FLOATS,
    "RotaryEmbedding": _SINGLE,
    "Swish": _SINGLE,
}


def has_kernel(op_type: str, dtype: DType, opset: int) -> bool:
    return _KERNELS[op_type].get(dtype, opset + 1) <= opset


def can_add(edit: Rewriter, op_type: str, dtype: DType) -> bool:
    """Whether both the model's opset and the runtime have the operator for this type."""
    return has_kernel(op_type, dtype, edit.opset) and edit.has_operator(op_type, dtype)
