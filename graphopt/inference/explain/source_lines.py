"""The module and the line of code that an exporter recorded for a node."""

from __future__ import annotations

import re

from graphopt.ir import Node

_TRACEBACK_FRAME = r'File "([^"\n]+)", line (\d+)'  # Outermost first.
_TORCHSCRIPT_FRAME = r"(?m)^(.+\.py)\((\d+)\): "  # Innermost first.
_INSIDE_TORCH = r"(^|[/\\])torch[/\\]"


def source_of(node: Node) -> str | None:
    """Such as "layers.0.fc (Linear), model.py:115"."""
    if node.origin is None:
        return None
    # Protobuf hands out text that isn't UTF-8 as bytes.
    metadata = {e.key: e.value for e in node.origin.metadata_props if isinstance(e.value, str)}
    notes = node.origin.doc_string if isinstance(node.origin.doc_string, str) else ""
    trace = metadata.get("pkg.torch.onnx.stack_trace", notes)
    parts = [_module(metadata.get("namespace", "")), _line(trace)]
    return ", ".join(part for part in parts if part) or None


def _module(namespace: str) -> str | None:
    """The scopes read "name: class/name: class/...", and the last is the operator's own."""
    scopes = namespace.split("/")[:-1]
    if not scopes:
        return None
    name, _, kind = scopes[-1].partition(": ")
    kind = kind.rpartition(".")[2]
    return f"{name} ({kind})" if name and kind else name or kind


def _line(trace: str) -> str | None:
    """The innermost frame of the user's own code."""
    frames = re.findall(_TRACEBACK_FRAME, trace)[::-1] or re.findall(_TORCHSCRIPT_FRAME, trace)
    own = [frame for frame in frames if not re.search(_INSIDE_TORCH, frame[0])] or frames
    return ":".join(own[0]) if own else None
