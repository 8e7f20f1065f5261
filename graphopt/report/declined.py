"""What the passes left, why, and which option would let them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from graphopt.findings import Code, Finding
from graphopt.options.assumptions import Assumption
from graphopt.phrases import counted, listed
from graphopt.report.model import Declined

if TYPE_CHECKING:
    from graphopt.ir import Node
    from graphopt.rewrite import Journal, Refusal


def declined_of(journal: Journal) -> list[Declined]:
    """Like refusals together, the most frequent first."""
    groups: defaultdict[tuple[str, str, str, str | None], list[str]] = defaultdict(list)
    for rule, node, why in journal.standing_refusals():
        groups[rule, node.key, why.reason, _cure([why])].append(node.label)
    found = [Declined(*key, nodes) for key, nodes in groups.items()]
    return sorted(found, key=lambda group: -len(group.nodes))


def findings_of(journal: Journal, newest_opset: float) -> Iterator[Finding]:
    """A warning for each faulty rule, and a note for each option that would allow more."""
    refused = list(journal.standing_refusals())
    for rule, (node, why) in {r: (n, why) for r, n, why in refused[::-1] if why.is_fault}.items():
        message = f"rule '{rule}' proposed a wrong rewrite, which wasn't made: {why.reason}"
        yield Finding(Code.FAULTY_RULE, "warning", message, node.label, operator=node.key)
    if newer := [why for _, _, why in refused if why.opset and why.opset <= newest_opset]:
        yield _upgrade_note(newer)
    assuming: defaultdict[str, list[tuple[str, Node, Refusal]]] = defaultdict(list)
    for rule, node, why in refused:
        if why.assume and not why.opset:
            assuming[why.assume.label].append((rule, node, why))
    yield from map(_assumption_note, assuming.values())
    if large := [(node, why) for _, node, why in refused if why.growth]:
        yield Finding(
            Code.CONSTANTS_KEPT,
            "note",
            f"{counted(len(large), 'constant')} still computed at run time, to keep the file small",
            details=(f"at {listed([node.title for node, _ in large], 4)}",),
            hint=f"to fold all, pass {_cure([why for _, why in large])}",
        )


def names_notes(kept: Sequence[Node]) -> Iterator[Finding]:
    """For the nodes that are there only because dims of one name may differ."""
    if kept:
        option, operators = Assumption.DIM_NAMES, Counter(node.op_type for node in kept)
        yield Finding(
            Code.NEEDS_ASSUMPTION,
            "note",
            f"--assume {option.label} would save about {counted(len(kept), 'more node')}",
            details=(listed([f"{count} {op}" for op, count in operators.most_common()], 4),),
            hint=f"pass --assume {option.label} if {option.meaning}",
        )


def _upgrade_note(refusals: Sequence[Refusal]) -> Finding:
    counts = Counter((why.opset, why.wanted) for why in refusals)
    opset = max(why.opset or 0 for why in refusals)
    return Finding(
        Code.UPGRADE_WOULD_FUSE,
        "note",
        f"opset {opset} would allow {counted(len(refusals), 'more fusion')}",
        details=tuple(f"{n} {op}, from opset {since}" for (since, op), n in sorted(counts.items())),
        hint=f"pass {_cure(refusals)}, if your runtime and your inputs allow it",
    )


def _assumption_note(refused: Sequence[tuple[str, Node, Refusal]]) -> Finding:
    counts = Counter((node.op_type, rule, why.reason) for rule, node, why in refused)
    operators = Counter(node.op_type for _, node, _ in refused)
    what = listed([f"{count} {op}" for op, count in operators.most_common()], 3)
    verb = "fused" if all(rule.startswith("fuse-") for rule, _, _ in refused) else "rewritten"
    assumption = refused[0][2].assume
    return Finding(
        Code.NEEDS_ASSUMPTION,
        "note",
        f"{what} not {verb}: needs --assume {assumption.label}",
        details=tuple(f"{n} by {rule}: {why}" for (_, rule, why), n in counts.most_common(3)),
        hint=f"pass --assume {assumption.label} if {assumption.meaning}",
    )


def _cure(refusals: Sequence[Refusal]) -> str | None:
    """The options that lift all of these."""
    assume = refusals[0].assume
    for why in refusals:
        assume |= why.assume
    opset = max(why.opset or 0 for why in refusals)
    growth = max(why.growth or 0 for why in refusals)
    options = [
        opset and f"--opset {opset}",
        assume and f"--assume {assume.label}",
        growth and f"--max-growth {-(-growth // 1000)}kB",
    ]
    return " ".join(option for option in options if option) or None
