"""Dividing nodes into two sides, so that the fewest values are needed on both."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)

_SOURCE, _SINK = 0, 1
_UNLIMITED = 1 << 60


def smallest_side(
    groups: Iterable[Collection[T]], inside: Collection[T], free: Collection[T]
) -> set[T]:
    """`inside`, and as few of `free` as it takes to split the least number of groups.

    All other members are outside. This is a minimum cut: a group is an edge of capacity 1, which
    each of its members can enter and leave.
    """
    numbers = {member: number for number, member in enumerate(free, start=2)}
    room: list[dict[int, int]] = [{} for _ in range(len(numbers) + 2)]

    def connect(start: int, end: int, capacity: int) -> None:
        room[start][end] = capacity
        room[end].setdefault(start, 0)

    for group in groups:
        ends = {_SOURCE if member in inside else numbers.get(member, _SINK) for member in group}
        if len(ends) > 1 and not {_SOURCE, _SINK} <= ends:
            way_in, way_out = len(room), len(room) + 1
            room += {}, {}
            connect(way_in, way_out, 1)
            for end in ends:
                connect(end, way_in, _UNLIMITED)
                connect(way_out, end, _UNLIMITED)
    # What a search reaches without finding the sink is closed: no later path leads through it.
    reached = {_SOURCE}
    for first in [end for end, capacity in room[_SOURCE].items() if capacity]:
        while first not in reached and _SINK in (came_from := _search(room, first, reached)):
            end = _SINK
            while end != first:
                start = came_from[end]
                room[start][end] -= 1
                room[end][start] += 1
                end = start
        reached.update(() if first in reached else came_from)
    return {*inside, *(member for member, number in numbers.items() if number in reached)}


def _search(room: list[dict[int, int]], first: int, closed: set[int]) -> dict[int, int]:
    """Breadth first, until the sink is found. For each vertex, the one before it."""
    came_from, queue = {first: first}, deque([first])
    while queue and _SINK not in came_from:
        start = queue.popleft()
        for end, capacity in room[start].items():
            if capacity and end not in came_from and end not in closed:
                came_from[end] = start
                queue.append(end)
    return came_from
