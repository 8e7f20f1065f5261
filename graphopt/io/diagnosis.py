"""Saying what a file is, when it isn't an ONNX model, and how to get one."""

from __future__ import annotations

import os
import re
from pathlib import Path

from graphopt.io.external import LFS_POINTER

HEAD_BYTES = 1024
AGAIN = "download or export it again"

_FROM_TORCH = "load the model in PyTorch and export it with `torch.onnx.export`"
_FROM_HUB = "export the model with `optimum-cli export onnx`"
_FROM_TENSORFLOW = "convert it with `python -m tf2onnx.convert`"
_UNPACK = "unpack it and pass the .onnx file inside"

# None of these can begin an ONNX model in any form. The first that matches counts.
_SIGNATURES = (
    (re.escape(LFS_POINTER), "a Git LFS pointer, not the model itself; run `git lfs pull`"),
    (rb"/annex/objects/", "a git-annex pointer, not the model itself; run `git annex get`"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body)[\s>]",
        "a web page, so the download probably failed; download the raw file instead",
    ),
    (
        rb"..\0\0ORTM",
        "in ONNX Runtime's own format (.ort), which can't be turned back into ONNX; "
        "use the .onnx model that it was made from",
    ),
    (rb"..\0\0TFL3", f"a TensorFlow Lite model; {_FROM_TENSORFLOW}"),
    (rb"..\0\0ET\d\d", f"an ExecuTorch program; {_FROM_TORCH}"),
    (
        rb"....\0\0\0\0\{\s*[\"}]",
        f"a safetensors file, which has weights but no graph; {_FROM_HUB}, or {_FROM_TORCH}",
    ),
    (rb"PK\x03\x04.*/(data\.pkl|constants\.pkl|byteorder)", f"a PyTorch checkpoint; {_FROM_TORCH}"),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", f"a Keras model; {_FROM_TENSORFLOW}"),
    (rb"PK\x03\x04.{26}[^\0]*\.npy", "a NumPy archive, which has arrays but no graph"),
    (rb"PK\x03\x04", f"a zip archive; {_UNPACK}"),
    (
        rb"\x80[\x02-\x05]",
        f"a Python pickle; if it is a PyTorch checkpoint, {_FROM_TORCH}, and if it is a "
        "scikit-learn model, convert it with skl2onnx",
    ),
    (rb"GGUF", f"a GGUF model; start from the original checkpoint and {_FROM_HUB}"),
    (rb"\x89HDF", f"an HDF5 file, such as Keras writes; {_FROM_TENSORFLOW}"),
    (rb"\x93NUMPY", "a NumPy array, which has no graph"),
    (rb"ftrt|ptrt", "a TensorRT engine; use the .onnx model that it was built from"),
    (rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf", f"compressed; {_UNPACK}"),
    (rb"[^\0\x08]{1,99}\0.*(?<=^.{257})ustar", f"a tar archive; {_UNPACK}"),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text; save it as UTF-8"),
    (rb"\0{16}", f"filled with zeros where it should begin; {AGAIN}"),
)


def foreign_format(head: bytes) -> str | None:
    """What a file that begins so is instead of ONNX, and the cure."""
    if head[:1] == b"\x08" and head[2:4] != b"\0\0":
        return None  # As nearly every model begins: spare it the patterns.
    matches = (what for pattern, what in _SIGNATURES if re.match(pattern, head, re.DOTALL))
    return next(matches, None)


def why_unreadable(path: Path, error: OSError) -> str:
    if not isinstance(error, FileNotFoundError):
        return f"can't read {path}: {error.strerror}"
    if path.is_symlink():
        return f"{path} is a link to {os.path.realpath(path)}, which doesn't exist"
    import difflib

    nearest = difflib.get_close_matches(path.name, _models_in(path.parent), n=1)
    suggestion = f"did you mean {path.with_name(nearest[0])}?" if nearest else "check the path"
    return f"{path} doesn't exist; {suggestion}"


def why_not_a_file(path: Path) -> str:
    if not path.is_dir():
        return f"{path} is not a regular file; save the model to a file and pass that"
    inside = _models_in(path)
    example = f", such as {path / inside[0]}" if inside else ""
    return f"{path} is a folder; pass a model file{example}"


def _models_in(folder: Path) -> list[str]:
    try:
        return sorted(entry.name for entry in folder.iterdir() if entry.suffix == ".onnx")
    except OSError:
        return []
