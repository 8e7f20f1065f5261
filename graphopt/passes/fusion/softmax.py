"""Softmax that an exporter spelled out."""

from __future__ import annotations

from graphopt.analyses import SENSITIVITIES
from graphopt.analyses.axes import axes_of
from graphopt.ir import DType, Node
from graphopt.pipeline import RulePass
from graphopt.rewrite import Assumption, Inexact, Match, Rewriter, Var, op
from graphopt.rewrite.rewriter import Parts

rewrite = RulePass("fuse-softmax", "Fuse Softmax and LogSoftmax.", preserves=SENSITIVITIES)

_ONE_AXIS_OPSET = 13  # Before it, Softmax covers all axes from its own onward.

x, shifted, exponentials = Var(), Var(), Var()
_PEAK = op.ReduceMax(x, keepdims=1)
_TOTAL = op.ReduceSum(exponentials, keepdims=1)
_SHIFTED = op.Sub(x, _PEAK)
_SOFTMAX = op.Div(exponentials, _TOTAL)
_LOG_SOFTMAX = op.Sub(shifted, op.Log(_TOTAL))


@rewrite("Exp", changes=Inexact.ROUNDING | Inexact.UNDERFLOW)
def fuse_spelled_softmax(node: Node, edit: Rewriter) -> None:
    """Exp(d) / ReduceSum(Exp(d)) -> Softmax(x), where d is x - ReduceMax(x)"""
    total = next((user for user in node.output.users if user.key == "ReduceSum"), None)
    if total is not None and len(node.output.uses) == 2:
        found = edit.match_after(_SOFTMAX, total.output, {exponentials: node.output})
        _fuse("Softmax", node, found, edit)


@rewrite("Exp", changes=Inexact.ROUNDING)
def fuse_spelled_log_softmax(node: Node, edit: Rewriter) -> None:
    """d - Log(ReduceSum(Exp(d))) -> LogSoftmax(x), where d is x - ReduceMax(x)"""
    if node.output.sole_user is not None and len(node.inputs[0].uses) > 1:
        given: Parts = {exponentials: node.output, shifted: node.inputs[0]}
        _fuse("LogSoftmax", node, edit.match_after(_LOG_SOFTMAX, node.output, given), edit)


def _fuse(op_type: str, exp: Node, found: Match | None, edit: Rewriter) -> None:
    source = exp.inputs[0]
    rank = edit.rank(source)
    axes = axes_of(found.node(_TOTAL), rank, edit) if found else None
    if found is None or rank is None or axes is None or len(axes) != 1:
        return
    if axes != [rank - 1] and edit.opset < _ONE_AXIS_OPSET:
        return
    if op_type == "LogSoftmax" and edit.dtype(source) is DType.DOUBLE:
        edit.assumes(Assumption.FINITE)  # ONNX Runtime's gives numbers for a row with a NaN.
    stable = edit.match(_SHIFTED, source)
    if stable and axes_of(stable.node(_PEAK), rank, edit) == axes:
        source = stable[x]
    else:
        edit.assumes(Assumption.FINITE)  # The Exp may overflow, which Softmax avoids.
    edit.replace(found.result, edit.add(op_type, source, axis=axes[0]))
