"""The runtimes that a model can be written for."""

from graphopt.runtimes.target import Target

__all__ = ["Target"]
