"""What rules are written with: matching, the rewriter and its safety checks, and the driver."""

from graphopt.analyses import same_dims
from graphopt.options.assumptions import Assumption
from graphopt.rewrite.driver import Driver, RewriteRule, Root, editable_graphs
from graphopt.rewrite.journal import Change, Journal
from graphopt.rewrite.matching.trees import Match, Pattern, Scalar, Var, op
from graphopt.rewrite.rewriter import Replacement, Rewriter, RuleFunction
from graphopt.rewrite.safety import Inexact, Refusal

__all__ = [
    "Assumption",
    "Change",
    "Driver",
    "Inexact",
    "Journal",
    "Match",
    "Pattern",
    "Refusal",
    "Replacement",
    "RewriteRule",
    "Rewriter",
    "Root",
    "RuleFunction",
    "Scalar",
    "Var",
    "editable_graphs",
    "op",
    "same_dims",
]
