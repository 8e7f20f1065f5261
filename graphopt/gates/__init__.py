"""Deciding from a report whether a CI job should fail."""

from graphopt.gates.checks import FailOn, Gates

__all__ = ["FailOn", "Gates"]
