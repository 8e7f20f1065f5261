"""Running two models on ONNX Runtime, and comparing their results."""

from graphopt.verify.options import VerifyOptions

__all__ = ["VerifyOptions"]
