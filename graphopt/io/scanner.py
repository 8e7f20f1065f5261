"""Reads a binary model but for its large tensor data, which is replaced by stubs.

The scanner walks only the messages that are large and may hold a tensor, and copies all else
unseen, so protobuf's own parser still judges it. A stub is a `raw_data` of a few random bytes,
which no file can guess, and is the key to the region that it stands for.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from typing import TypeAlias

from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

from graphopt.io import limits, wire
from graphopt.io.files import SourceFile
from graphopt.io.tensors import RAW_DATA, Region
from graphopt.ir.tensor import CHUNK_BYTES

LARGE_BYTES = 8192
_WINDOW_BYTES = 32768
_MAX_HEADER_BYTES = 20
_MAX_DEPTH = 100  # Protobuf's own.

# The way from a model to its tensors: for each kind of message, the kinds in its fields.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_SINGULAR = {"model": (7,), "attribute": (5, 6, 22), "sparse": (1, 2)}
_LISTS = (7, 8, 9)  # An attribute's floats, ints and strings.
_DATA_FIELDS = {
    field.number: field.name
    for field in TensorProto.DESCRIPTOR.fields
    if field.name.endswith("_data") and field.name != "external_data"
}
_FLOAT_BYTES = {"float_data": 4, "double_data": 8}

_Parts: TypeAlias = list[bytes | range]  # New bytes, and stretches of the file.


class Malformed(Exception):
    """No protobuf parser would accept the file."""


class CutShort(Malformed):
    """The model's last field ends at `needed`, past the end of the file."""

    def __init__(self, needed: int | None) -> None:
        self.needed = needed


class _Unusual(Exception):
    """Something that no exporter writes, and that is left to protobuf."""


def scan(file: SourceFile, large: int = LARGE_BYTES) -> tuple[bytearray, dict[bytes, Region]]:
    """An encoded `ModelProto` with stubs, and the regions that they stand for."""
    scanner = _Scanner(file, large)
    try:
        parts, regions = scanner.message("model", 0, file.size, 0), scanner.regions
    except _Unusual:
        parts, regions = [range(file.size)], {}
    size = sum(map(len, parts))
    if size > wire.MAX_MESSAGE_BYTES:
        raise Malformed
    skeleton = bytearray(size)
    rest = memoryview(skeleton)
    for part in parts:
        if isinstance(part, range):
            file.read_into(part.start, rest[: len(part)])
        else:
            rest[: len(part)] = part
        rest = rest[len(part) :]
    return skeleton, regions


