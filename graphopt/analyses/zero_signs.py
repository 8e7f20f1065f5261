"""Where it matters whether a zero is 0.0 or -0.0."""

from __future__ import annotations

from graphopt.analyses.cache import AnalysisCache, analysis
from graphopt.analyses.queries import Queries
from graphopt.analyses.sensitivity import Sensitivity
from graphopt.ir import DType, Graph, Node
from graphopt.ops import Trait, has_trait


class ZeroSigns(Sensitivity):
    """The floats in which -0.0 for 0.0 could change more than the sign of an output's zero."""

    def notices(self, node: Node, index: int) -> bool:
        if node.key == "Pow" and index == 0:
            return not (self.ask.scalar(node.inputs[1]) or 0) > 0
        if node.key == "Cast":
            return node.attributes.get("to") == DType.STRING
        is_opaque = "::" in node.key or node.protected
        return (
            is_opaque or has_trait(node, Trait.SHOWS_ZERO_SIGN) or (node.key, index) == ("Div", 1)
        )

    def hides(self, node: Node, index: int) -> bool:
        if node.key == "Add":
            return repr(self.ask.scalar(node.inputs[1 - index])) not in ("None", "-0.0")
        return has_trait(node, Trait.HIDES_ZERO_SIGN)


@analysis(ZeroSigns, "zero-signs")
def _zero_signs(unit: AnalysisCache, graph: Graph) -> ZeroSigns:
    return ZeroSigns(Queries(unit))
