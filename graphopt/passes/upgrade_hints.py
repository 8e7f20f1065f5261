"""Telling the user which fusions a higher opset would allow."""

from __future__ import annotations

from collections import Counter

from graphopt.findings import Code, Finding
from graphopt.ir import DType, Graph, Node, is_attached
from graphopt.passes.runtime_kernels import has_kernel, newest_opset_for
from graphopt.pipeline import Rewriter, Unit, analysis

_INTRODUCED = {
    "HardSwish": 14,
    "LayerNormalization": 17,
    "Mish": 18,
    "Gelu": 20,
    "Attention": 23,
    "RMSNormalization": 23,
    "RotaryEmbedding": 23,
    "Swish": 24,
}


class MissedFusions(dict[Node, str]):
    """For a node of each pattern that only the opset kept from fusing, the operator it lacks."""


@analysis(MissedFusions, "missed-fusions", still_holds=lambda missed: True)
def _missed_fusions(unit: Unit, graph: Graph) -> MissedFusions:
    return MissedFusions()


def can_fuse(edit: Rewriter, op_type: str, dtype: DType) -> bool:
    """Whether a pattern that has matched may become this operator. Ask it last."""
    if not has_kernel(op_type, dtype, edit.opset):
        return False
    if edit.opset < _INTRODUCED.get(op_type, 0):
        edit.unit.analysis(MissedFusions)[edit.root] = op_type
        return False
    return edit.has_operator(op_type, dtype)


def is_known_to_miss(edit: Rewriter) -> bool:
    """Whether the root has matched before, in vain, so that matching again would be wasted."""
    return edit.root in edit.unit.analysis(MissedFusions)


def suggest_upgrade(unit: Unit) -> Finding | None:
    """After the passes: a note on the fusions that `--opset` would allow, if there are any."""
    missed = [op for node, op in unit.analysis(MissedFusions).items() if is_attached(node)]
    newest = newest_opset_for(unit.model) if missed else 0
    counts = Counter(op for op in missed if _INTRODUCED[op] <= newest)
    if not counts:
        return None
    ordered = sorted(counts, key=lambda op: (_INTRODUCED[op], op))
    version, total = _INTRODUCED[ordered[-1]], counts.total()
    return Finding(
        Code.UPGRADE_WOULD_FUSE,
        "note",
        f"opset {version} would allow {total} more fusion{'s' * (total > 1)}",
        details=tuple(f"{counts[op]} {op}, from opset {_INTRODUCED[op]}" for op in ordered),
        hint=f"pass --opset {version}, if your runtime supports it",
    )
