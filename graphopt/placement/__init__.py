"""Placements: how each tensor of a model's ranks relates to the unsharded original's."""

from graphopt.placement.interface import Interface, InterfaceError
from graphopt.placement.proof import Proof

__all__ = ["Interface", "InterfaceError", "Proof"]
