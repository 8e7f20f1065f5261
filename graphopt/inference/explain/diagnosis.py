"""Findings for what inference met: contradictions, unknown operators and stale declarations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from graphopt.findings import Code, Finding, Severity
from graphopt.inference.constraints.demands import (
    Conflict,
    conflicts,
    constraints,
    only_when_empty,
    overruns,
    spans_of,
)
from graphopt.inference.control_flow.dispatch import has_rule
from graphopt.inference.control_flow.subgraphs import Reach
from graphopt.inference.engine.solver import Inference
from graphopt.inference.explain.blocking import how_to_declare
from graphopt.inference.explain.fixed_sizes import fixed_size_findings
from graphopt.inference.explain.provenance import Provenance, holds
from graphopt.inference.explain.roots import Roots
from graphopt.inference.explain.source_lines import source_of
from graphopt.inference.pins.declared_types import Stale, stale_declarations
from graphopt.ir import ABSENT, Node, TensorType, Value
from graphopt.ops import Fact, Need
from graphopt.ops.core.validity import form_faults
from graphopt.symbolic import Condition, Dim, Symbol, substitute

_LISTED_STALE = 3
_LISTED_RIVALS = 3
_LISTED_INPUTS = 8
_SHOWN_ELEMENTS = 8


def diagnose(inference: Inference) -> list[Finding]:
    """Errors first. What reading the model found is in `model.findings`, and isn't repeated."""
    inference.settle()
    doctor = _Diagnosis(inference)
    findings = [*doctor.contradictions(), *doctor.unknown_operators(), *_stale(inference)]
    findings += fixed_size_findings(inference)
    return sorted(findings, key=lambda finding: finding.severity != "error")


def failure_finding(inference: Inference, node: Node) -> Finding:
    """The finding for one node of `inference.failures`."""
    return _Diagnosis(inference).failure(node)


class _Diagnosis:
    def __init__(self, inference: Inference) -> None:
        self.inference = inference
        self.provenance = Provenance(inference)

    @cached_property
    def roots(self) -> Roots:
        return Roots(self.inference)

    def contradictions(self) -> Iterator[Finding]:
        inference = self.inference
        empty = only_when_empty(inference)
        beyond = {lookup.node: lookup for lookup in overruns(inference)}
        conflicting = conflicts(inference)
        malformed = dict(form_faults(inference.nodes()))
        suspects = {*malformed, *inference.failures, *beyond, *conflicting, *empty}
        told = set()
        for node in inference.nodes() if suspects else ():
            if node not in suspects:
                continue
            if node in malformed:  # Runtimes refuse the file, even if the node never runs.
                yield self._finding(node, Code.INVALID_NODE, "error", malformed[node], ())
                continue
            reach = inference.reach_of(node.graph)
            if reach is Reach.NEVER:
                continue
            if node in inference.failures:
                yield self.failure(node)
            elif node in conflicting:
                yield self._conflict(node, conflicting[node])
            elif node in beyond:
                _, needed, size, dims = beyond[node]
                certain = reach is Reach.ALWAYS and all(isinstance(dim, int) for dim in dims)
                message = f"the indices need a size of {needed}, but the axis has {size}"
                severity: Severity = "error" if certain else "warning"
                yield self._finding(node, Code.INDEX_OUT_OF_RANGE, severity, message, [size])
            # A branch may be there for the empty case, and later nodes repeat the condition.
            elif reach is Reach.ALWAYS and (condition := empty[node]).symbols not in told:
                told.add(condition.symbols)
                message = f"can run only on empty tensors: it needs {condition}"
                yield self._finding(node, Code.ONLY_EMPTY, "warning", message, condition.operands)

    def failure(self, node: Node) -> Finding:
        error = self.inference.failures[node]
        certain = self.inference.reach_of(node.graph) is Reach.ALWAYS
        severity: Severity = "error" if certain else "warning"
        blamed = error.dims
        if error.code is Code.IMPOSSIBLE_RESHAPE and len(node.inputs) == 2:
            data, target = map(self.inference.fact, node.inputs)
            blamed = tuple(d for d in (data.shape or ())[::-1] if not holds(target, d))[:1]
        finding = self._finding(node, error.code, severity, str(error), blamed)
        details = [*finding.details, *self._later([node])]
        if (around := self.inference.node_around(node.graph)) is not None:
            doubt = "" if certain else ", where it may never run"
            details.append(f"inside {around.title}{doubt}")
        return finding._replace(details=tuple(details))

    def unknown_operators(self) -> Iterator[Finding]:
        inference = self.inference
        known: set[tuple[str, int]] = set()
        unknown: dict[str, list[Node]] = {}
        for node in inference.nodes():
            if (node.key, node.opset) in known:
                continue
            if not has_rule(node):
                unknown.setdefault(node.key, []).append(node)
            elif node.function is None:
                known.add((node.key, node.opset))
        for key, nodes in unknown.items():
            first = nodes[0]
            outputs = [value for node in nodes for value in node.outputs if value is not ABSENT]
            blocking = any(inference.fact(value).shape is None for value in outputs)
            count = f", which {len(nodes):,} nodes use" if len(nodes) > 1 else ""
            yield Finding(
                Code.UNKNOWN_OPERATOR,
                "warning" if blocking or not outputs else "note",
                f"graphopt has no rule for {key}{count}",
                node=first.label,
                variable=outputs[0].name if outputs else None,
                operator=first.op_type,
                details=tuple(self._later(nodes)),
                hint=how_to_declare(first) if blocking else None,
            )

    def _conflict(self, node: Node, conflict: Conflict) -> Finding:
        def plain(condition: Condition) -> str:
            return " and ".join(map(str, condition.simplified()))

        rivals = list(conflict.earlier.items())[-_LISTED_RIVALS:]
        others = ", ".join(f"{by.title} needs {plain(c)}" for c, by in rivals)
        message = (
            f"no size of {conflict.size} fits: this needs {plain(conflict.condition)}, but {others}"
        )
        return self._finding(
            node, Code.SHAPE_MISMATCH, "error", message, conflict.condition.operands
        )

    def _later(self, nodes: Sequence[Node]) -> list[str]:
        outputs = {value for node in nodes for value in node.outputs}
        blocked = (self.roots.blocked.get(Need(value, "shape"), ()) for value in outputs)
        count = len(set[Value]().union(*blocked) - outputs)
        noun = "variable" if count == 1 else "variables"
        return [f"{count:,} later {noun} could not be inferred because of this"] if count else []

    def _finding(
        self, node: Node, code: Code, severity: Severity, message: str, blamed: Sequence[Dim]
    ) -> Finding:
        inputs = list(dict.fromkeys(value for value in node.inputs if value is not ABSENT))
        notes: dict[Value, str] = {}
        path: list[Value] = []
        for value, axis, dim in self._places(node, inputs, blamed):
            if phrase := self.provenance.phrase(value, axis):
                notes[value] = f"{dim} {phrase}"
                source = self.provenance.source(value, axis)
                through = source.through.outputs[:1] if source.through else []
                path = path or [source.value, *through, value]
        shown = [v for i, v in enumerate(inputs) if i < _LISTED_INPUTS or v in notes]
        types = [_described(self.inference.fact(value)) for value in shown]
        name_width = max((len(value.name) for value in shown), default=0)
        type_width = max(map(len, types), default=0)
        details = [
            f"{value.name:{name_width}}  {type_:{type_width}}   {notes.get(value, '')}".rstrip()
            for value, type_ in zip(shown, types, strict=True)
        ]
        if len(shown) < len(inputs):
            details.append(f"and {len(inputs) - len(shown):,} more inputs")
        if where := source_of(node):
            details.append(f"exported from {where}")
        outputs = [value for value in node.outputs if value is not ABSENT][:1]
        return Finding(
            code,
            severity,
            message,
            node=node.label,
            variable=outputs[0].name if outputs else None,
            operator=node.op_type,
            details=tuple(details),
            path=tuple(dict.fromkeys(value.name for value in (path or inputs[:1]) + outputs)),
        )

    def _places(
        self, node: Node, inputs: list[Value], blamed: Sequence[Dim]
    ) -> Iterator[tuple[Value, int, Dim]]:
        """An input and an axis for each dim that is to blame, each input at most once."""
        free = list(inputs)
        for dim in blamed:
            for value in free:
                shape = self.inference.fact(value).shape or ()
                if axes := [axis for axis, size in enumerate(shape) if size == dim]:
                    free.remove(value)
                    yield value, 1 if "Conv" in node.op_type and 1 in axes else axes[-1], dim
                    break


