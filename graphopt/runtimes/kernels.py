"""The element types for which ONNX Runtime's CPU provider runs the operators that rules add.

The specification allows many more, and a model that uses one of those doesn't load.
"""

from __future__ import annotations

import math

from graphopt.ir import DType, Model

_SINGLE = {DType.FLOAT: 0, DType.FLOAT16: 0}  # The runtime computes float16 as float32.
_INDICES = {DType.INT32: 0, DType.INT64: 0}
_COMPARED = _INDICES | _SINGLE | {DType.DOUBLE: 0}

# For each type, the first opset in which it runs.
_KERNELS: dict[str, dict[DType, int]] = {
    "Attention": _SINGLE,
    "Clip": _SINGLE
    | dict.fromkeys([DType.DOUBLE, DType.INT8, DType.UINT8, DType.UINT64, *_INDICES], 12),
    "Gelu": _SINGLE,
    "Greater": _COMPARED,
    "GreaterOrEqual": _COMPARED,
    "HardSigmoid": _SINGLE,
    "HardSwish": _SINGLE,
    "InstanceNormalization": _SINGLE,
    "LayerNormalization": _SINGLE,  # By the specification it computes in float32 at most.
    "Less": _COMPARED,
    "LessOrEqual": _COMPARED,
    "Mish": _SINGLE,
    "RMSNormalization": _SINGLE,
    "RotaryEmbedding": _SINGLE,
    "Swish": _SINGLE,
}

# The opset from which ONNX Runtime (1.32) no longer loads an operator that it had.
NO_KERNEL_FROM = {
    **dict.fromkeys(["GlobalLpPool", "MaxRoiPool", "Multinomial", "RoiAlign", "Bernoulli"], 22),
    **dict.fromkeys(["RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"], 22),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], 28),
    **dict.fromkeys(["Optional", "OptionalGetElement", "OptionalHasElement"], 28),
}


def has_kernel(op_type: str, dtype: DType, opset: int) -> bool:
    return op_type not in _KERNELS or _KERNELS[op_type].get(dtype, opset + 1) <= opset


def newest_opset_for(model: Model) -> float:
    """The highest opset in which the runtime has all of the model's operators."""
    keys = {node.key for node in model.graph.walk()} & NO_KERNEL_FROM.keys()
    return min((NO_KERNEL_FROM[key] - 1 for key in keys), default=math.inf)
