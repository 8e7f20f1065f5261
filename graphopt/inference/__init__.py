"""Static inference of shapes and values."""

from graphopt.inference.control import Reach
from graphopt.inference.engine import Inference
from graphopt.inference.symbols import Origin

__all__ = ["Inference", "Origin", "Reach"]
