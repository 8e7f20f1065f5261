"""The machinery that registers, schedules and runs passes. The passes are in `passes`."""

from graphopt.pipeline.instruments import CheckEach, Instrument, PrintAfter, Timer
from graphopt.pipeline.manager import run_pipeline
from graphopt.pipeline.order import Stage
from graphopt.pipeline.registry import PASSES, Pass, RulePass, graph_pass, provider_of, rewrite
from graphopt.pipeline.scheduling import Step, in_order, schedule
from graphopt.pipeline.unit import SOURCE_NAMES, Unit

__all__ = [
    "PASSES",
    "SOURCE_NAMES",
    "CheckEach",
    "Instrument",
    "Pass",
    "PrintAfter",
    "RulePass",
    "Stage",
    "Step",
    "Timer",
    "Unit",
    "graph_pass",
    "in_order",
    "provider_of",
    "rewrite",
    "run_pipeline",
    "schedule",
]
