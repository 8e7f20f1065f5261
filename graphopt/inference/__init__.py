"""Static inference of shapes and values, and what follows from it.

What only some commands need is imported from its module: `trees`, `costing`, `what_if`.
"""

from graphopt.inference.annotation import annotate
from graphopt.inference.constraints.demands import Constraint, constraints
from graphopt.inference.constraints.indices import index_limits
from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.kinds import Kind, classify
from graphopt.inference.engine.solver import Inference
from graphopt.inference.explain.blocking import Blocked, blocked_groups
from graphopt.inference.explain.diagnosis import diagnose
from graphopt.inference.pins.applying import Pins, apply_pins, find_variable
from graphopt.inference.pins.declared_types import trust_declared
from graphopt.inference.pins.starting import infer_model

__all__ = [
    "Blocked",
    "Constraint",
    "Inference",
    "Kind",
    "Pins",
    "Reach",
    "annotate",
    "apply_pins",
    "blocked_groups",
    "classify",
    "constraints",
    "diagnose",
    "find_variable",
    "index_limits",
    "infer_model",
    "trust_declared",
]
