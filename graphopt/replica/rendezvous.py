"""Ranks that take turns: each goes on until a collective, and waits there for its group."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from graphopt.findings import Code, Finding
from graphopt.ir import Node
from graphopt.ops.core.communication import Collective
from graphopt.replica.pairing import demands, describe_collective

R = TypeVar("R")
_MAX_RANKS_SHOWN = 8


class Call(NamedTuple):
    """A rank at a collective. The members of a group must agree on the `tag` too."""

    node: Node
    exchange: Collective
    group: tuple[int, ...]
    operands: Sequence[Any]
    tag: Hashable = None


class StuckError(Exception):
    """A real job would hang here, crash, or mix up tensors."""

    def __init__(self, code: Code, node: Node, message: str, details: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.node = node
        self.finding = Finding(
            code, "error", message, node=node.label, operator=node.op_type, details=(*details,)
        )


def call_of(node: Node, exchange: Collective, rank: int, count: int, operands: Any) -> Call | None:
    """None where the file doesn't say who is in the rank's group. Raises StuckError."""
    group = exchange.group_of(rank, count)
    if exchange.layout == "unknown" or (group is None and rank not in (exchange.ranks or [rank])):
        return None
    if group is None or exchange.size not in (None, len(group)):
        stated = exchange.world or exchange.size or max(exchange.ranks) + 1
        message = f"it is written for {stated} ranks, but there are {count}"
        raise StuckError(Code.COLLECTIVE_MISMATCH, node, message)
    if exchange.kind in ("broadcast", "reduce", "gather", "scatter") and exchange.root is not None:
        # Whether a root counts within the group or among all ranks isn't documented.
        if exchange.root in group and group.index(exchange.root) == exchange.root:
            return Call(node, exchange, tuple(group), operands)
        if exchange.root in group and exchange.root < len(group):
            return None
        if exchange.root not in group and exchange.root >= len(group):
            message = f"its root, {exchange.root}, is none of the ranks {list(group)}"
            raise StuckError(Code.COLLECTIVE_MISMATCH, node, message)
        root = group.index(exchange.root) if exchange.root in group else exchange.root
        exchange = exchange._replace(root=root)
    return Call(node, exchange, tuple(group), operands)


def run_together(
    ranks: Sequence[Generator[Call, Any, R]], exchange: Callable[[list[Call]], Sequence[Any]]
) -> list[R]:
    """`exchange` gives each member's answer to a group's calls. Raises StuckError."""
    results: dict[int, R] = {}
    waiting: dict[int, Call] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(ranks)))
    while answers:
        for rank, answer in answers.items():
            try:
                waiting[rank] = ranks[rank].send(answer)
            except StopIteration as stop:
                results[rank] = stop.value
        answers = {}
        for group in dict.fromkeys(call.group for call in waiting.values()):
            if all(rank in waiting and waiting[rank].group == group for rank in group):
                calls = [waiting.pop(rank) for rank in group]
                _check_agreement(calls)
                answers.update(zip(group, exchange(calls), strict=True))
    if waiting:
        rank, call = min(waiting.items())
        message = f"rank {rank} waits here for ever, for the ranks {list(call.group)}"
        states = (_state(rank, waiting.get(rank)) for rank in call.group[:_MAX_RANKS_SHOWN])
        raise StuckError(Code.COLLECTIVE_HANG, call.node, message, [*states])
    return [results[rank] for rank in range(len(ranks))]


def _check_agreement(calls: list[Call]) -> None:
    first = calls[0]
    for rank, call in zip(first.group[1:], calls[1:], strict=True):
        kinds = {first.exchange.kind, call.exchange.kind}
        alike = (
            demands(*first[:2]) == demands(*call[:2]) and first.exchange.root == call.exchange.root
        )
        fits = kinds == {"send", "recv"} if kinds & {"send", "recv"} else alike
        if not fits or first.tag != call.tag:
            message = f"ranks {first.group[0]} and {rank} meet at collectives that don't match"
            states = _state(first.group[0], first), _state(rank, call)
            raise StuckError(Code.COLLECTIVE_MISMATCH, first.node, message, states)


def _state(rank: int, call: Call | None) -> str:
    if call is None:
        return f"rank {rank} has finished"
    return f"rank {rank} is at {describe_collective(call[:2])}, with the ranks {list(call.group)}"