class _Scanner:
    def __init__(self, file: SourceFile, large: int) -> None:
        self.file = file
        self.large = large
        self.regions: dict[bytes, Region] = {}
        self.secret = os.urandom(16)
        self.window, self.base = b"", 0

    def message(self, kind: str, start: int, end: int, depth: int) -> _Parts:
        if kind == "tensor":
            return self.tensor(start, end)
        if depth > _MAX_DEPTH:
            raise limits.too_deep()
        routes, singular = _ROUTES[kind], _SINGULAR.get(kind, ())
        parts: _Parts = []
        seen = set()
        copied = start
        least = 0 if singular else self.large
        for tag, head, content, stop in self.fields(start, end, least, outermost=not depth):
            field = tag >> 3
            if kind == "attribute" and field in _LISTS:
                break  # Such as a tree ensemble's, with a field for each number.
            if field in singular:
                if field in seen:
                    raise _Unusual  # Protobuf merges the two, and may join their data.
                seen.add(field)
            if stop - content >= self.large and tag & 7 == wire.DELIMITED and field in routes:
                count = len(self.regions)
                inner = self.message(routes[field], content, stop, depth + 1)
                if len(self.regions) > count:
                    parts += (range(copied, head), wire.header(field, sum(map(len, inner))), *inner)
                    copied = stop
        return [*parts, range(copied, end)]

    def tensor(self, start: int, end: int) -> _Parts:
        whole: _Parts = [range(start, end)]
        data, dtype = None, 0
        for tag, head, content, stop in self.fields(start, end):
            if tag >> 3 in _DATA_FIELDS:
                if data is not None or tag & 7 != wire.DELIMITED or stop - content < self.large:
                    return whole
                data = tag >> 3, head, content, stop
            elif tag == TensorProto.DATA_TYPE_FIELD_NUMBER << 3:
                dtype, _ = wire.read_varint(self.window, content - self.base)
        if data is None:
            return whole
        field, head, content, stop = data
        name, length = _DATA_FIELDS[field], stop - content
        if field == RAW_DATA:
            entries = length
        elif name != _typed_fields().get(dtype):
            return whole
        elif name in _FLOAT_BYTES:
            entries, rest = divmod(length, _FLOAT_BYTES[name])
            if rest:
                raise Malformed
        else:
            entries = self.count_varints(field, content, stop)
        stub = self.secret + wire.varint(len(self.regions))
        self.regions[stub] = Region(self.file, content, length, field, entries)
        return [range(start, head), wire.delimited(RAW_DATA, stub), range(stop, end)]

    def count_varints(self, field: int, start: int, end: int) -> int:
        """Has protobuf parse a packed field a chunk at a time, which also shows it to be valid."""
        count = 0
        while start < end:
            chunk = self.file.read(start, min(CHUNK_BYTES, end - start))
            chunk = chunk.rstrip(bytes(range(0x80, 0x100)))
            if not chunk:
                raise Malformed
            try:
                parsed = TensorProto.FromString(wire.delimited(field, chunk))
            except DecodeError:
                raise Malformed from None
            count += len(getattr(parsed, _DATA_FIELDS[field]))
            start += len(chunk)
        return count

    def fields(
        self, start: int, end: int, least: int = 0, *, outermost: bool = False
    ) -> Iterator[tuple[int, int, int, int]]:
        """The fields with at least so much content: the tag, the start, the content's, the end."""
        size = self.file.size
        while start < end:
            window, base = self.window, self.base
            filled = base + len(window)
            if start + _MAX_HEADER_BYTES > filled and filled < size:
                self.window = window = self.file.read(start, min(_WINDOW_BYTES, size - start))
                self.base = base = start
            try:
                tag, at = window[start - base], start - base + 1
                if tag > 0x7F:
                    tag, at = wire.read_varint(window, at - 1)
                kind, content = tag & 7, base + at
                if kind == wire.DELIMITED:
                    length, at = window[at], at + 1
                    if length > 0x7F:
                        if window[at] > 0x7F:
                            length, at = wire.read_varint(window, at - 1)
                        else:  # The size of most nodes, so worth saving the call.
                            length, at = length & 0x7F | window[at] << 7, at + 1
                    content = base + at
                    stop = content + length
                elif kind == wire.VARINT:
                    stop = base + wire.read_varint(window, at)[1]
                elif kind in (wire.FIXED32, wire.FIXED64):
                    stop = content + (4 if kind == wire.FIXED32 else 8)
                else:
                    raise _Unusual if kind == wire.GROUP else Malformed
            except IndexError:
                at_end = outermost and start + _MAX_HEADER_BYTES > size
                raise CutShort(None) if at_end else Malformed from None
            if tag < 8:
                raise Malformed
            if stop > end:
                raise CutShort(stop) if outermost else Malformed
            # Parsers differ on how much padding a tag or a length may have.
            if content - start > 4 and content - start > len(wire.header(tag >> 3, stop - content)):
                raise _Unusual
            if stop - content >= least:
                yield tag, start, content, stop
            start = stop


@cache
def _typed_fields() -> dict[int, str]:
    numeric = (dtype for dtype in helper.get_all_tensor_dtypes() if dtype != TensorProto.STRING)
    return {dtype: helper.tensor_dtype_to_field(dtype) for dtype in numeric}
