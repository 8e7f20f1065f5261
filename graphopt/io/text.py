"""The text forms of a model: ONNX's own syntax, JSON, and protobuf's text format."""

from __future__ import annotations

import re
from collections.abc import Hashable
from pathlib import Path

import onnx
from onnx import ModelProto

from graphopt.findings import FileError
from graphopt.io.decoding import Decoder, read_opsets
from graphopt.io.storage import Storage
from graphopt.ir import Function, Graph, Model, graph_key

_NAMES = {"onnxtxt": "ONNX text", "json": "JSON", "textproto": "protobuf text"}
_QUOTED_CHARACTERS = 200


def is_text(head: bytes) -> bool:
    """A binary model has a control character within its first bytes."""
    return min(head.translate(None, b"\t\n\r\f"), default=0x20) >= 0x20


def form_of(path: Path) -> str | None:
    """The text form that the extension asks for, if any."""
    form = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return form if form in _NAMES else None


def parse(content: bytes, path: Path) -> ModelProto:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FileError(f"{path} isn't UTF-8 text, at line {line}; save it as UTF-8") from None
    form = _form_by_content(text) or form_of(path)
    if form is None:
        start = _shorten(text.strip()[: 2 * _QUOTED_CHARACTERS], 60)
        raise FileError(
            f"{path} is text that is no ONNX model ('{start}'); if it was downloaded, that failed"
        )
    try:
        if form == "onnxtxt":
            # Its parser stops at a NUL as if the text ended there.
            return onnx.parser.parse_model(text.replace("\0", "\x01"))
        proto = onnx.serialization.registry.get(form).deserialize_proto(text, ModelProto())
        # These parsers take nesting that the binary one doesn't, and that couldn't be written.
        return ModelProto.FromString(proto.SerializeToString())
    except Exception as error:  # The three parsers raise a dozen kinds between them.
        raise FileError(
            f"{path} isn't a valid ONNX model in {_NAMES[form]}: {_describe(error)}"
        ) from error


def render(proto: ModelProto, form: str, path: Path) -> bytes:
    try:
        content: bytes = onnx.serialization.registry.get(form).serialize_proto(proto)
        # ONNX's syntax lacks some element types and sparse tensors, and its printer says nothing.
        if form != "onnxtxt" or _meaning(parse(content, path)) == _meaning(proto):
            return content
    except (FileError, TypeError, ValueError):
        pass
    raise FileError(f"can't write {path}: {_NAMES[form]} can't hold this model; write a .onnx file")


def _form_by_content(text: str) -> str | None:
    start = re.sub(r"#.*", "", text[:4096]).lstrip()
    if start.startswith("{"):
        return "json"
    if re.match(r"<\s*\w+\s*:", start):
        return "onnxtxt"
    return "textproto" if re.match(r"ir_version\s*:", start) else None


def _meaning(proto: ModelProto) -> Hashable:
    model = Model(Graph(), proto, read_opsets(proto.opset_import))
    decoder = Decoder(model, Storage())
    functions = [Function(source, read_opsets(source.opset_import)) for source in proto.functions]
    for function in functions:
        decoder.function(function)
    graphs = [decoder.root(proto.graph, {}), *(function.body for function in functions)]
    return len(proto.training_info), *map(graph_key, graphs)


def _describe(error: Exception) -> str:
    message = error.args[0] if error.args else type(error).__name__
    text = message.decode(errors="replace") if isinstance(message, bytes) else str(error)
    # They quote the whole line, which may be all of the weights, or list every field there is.
    noise = ("Error context", "Available Fields")
    lines = [line for line in text.splitlines() if not line.strip().startswith(noise)]
    return " ".join(_shorten(line, _QUOTED_CHARACTERS) for line in lines[:3])


def _shorten(text: str, limit: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
