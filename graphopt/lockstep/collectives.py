"""The collectives, in NumPy."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphopt.findings import Code, VerificationError
from graphopt.ir import Array
from graphopt.replica.rendezvous import Call, StuckError

_NCCL_ALIGNMENT = 32


def exchange_arrays(calls: list[Call]) -> list[list[Any]]:
    """Each member's results. Those of a sharded operator are all members' operands."""
    first = calls[0]
    kind, operands = first.exchange.kind, [list(call.operands) for call in calls]
    if kind == "sharded":
        return [operands] * len(calls)
    if kind in ("send", "recv"):
        sent = next(call.operands for call in calls if call.exchange.kind == "send")
        return [list(sent) if call.exchange.kind == "recv" else [] for call in calls]
    _require_alike(calls)
    if first.exchange.is_packed:
        return _by_owner(first, operands)
    columns = [
        [*map(_unset, parts)]
        if index and first.exchange.operands == "first"
        else _results(first, list(parts))
        for index, parts in enumerate(zip(*operands, strict=True))
    ]
    return [[column[member] for column in columns] for member in range(len(calls))]


def _require_alike(calls: list[Call]) -> None:
    texts = [
        ", ".join(
            f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray | np.generic) else "no tensor"
            for x in call.operands
        )
        for call in calls
    ]
    if len(set(texts)) > 1 or "no tensor" in texts[0]:
        passed = (f"rank {rank}: {text}" for rank, text in zip(calls[0].group, texts, strict=True))
        message = "the members of a group must pass it tensors of one type and shape"
        raise StuckError(Code.COLLECTIVE_MISMATCH, calls[0].node, message, [*passed][:8])


def _results(call: Call, parts: list[Array]) -> Sequence[Array]:
    exchange, count = call.exchange, len(parts)
    kind, root = exchange.kind, exchange.root or 0
    if kind == "broadcast":
        return [parts[root]] * count
    if kind == "scatter":
        return _split(call, parts[root], count)
    if kind == "all_to_all":
        rows = zip(*(_split(call, part, count) for part in parts), strict=True)
        return [_joined(call, row).reshape(parts[0].shape) for row in rows]
    if kind in ("all_gather", "gather"):
        results = [_joined(call, parts)] * count
    else:
        results = parts if exchange.reduction == "local" else [_reduced(call, parts)] * count
    if kind == "reduce_scatter":
        return [_split(call, total, count)[member] for member, total in enumerate(results)]
    everyone = kind.startswith("all_")
    return [x if everyone or member == root else _unset(x) for member, x in enumerate(results)]


def _joined(call: Call, parts: Sequence[Array]) -> Array:
    if call.exchange.axis is None:
        return np.concatenate([part.reshape(-1) for part in parts])
    return np.concatenate(parts, _axis(call, parts[0]))


def _split(call: Call, whole: Array, count: int) -> list[Array]:
    if call.exchange.axis is None:
        whole = whole.reshape(-1)
        if call.exchange.kind != "all_to_all":
            whole = np.concatenate([whole, np.zeros(-whole.size % count, whole.dtype)])
    axis = _axis(call, whole)
    if whole.shape[axis] % count:
        message = f"it can't split a dim of {whole.shape[axis]} among {count} ranks"
        raise StuckError(Code.COLLECTIVE_MISMATCH, call.node, message)
    return np.split(whole, count, axis)


def _axis(call: Call, array: Array) -> int:
    if not -array.ndim <= (axis := call.exchange.axis or 0) < array.ndim:
        message = f"its input, of shape {list(array.shape)}, has no axis {axis}"
        raise StuckError(Code.COLLECTIVE_MISMATCH, call.node, message)
    return axis


def _adasum(parts: Array, axis: int = 0) -> Array:
    """In pairs: each loses half of its projection on the other, and the two are added."""
    if len(parts) == 1:
        return np.asarray(parts[0])
    a, b = _adasum(parts[: len(parts) // 2]), _adasum(parts[len(parts) // 2 :])
    dot = np.vdot(a, b)
    return np.asarray(sum(x * (1 - dot / (2 * np.vdot(x, x))) if x.any() else x for x in (a, b)))


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "mean": np.mean,
    "prod": np.prod,
    "min": np.min,
    "max": np.max,
    "and": np.all,
    "or": np.any,
    "adasum": _adasum,
    "square_sum": lambda parts, axis: np.sum(parts * parts, axis),
}


def _reduced(call: Call, parts: Sequence[Array]) -> Array:
    if (reduce := _REDUCTIONS.get(call.exchange.reduction)) is None:
        raise VerificationError(f"{call.node.title} can't be run: it names no known reduction")
    dtype = parts[0].dtype
    with np.errstate(all="ignore"):
        stacked = np.array(parts, np.float64 if dtype.kind == "f" else dtype)
        return np.asarray(reduce(stacked, axis=0)).astype(dtype)


def _by_owner(call: Call, operands: list[list[Array]]) -> list[list[Array]]:
    """NCCL's forms: the tensors lie end to end in a padded buffer, of which each owns a part."""
    count, sizes = len(operands), [array.size for array in operands[0]]
    share = (sum(sizes) // (count * _NCCL_ALIGNMENT) + 1) * _NCCL_ALIGNMENT
    results = [list(own) for own in operands]
    for index, (start, stop) in enumerate(itertools.pairwise([0, *itertools.accumulate(sizes)])):
        owner = start // share
        if stop > (owner + 1) * share:
            message = f"its input {index} lies in the parts of two ranks, which the kernel refuses"
            raise StuckError(Code.COLLECTIVE_MISMATCH, call.node, message)
        if call.exchange.kind == "reduce_scatter":
            results[owner][index] = _reduced(call, [own[index] for own in operands])
        else:
            for own in results:
                own[index] = operands[owner][index]
    return results


def _unset(like: Array) -> Array:
    """What a real kernel leaves as it found it must not pass for a result."""
    return np.full_like(like, np.nan if like.dtype.kind == "f" else 113)
