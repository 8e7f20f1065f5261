"""Where it matters whether a zero is 0.0 or -0.0."""

from __future__ import annotations

from graphopt.ir import ABSENT, DType, Graph, Node, Value
from graphopt.pipeline import Rewriter, Unit, analysis

_LOOK_AHEAD = 32  # Nearly always enough, and far cheaper than a sweep over the whole graph.

# Their result is the same for either zero, or is a sum whose order no specification fixes.
_BLIND_TO_ZERO_SIGN = frozenset(
    {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf", "Shape", "Size"}
    | {"Abs", "Exp", "Log", "Cos", "Sigmoid", "HardSigmoid", "Softplus", "Softmax", "LogSoftmax"}
    | {"ArgMax", "ArgMin", "NonZero", "QuantizeLinear", "DynamicQuantizeLinear"}
    | {"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "Attention", "LSTM", "GRU", "RNN"}
    | {"LayerNormalization", "InstanceNormalization", "BatchNormalization"}
)
_SHOWS_ZERO_SIGN = frozenset({"Reciprocal", "BitCast", "CastLike"})


def zero_sign_matters(edit: Rewriter, value: Value) -> bool:
    """Whether -0.0 for 0.0 in this value could change more than the sign of an output's zero.

    It could where it reaches a divisor.
    """
    if not edit.dtype(value).is_float:
        return False
    seen, stack, budget = {value}, [value], _LOOK_AHEAD
    while stack:
        if (budget := budget - len(stack[-1].uses)) < 0:
            return not edit.unit.analysis(Signless).issuperset(stack)
        for user, index in stack.pop().uses:
            if _shows_sign(edit, user, index):
                return True
            if not _hides_sign(edit, user, index):
                fresh = [output for output in user.outputs if output.uses and output not in seen]
                seen.update(fresh)
                stack += fresh
    return False


class Signless(set[Value]):
    """The results whose zeros may have either sign. Those that are newer wait for a later round."""


@analysis(Signless, "zero-signs")
def _signless(unit: Unit, graph: Graph) -> Signless:
    edit, found = unit.edit, Signless()

    def is_blind(user: Node, index: int) -> bool:
        if _shows_sign(edit, user, index):
            return False
        outputs = (output for output in user.outputs if output is not ABSENT)
        return _hides_sign(edit, user, index) or found.issuperset(outputs)

    for node in reversed(list(graph.walk())):
        found.update([v for v in node.outputs if all(is_blind(*use) for use in v.uses)])
    return found


def _shows_sign(edit: Rewriter, user: Node, index: int) -> bool:
    if user.is_sink:
        return user.graph.owner is not None
    if user.key == "Pow" and index == 0:
        return not (edit.scalar(user.inputs[1]) or 0) > 0
    if user.key == "Cast":
        return user.attributes.get("to") == DType.STRING
    opaque = "::" in user.key or bool(user.subgraphs) or user.pinned
    return opaque or user.key in _SHOWS_ZERO_SIGN or (user.key, index) == ("Div", 1)


def _hides_sign(edit: Rewriter, user: Node, index: int) -> bool:
    if user.key == "Add":
        other = edit.fact(user.inputs[1 - index]).constant
        return other is not None and other.size == 1 and str(other.numpy().item()) != "-0.0"
    if user.key == "Cast":
        return not edit.dtype(user.output).is_float
    return user.key in _BLIND_TO_ZERO_SIGN
