"""The report: plain data, from which every format is rendered.

The JSON form has exactly these fields, and its schema is generated from them. Users store
reports and script against them, so fields are only ever added.
"""

from graphopt.report.model.comparison import Comparison, Difference, ErrorGrowth, Verification
from graphopt.report.model.costs import (
    Benchmark,
    Costs,
    HeldTensor,
    LayerCost,
    NodeTime,
    SweepRow,
    Timing,
)
from graphopt.report.model.optimization import (
    Declined,
    KeptLayer,
    Optimization,
    PassInfo,
    PassResult,
    Precision,
    Trade,
)
from graphopt.report.model.replicas import PlacedVariable, Placements, ReplicaSummary
from graphopt.report.model.report import SCHEMA_VERSION, Report
from graphopt.report.model.shapes import (
    Agreement,
    BlockedGroup,
    Constraint,
    Explanation,
    Kind,
    Missing,
    Size,
    Summary,
    Variable,
)

__all__ = [
    "SCHEMA_VERSION",
    "Agreement",
    "Benchmark",
    "BlockedGroup",
    "Comparison",
    "Constraint",
    "Costs",
    "Declined",
    "Difference",
    "ErrorGrowth",
    "Explanation",
    "HeldTensor",
    "KeptLayer",
    "Kind",
    "LayerCost",
    "Missing",
    "NodeTime",
    "Optimization",
    "PassInfo",
    "PassResult",
    "PlacedVariable",
    "Placements",
    "Precision",
    "ReplicaSummary",
    "Report",
    "Size",
    "Summary",
    "SweepRow",
    "Timing",
    "Trade",
    "Variable",
    "Verification",
]
