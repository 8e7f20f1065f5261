"""What is known of a model and its variables."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["CONST", "RT_STATIC", "NO_DESC", "MISSING_INP", "FAILED"]
Size: TypeAlias = int | str
Agreement: TypeAlias = Literal["equal", "differs"] | list[list[int]]


class Missing(NamedTuple):
    """A shape or value that would help to make a shape known."""

    name: str
    needs: Literal["shape", "value"]


class Variable(NamedTuple):
    """What is known of one variable. `shape` is null for an unknown rank."""

    name: str
    dtype: str | None
    shape: list[Size] | None
    shape_kind: Kind
    value_kind: Kind
    missing: list[Missing]
    replica: Agreement | None
    type: str
    node: str | None
    operator: str | None
    scope: str | None


class Summary(NamedTuple):
    """A model in numbers. Nodes are counted with subgraphs and functions, without Constant."""

    ir_version: int
    opsets: dict[str, int]
    nodes: int
    operators: dict[str, int]
    file_bytes: int | None


class BlockedGroup(NamedTuple):
    """Shapes that are unknown for one reason. `path` leads from that cause to an effect."""

    variable: str
    node: str | None
    operator: str | None
    reason: str
    missing: list[Missing]
    blocks: int
    hint: str
    path: list[str]


class Constraint(NamedTuple):
    """A condition on the input dims, without which a node fails. It may spare empty inputs."""

    condition: str
    node: str
    operator: str
    unless_empty: bool


class Explanation(NamedTuple):
    """A statement, and the statements behind it."""

    text: str
    children: list[Explanation]