def _described(fact: Fact) -> str:
    """The type, with the value where that is a few integers, as shapes and axes are."""
    if fact.constant is None or not fact.dtype.is_integer or fact.constant.size > _SHOWN_ELEMENTS:
        return repr(fact)
    return f"{fact.type} = {fact.constant.numpy().tolist()}"


def _stale(inference: Inference) -> list[Finding]:
    stale = stale_declarations(inference)
    if stale and (forced := _forced_sizes(inference)):
        stale = [each for each in stale if not _agrees_when(each, forced)]
    hint = "graphopt goes by the inferred types, and writes those"
    findings = [
        Finding(
            Code.STALE_SHAPE,
            "warning",
            _mismatch(each),
            node=node.label if (node := each.value.producer) else None,
            variable=each.value.name,
            operator=node.op_type if node else None,
            hint=hint,
        )
        for each in stale[:_LISTED_STALE]
    ]
    if len(stale) <= _LISTED_STALE:
        return findings
    details = [*map(_mismatch, stale[:_LISTED_STALE]), f"and {len(stale) - _LISTED_STALE:,} more"]
    message = f"{len(stale):,} declared types contradict the inferred ones"
    return [findings[0]._replace(message=message, details=tuple(details))]


def _mismatch(stale: Stale) -> str:
    return f"'{stale.value.name}' is declared {stale.declared}, but is {stale.inferred}"


def _forced_sizes(inference: Inference) -> dict[Symbol, Dim]:
    """The input dims that have a name, but only one size at which the model runs."""
    spans = (span for found in constraints(inference) for span in spans_of(found.condition))
    return {size: lo for size, (lo, hi) in spans if lo == hi}


def _agrees_when(stale: Stale, sizes: dict[Symbol, Dim]) -> bool:
    declared, inferred = stale.declared, stale.inferred
    if not isinstance(declared, TensorType) or not isinstance(inferred, TensorType):
        return False
    ours, theirs = inferred.shape or (), declared.shape or ()
    if declared.dtype is not inferred.dtype or len(ours) != len(theirs):
        return False
    numbers = [(a, b) for a, b in zip(ours, theirs, strict=True) if isinstance(b, int) and a != b]
    return bool(numbers) and all(substitute(a, sizes) == b for a, b in numbers)
