"""Activations and transcendental functions, which agree with a runtime only up to rounding."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphopt.ir import Array, Shape
from graphopt.ops.core.families import Unary
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import declare, kernel, shape_rule
from graphopt.ops.core.traits import Trait
from graphopt.ops.standard.elementwise import has_nan, is_integer


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _gelu(x: Array, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def _selu(x: Array, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Any:
    return gamma * np.where(x > 0, x, alpha * np.expm1(x))


def _shrink(x: Array, lambd: float = 0.5, bias: float = 0.0) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


_FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Erf": _erf,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Tan": np.tan,
    "Tanh": np.tanh,
}

# Parameters are named after the attributes, and have their defaults.
_ACTIVATIONS: dict[str, Any] = {
    "Celu": lambda x, alpha=1.0: np.maximum(x, 0) + np.minimum(0, alpha * np.expm1(x / alpha)),
    "Elu": lambda x, alpha=1.0: np.where(x >= 0, x, alpha * np.expm1(x)),
    "Gelu": _gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x >= 0, x, alpha * x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "Selu": _selu,
    "Shrink": _shrink,
    "Sigmoid": _sigmoid,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Swish": lambda x, alpha=1.0: x * _sigmoid(alpha * x),
    "ThresholdedRelu": lambda x, alpha=1.0: np.where(x > alpha, x, 0),
}


@shape_rule(*_FUNCTIONS, *_ACTIVATIONS, "Relu", "Sign", family=Unary)
def activation(op: Site, x: Shape) -> Shape:
    return x


@kernel(*_FUNCTIONS)
def function_value(op: Site, x: Array) -> Array | None:
    # Rounding from float64 gives the same bits on every machine, which NumPy's float32 doesn't.
    return None if is_integer(x) else _FUNCTIONS[op.node.op_type](x.astype(np.float64))


@kernel(*_ACTIVATIONS)
def activation_value(op: Site, x: Array) -> Array | None:
    if is_integer(x) or not np.isfinite(x).all():  # Runtimes differ on infinities and NaN.
        return None
    formula, attributes = _ACTIVATIONS[op.node.op_type], op.node.attributes
    if not set(attributes) <= set(formula.__code__.co_varnames[1:]):
        return None
    return np.asarray(formula(x.astype(np.float64), **attributes))


@kernel("Relu", "Sign")
def piecewise_value(op: Site, x: Array) -> Array | None:
    if has_nan(x):
        return None
    return np.where(x < 0, x.dtype.type(0), x) if op.node.op_type == "Relu" else np.sign(x)


declare(Trait.APPROXIMATE, *_FUNCTIONS, *_ACTIVATIONS)
declare(Trait.STEPS, "Shrink", "Sign", "ThresholdedRelu")
declare(Trait.STEPS, "Acos", "Acosh", "Asin", "Atanh")  # One bit past 1 gives NaN.
declare(Trait.HIDES_ZERO_SIGN, "Cos", "Exp", "HardSigmoid", "Log", "Sigmoid", "Softplus")
declare(Trait.ANY_WIDTH, "Relu", "Sign")
declare(Trait.BOUNDED | Trait.TOLERANT, "Cos", "Erf", "HardSigmoid", "Sigmoid", "Sin", "Softsign")
declare(Trait.BOUNDED | Trait.TOLERANT, "Tanh")
declare(Trait.TOLERANT, "Elu", "Gelu", "HardSwish", "LeakyRelu", "Relu", "Selu", "Swish")
declare(Trait.NONNEGATIVE, "Cosh", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softplus", "Sqrt")
declare(Trait.KEEPS_SIGN, "Erf", "Tanh")
