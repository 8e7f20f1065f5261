"""Protobuf's wire format: as much of it as it takes to put together a message without its data."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TypeAlias, TypeVar

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from graphopt.ir import Tensor

M = TypeVar("M", bound=Message)

VARINT, FIXED64, DELIMITED, GROUP, FIXED32 = 0, 1, 2, 3, 5
MAX_MESSAGE_BYTES = 2**31 - 1


class Payload:
    """A tensor's data, which stays where it is until the message is written."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __len__(self) -> int:
        return self.tensor.nbytes


Pieces: TypeAlias = list[bytes | Payload]
"""An encoded message, or some of its fields."""


def length(pieces: Pieces) -> int:
    return sum(map(len, pieces))


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def header(field: int, size: int) -> bytes:
    """What comes before the content of a string or message field."""
    tag = field << 3 | DELIMITED
    if tag > 0x7F or size > 0x3FFF:
        return varint(tag) + varint(size)
    return bytes((tag, size) if size < 0x80 else (tag, size & 0x7F | 0x80, size >> 7))


def delimited(field: int, content: bytes) -> bytes:
    return header(field, len(content)) + content


def nested(field: int, messages: Iterable[Pieces | bytes]) -> Pieces:
    """Each message as one occurrence of the field."""
    pieces: Pieces = []
    for message in messages:
        if isinstance(message, bytes):
            pieces += (header(field, len(message)), message)
        else:
            pieces.append(header(field, length(message)))
            pieces += message
    return pieces


def without(message: M, names: Collection[str]) -> M:
    """A copy that lacks these fields, made without copying them where that is possible."""
    kind = type(message)
    if not len(UnknownFieldSet(message)):
        try:
            return kind(**{f.name: v for f, v in message.ListFields() if f.name not in names})
        except ValueError:
            pass  # Text that isn't UTF-8 can be copied, but not assigned.
    copy = kind()
    copy.CopyFrom(message)
    for name in names:
        copy.ClearField(name)
    return copy


def assemble(shell: Message, fields: Mapping[int, Pieces]) -> Pieces:
    """The message with more fields, each in the place where protobuf itself would write it."""
    data = shell.SerializeToString()
    pieces: Pieces = []
    start = end = 0
    for number in sorted(fields):
        while end < len(data):
            tag, content = read_varint(data, end)
            if tag >> 3 > number or tag & 7 not in (VARINT, DELIMITED):
                break
            value, end = read_varint(data, content)
            if tag & 7 == DELIMITED:
                end += value
        pieces.append(data[start:end])
        pieces += fields[number]
        start = end
    pieces.append(data[start:])
    return pieces


def read_varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """The number and where it ends. IndexError if it doesn't end, within the data or ten bytes."""
    number = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, at
    raise IndexError("endless varint")


def join(pieces: Pieces | bytes) -> bytes:
    """The whole message in memory."""
    if isinstance(pieces, bytes):
        return pieces
    parts: list[bytes | memoryview] = []
    for piece in pieces:
        if isinstance(piece, bytes):
            parts.append(piece)
        else:
            parts += piece.tensor.chunks()
    return b"".join(parts)
