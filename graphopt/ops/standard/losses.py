"""Loss functions."""

from __future__ import annotations

from graphopt.ops.core.fact import Fact
from graphopt.ops.core.operands import choice, expect
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import Result, shape_rule


@shape_rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def classification_loss(op: Site, scores: Fact, labels: Fact) -> list[Result]:
    if scores.shape is not None:
        op.rank(scores.shape, "the scores", 2)
        # ONNX Runtime gathers by the labels, so it takes fewer of them than there are scores.
        expect(op, 1, "the labels", *[None] * (len(scores.shape) - 1))
    reduced = choice(op, "reduction", "mean", "sum", "none") != "none"
    return [() if reduced else labels.shape, scores.shape]
