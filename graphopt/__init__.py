"""A graph optimizer for ONNX models.

The names here and in `graphopt.plugin` are the public interface. Each is imported on first use,
so that the command line starts without onnx and numpy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphopt.version import __version__ as __version__

if TYPE_CHECKING:
    from graphopt.api.functions import infer, optimize, what_if
    from graphopt.api.result import Result
    from graphopt.findings import Finding, GraphoptError
    from graphopt.gates import Gates
    from graphopt.replica import ReplicaOptions
    from graphopt.report.formats import render
    from graphopt.report.model import Report
    from graphopt.verify import VerifyOptions

__all__ = [
    "Finding",
    "Gates",
    "GraphoptError",
    "ReplicaOptions",
    "Report",
    "Result",
    "VerifyOptions",
    "infer",
    "optimize",
    "render",
    "what_if",
]

_HOMES = {
    "Finding": "findings",
    "Gates": "gates",
    "GraphoptError": "findings",
    "ReplicaOptions": "replica",
    "Report": "report.model",
    "Result": "api.result",
    "VerifyOptions": "verify",
    "infer": "api.functions",
    "optimize": "api.functions",
    "render": "report.formats",
    "what_if": "api.functions",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphopt' has no attribute '{name}'")
    return getattr(import_module(f"graphopt.{_HOMES[name]}"), name)
