"""What a report says of a lower precision."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

from graphopt.findings import Code, Finding
from graphopt.precision.layers import Layer
from graphopt.precision.levels import Level
from graphopt.precision.plans import Outcome
from graphopt.report.model import KeptLayer, Precision

_SHOWN_REASONS = 5


def summary_of(
    asked: Level,
    layers: Mapping[str, Layer],
    outcomes: Mapping[str, Outcome],
    harms: Mapping[tuple[str, Level], float],
) -> Precision:
    """`harms` has the error of single layers, if a search measured them."""
    kept = []
    for name, (level, refusal) in outcomes.items():
        layer = layers[name]
        lowest, operator = layer.levels[0], layer.nodes[0].op_type
        raised_by = "--max-error" if harms else "another rank can't have a lower one"
        if reason := refusal or (layer.reason if level is lowest else raised_by):
            kept.append(KeptLayer(name, operator, level.value, reason, harms.get((name, lowest))))
    kept.sort(key=lambda layer: -(layer.error or 0))
    counts = Counter(outcome.level for outcome in outcomes.values())
    return Precision(
        asked.value,
        {level.value: counts[level] for level in Level if counts[level]},
        tuple(k._replace(error=None) if k.error == math.inf else k for k in kept),
    )


def nothing_lowered(summary: Precision) -> Finding:
    reasons = tuple(dict.fromkeys(layer.reason for layer in summary.kept))
    cause = "every layer is kept as it was" if reasons else "no layer would gain from it"
    message = f"--precision {summary.asked} changed nothing: {cause}"
    return Finding(Code.PRECISION_UNCHANGED, "warning", message, details=reasons[:_SHOWN_REASONS])


def out_of_reach(asked: Level, max_error: float, *, is_exhausted: bool) -> Finding:
    cause = (
        "every layer would have to stay as it is" if is_exhausted else "raising layers didn't help"
    )
    other = "" if asked is Level.FLOAT16 else ", or try --precision float16"
    return Finding(
        Code.ERROR_BUDGET_MISSED,
        "error",
        f"--precision {asked} can't keep the outputs within {max_error:g}: {cause}",
        hint=f"allow a larger --max-error{other}",
    )
