"""Whether a rewrite may be made. A rule says what it wants, and this decides."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphopt.analyses import Queries
from graphopt.analyses.exactness import Origins, Steps
from graphopt.analyses.underflows import Underflows
from graphopt.analyses.zero_signs import ZeroSigns
from graphopt.ir import DType, Node, Shape, Value
from graphopt.ops import OPERATORS, ContradictionError
from graphopt.ops.core.signatures import (
    UnsupportedTypeError,
    check_attributes,
    first_opset,
    output_dtypes,
    schema_of,
)
from graphopt.options.assumptions import Assumption
from graphopt.runtimes import Target
from graphopt.runtimes.consumers import Consumers, kernel_objection
from graphopt.symbolic import equal


class Inexact(enum.Flag):
    """How a rewrite's result may differ from what it replaces."""

    NOT = 0
    ROUNDING = enum.auto()
    ZERO_SIGN = enum.auto()  # 0.0 for -0.0, or the other way round.
    UNDERFLOW = enum.auto()  # 0 for a subnormal number.


class Refusal(NamedTuple):
    """Why a rule didn't fire, and what the user could say to let it."""

    reason: str
    assume: Assumption = Assumption.NONE
    opset: int | None = None
    wanted: str | None = None  # The operator that this opset lacks.
    growth: int | None = None  # The --max-growth that would do.
    is_fault: bool = False  # The rule is wrong: it should never have asked.


@dataclass(slots=True)
class Proposal:
    """What one run of a rule asks for."""

    inexact: Inexact = Inexact.NOT
    assumes: Assumption = Assumption.NONE
    is_mandatory: bool = False  # The root can't stay, so other runtimes have no say.
    replacements: list[tuple[Value, Value]] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: list[Value] = field(default_factory=list)
    # For a node that isn't new, the one whose place it takes: a copy's original, or itself.
    originals: dict[Node, Node] = field(default_factory=dict)


def refusal_of(proposal: Proposal, root: Node, ask: Queries, target: Target) -> Refusal | None:
    """The first objection that no option lifts; or else all the others, as one."""
    curable: list[Refusal] = []
    for refusal in _objections(proposal, root, ask, target):
        if not (refusal.assume or refusal.opset):
            return refusal
        curable.append(refusal)
    if not curable:
        return _changed_type(proposal, ask)
    merged = max(curable, key=lambda refusal: refusal.opset or 0)
    for refusal in curable:
        merged = merged._replace(assume=merged.assume | refusal.assume)
    return merged


def _objections(proposal: Proposal, root: Node, ask: Queries, target: Target) -> Iterator[Refusal]:
    if lacking := proposal.assumes & ~ask.unit.assumed:
        yield Refusal(f"it is right only if {lacking.meaning}", assume=lacking)
    for old, _ in proposal.replacements if proposal.inexact else ():
        yield from noticed(proposal.inexact, old, ask)
    new = [node for node in proposal.nodes if proposal.originals.get(node) is not node]
    # In the opset that has the newest of them, the other nodes would be written differently.
    early = [node for node in new if (first_opset(node.op_type, node.domain) or 0) > node.opset]
    for node in early or new:
        refusal = unfitness(node, ask, target)
        # A node of a kind that stood here already makes the model no less usable.
        before = proposal.originals.get(node, root)
        if refusal and not (before.key == node.key and refusal == unfitness(before, ask, target)):
            yield refusal
    # Whoever names a runtime has said what matters.
    if target.name is None and not proposal.is_mandatory:
        consumers = ask.unit.state(Consumers)
        for node in () if early else new:
            if reason := consumers.objection(node, ask.model, new, ask.fact):
                yield Refusal(f"{reason}, and may load the input; --target onnxruntime allows it")


def noticed(inexact: Inexact, value: Value, ask: Queries) -> Iterator[Refusal]:
    dtype, unit = ask.dtype(value), ask.unit
    if dtype and not dtype.is_float:
        return
    if Inexact.ZERO_SIGN in inexact and (node := unit.analysis(ZeroSigns).noticed_by(value)):
        yield Refusal(f"it could change the sign of a zero that reaches {node.op_type}")
    if Inexact.UNDERFLOW in inexact and (node := unit.analysis(Underflows).noticed_by(value)):
        yield Refusal(f"it gives 0 for a tiny number, which {node.op_type} would make infinite")
    if Inexact.ROUNDING not in inexact:
        return
    if unit.analysis(Origins).is_from_sizes(value):
        yield Refusal("it would round a value that is computed from sizes differently")
    elif Assumption.NO_TIES not in unit.assumed and (
        node := unit.analysis(Steps).noticed_by(value)
    ):
        reason = f"it rounds differently, which {node.op_type} could turn into a whole step"
        yield Refusal(reason, assume=Assumption.NO_TIES)


def unfitness(node: Node, ask: Queries, target: Target) -> Refusal | None:
    if node.domain and node.domain not in ask.model.opsets and node.domain not in target.domains:
        return Refusal(f"the model doesn't import the domain {node.domain}")
    if (objection := target.objection(node, ask.fact)) is not None:
        return Refusal(objection)
    if (fault := invalidity(node, ask)) is not None:
        return fault
    objection = kernel_objection(node, ask.fact)
    return None if objection is None else Refusal(objection)


def invalidity(node: Node, ask: Queries) -> Refusal | None:
    """How a node breaks its operator's schema, if it does."""
    if node.function is not None:
        return None
    schema = schema_of(node)
    if schema is None or schema.deprecated:
        since = first_opset(node.op_type, node.domain)
        if since is not None and since > node.opset:
            reason = f"opset {node.opset} has no {node.op_type}"
            return Refusal(reason, opset=since, wanted=node.op_type)
        if schema is not None:
            return Refusal(f"{node.op_type} is withdrawn in opset {node.opset}")
        is_known = node.key in OPERATORS or (node.domain and node.domain in ask.model.opsets)
        return None if is_known else Refusal(f"there is no operator {node.key}", is_fault=True)
    if (error := check_attributes(node)) is not None:
        return Refusal(f"a new {node.key} is invalid: {error}", is_fault=True)
    return _wrong_operands(node, [ask.dtype(value) for value in node.inputs])


def _wrong_operands(node: Node, dtypes: Sequence[DType]) -> Refusal | None:
    try:
        output_dtypes(node.op_type, node.opset, node.domain, tuple(dtypes), len(node.outputs))
    except ContradictionError as error:
        # A rule needn't know which types each opset allows.
        is_fault = not isinstance(error, UnsupportedTypeError)
        return Refusal(f"a new {node.key} is invalid: {error}", is_fault=is_fault)
    return None


def _changed_type(proposal: Proposal, ask: Queries) -> Refusal | None:
    for old, new in proposal.replacements:
        before, after = ask.fact(old), ask.fact(new)
        a, b = before.shape, after.shape
        retyped = before.dtype and after.dtype and before.dtype is not after.dtype
        reshaped = a != b and a is not None and b is not None and _differ(a, b)
        if retyped or reshaped:
            reason = f"'{old.name}' would change from {before.type} to {after.type}"
            return Refusal(reason, is_fault=True)
    failures = ask.inference.failures
    for node in proposal.nodes:
        if node in failures:
            return Refusal(f"a new {node.key} fails: {failures[node]}", is_fault=True)
    return None


def _differ(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or False in map(equal, a, b)
