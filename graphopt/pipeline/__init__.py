"""The machinery that registers, schedules and runs passes. The passes are in `passes`."""

from graphopt.pipeline.driver import editable_graphs
from graphopt.pipeline.instruments import CheckEach, Instrument, PrintAfter, Timer
from graphopt.pipeline.journal import Change, Journal
from graphopt.pipeline.manager import run_pipeline
from graphopt.pipeline.queries import same_dims
from graphopt.pipeline.registry import (
    ANALYSES,
    PASSES,
    Pass,
    Replacement,
    RulePass,
    Stage,
    analysis,
    graph_pass,
    provider_of,
    rewrite,
)
from graphopt.pipeline.rewriter import Rewriter
from graphopt.pipeline.scheduling import Step, schedule
from graphopt.pipeline.unit import Unit

__all__ = [
    "ANALYSES",
    "PASSES",
    "Change",
    "CheckEach",
    "Instrument",
    "Journal",
    "Pass",
    "PrintAfter",
    "Replacement",
    "Rewriter",
    "RulePass",
    "Stage",
    "Step",
    "Timer",
    "Unit",
    "analysis",
    "editable_graphs",
    "graph_pass",
    "provider_of",
    "rewrite",
    "run_pipeline",
    "same_dims",
    "schedule",
]
