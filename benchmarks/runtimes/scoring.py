"""Which models of a corpus are right on a runtime, as exported and after a command.

python -m benchmarks.runtimes.scoring CORPUS opencv --run 'graphopt run-passes {input} -o {output}'
"""

from __future__ import annotations

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import onnx

from benchmarks.corpus import MODEL, Feed, feeds_of, open_session, operators
from benchmarks.correctness import FLOAT_TOLERANCE, QUANTIZED_TOLERANCE, error_between
from graphopt.runtimes.process import RunError, Runtime
from graphopt.runtimes.worker import BACKENDS


def verdict(folder: Path, runtime: Runtime, command: str | None, scratch: Path) -> str:
    """'right', 'refused' by the command, 'unusable' on the runtime, or 'wrong'."""
    path, feeds = folder / MODEL, feeds_of(folder)
    if not runtime.backend.keeps_types:  # OpenCV, which needs fixed sizes.
        path, feeds = _fixed_copy(folder, feeds[0], scratch), feeds[:1]
    if command:
        source, path = path, scratch / MODEL
        words = [word.format(input=source, output=path) for word in shlex.split(command)]
        if subprocess.run(words, capture_output=True, check=False).returncode:
            return "refused"
    session, listing = open_session(folder / MODEL), folder / "shape_only.txt"
    names = [output.name for output in session.get_outputs()]
    chaotic = listing.read_text().split() if listing.exists() else []
    is_quantized = any("Quantize" in op_type for _, op_type in operators(folder / MODEL))
    tolerance = QUANTIZED_TOLERANCE if is_quantized else FLOAT_TOLERANCE
    for feed in feeds:
        try:
            results = runtime.run(path, feed, outputs=names)
        except RunError:
            return "unusable"
        for name, expected in zip(names, session.run(None, feed), strict=True):
            if results[name].size != expected.size:
                return "wrong"
            actual = results[name].reshape(expected.shape).astype(expected.dtype)
            if name not in chaotic and error_between(expected, actual) > tolerance:
                return "wrong"
    return "right"


def _fixed_copy(folder: Path, feed: Feed, scratch: Path) -> Path:
    path = Path(shutil.copytree(folder, scratch / "fixed")) / MODEL
    model = onnx.load(path, load_external_data=False)
    for info in (info for info in model.graph.input if info.name in feed):
        for dim, size in zip(info.type.tensor_type.shape.dim, feed[info.name].shape, strict=True):
            dim.dim_value = size
    path.write_bytes(model.SerializeToString())
    return path


def _has_only_tensors(path: Path) -> bool:
    outputs = onnx.load(path, load_external_data=False).graph.output
    return all(info.type.HasField("tensor_type") for info in outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("runtime", choices=BACKENDS)
    parser.add_argument("--run", help="a command with {input} and {output}")
    parser.add_argument("--python", default=sys.executable, help="one that has the runtime")
    args = parser.parse_args()
    counts: Counter[str] = Counter()
    for path in filter(_has_only_tensors, sorted(args.corpus.glob(f"*/{MODEL}"))):
        with (
            tempfile.TemporaryDirectory() as scratch,
            closing(Runtime(args.runtime, args.python)) as runtime,
        ):
            outcome = verdict(path.parent, runtime, args.run, Path(scratch))
        counts[outcome] += 1
        print(f"{path.parent.name}: {outcome}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
