"""The runtimes that a model can be written for: their limits as data, and how to run on each."""

from graphopt.runtimes.files import load_target
from graphopt.runtimes.target import Target

__all__ = ["Target", "load_target"]
