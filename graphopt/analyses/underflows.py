"""Where it matters whether a tiny number becomes 0: its logarithm or reciprocal is infinite."""

from __future__ import annotations

from graphopt.analyses.cache import AnalysisCache, analysis
from graphopt.analyses.queries import Queries
from graphopt.analyses.sensitivity import Sensitivity
from graphopt.ir import Graph, Node
from graphopt.ops import Trait, has_trait


class Underflows(Sensitivity):
    """The floats that may reach a Log or a divisor while they are still tiny."""

    def notices(self, node: Node, index: int) -> bool:
        if (node.key, index) == ("Pow", 0):
            return not (self.ask.scalar(node.inputs[1]) or 0) > 0
        return (node.key, index) in (("Log", 0), ("Reciprocal", 0), ("Div", 1))

    def hides(self, node: Node, index: int) -> bool:
        if node.key in ("Add", "Sub"):
            return bool(self.ask.scalar(node.inputs[1 - index]))
        return node.key != "Abs" and has_trait(node, Trait.HIDES_ZERO_SIGN)


@analysis(Underflows, "underflows")
def _underflows(unit: AnalysisCache, graph: Graph) -> Underflows:
    return Underflows(Queries(unit))
