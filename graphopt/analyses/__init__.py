"""Facts that rewrites ask for. Each is built on request, and cached until an edit outdates it."""

from graphopt.analyses.cache import ANALYSES, AnalysisCache, analysis
from graphopt.analyses.queries import Queries, same_dims

SENSITIVITIES = ("steps", "zero-signs", "underflows", "origins")
"""A pass preserves these if it leaves each step and divisor where it was."""

__all__ = ["ANALYSES", "SENSITIVITIES", "AnalysisCache", "Queries", "analysis", "same_dims"]
