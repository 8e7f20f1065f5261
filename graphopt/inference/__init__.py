"""Static inference of shapes and values, and what follows from it.

What only some commands need is imported from its module: `explaining`, `costing`, `what_if`.
"""

from graphopt.inference.annotation import annotate
from graphopt.inference.baking import bake_pins
from graphopt.inference.blocking import Blocked, blocked_groups
from graphopt.inference.claims import trust_declared
from graphopt.inference.demands import Constraint, constraints
from graphopt.inference.diagnosis import diagnose
from graphopt.inference.engine import Inference
from graphopt.inference.indices import index_limits
from graphopt.inference.kinds import Kind, classify
from graphopt.inference.pins import Pins, apply_pins, find_variable
from graphopt.inference.starting import infer_model
from graphopt.inference.subgraphs import Reach

__all__ = [
    "Blocked",
    "Constraint",
    "Inference",
    "Kind",
    "Pins",
    "Reach",
    "annotate",
    "apply_pins",
    "bake_pins",
    "blocked_groups",
    "classify",
    "constraints",
    "diagnose",
    "find_variable",
    "index_limits",
    "infer_model",
    "trust_declared",
]
