"""Running two models on ONNX Runtime, and comparing their results.

Only the options are imported here, since every `run-passes` makes them. The work is in `verdict`.
"""

from graphopt.verify.options import VerifyOptions

__all__ = ["VerifyOptions"]
