"""Measure a runtime, and write its built-in target file.

python -m benchmarks.runtimes opencv4 [--python PYTHON_THAT_HAS_IT]
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import textwrap
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import defs

from benchmarks.runtimes import kernels
from benchmarks.runtimes.contexts import DEFAULT, EVERYWHERE, INTERFACES, REUSED_SETTING, STORED
from benchmarks.runtimes.measuring import OLDEST_OPSET, TYPES, Bench, limits_of, versions_of
from benchmarks.runtimes.probes import Probe, Snippet, Trial, x
from benchmarks.runtimes.samples import PLAIN
from graphopt.ir import DType
from graphopt.runtimes.files import FOLDER
from graphopt.runtimes.process import Runtime

BACKEND_OF = {
    "onnxruntime": "onnxruntime",
    "onnxruntime-1.15": "onnxruntime",
    "openvino": "openvino",
    "opencv4": "opencv",
}
HIGHEST_RANK = 8
_VERSION = """import importlib.metadata as m
print(m.version(m.packages_distributions()["{module}"][0]))"""
_CALL = """<ir_version: 8, opset_import: ["" : 17, "own" : 1]>
    g (float[2,3] x) => (float[2,3] y) { y = own.Twice(x) }
    <domain: "own", opset_import: ["" : 17]> Twice (a) => (b) { b = Add(a, a) }"""


def measure(name: str, bench: Bench, only: Sequence[str]) -> dict[str, Any]:
    is_onnxruntime = BACKEND_OF[name] == "onnxruntime"
    opsets = range(OLDEST_OPSET, defs.onnx_opset_version() + 1)
    # A release may accept an opset before it has the kernels of it.
    newest = max(opset for opset in opsets if bench.takes(PLAIN["Cast"], opset, DType.FLOAT))
    types = [dtype for dtype in TYPES if _has_type(dtype, bench, newest)]
    # The others compute in a type of their own choice, so the rare types would tell nothing.
    tried = [t for t in types if is_onnxruntime or (t.bits >= 8 and "float8" not in t.label)]
    standard = sorted({s.name for s in defs.get_all_schemas() if not s.domain} - {"Constant"})
    operators = _measured_before(name, standard) if only else {}
    for op_type in only or standard:
        print(op_type, end=" ", file=sys.stderr, flush=True)
        operators[op_type] = limits_of(op_type, bench, newest, tried, is_onnxruntime)
    operators = {k: v for k, v in sorted(operators.items()) if not all("missing" in e for e in v)}
    if not is_onnxruntime:  # They load any opset, but know only up to their newest operator.
        newest = max(versions_of(op_type)[0] for op_type in operators)
        operators = {k: [e for e in v if e["since"] <= newest] for k, v in operators.items()}
    call = Trial(onnx.parser.parse_model(_CALL), {"x": np.ones((2, 3), np.float32)})
    table = {
        "opset": newest,
        "ir-version": _newest_ir_version(bench),
        "functions": bench.passes(call),
        "external-data": bench.passes(_convolution(), external_data=True),
        "defaults": bench.takes(DEFAULT, newest, DType.FLOAT),
        "reused-settings": bench.takes(REUSED_SETTING, newest, DType.FLOAT),
        "types": [str(dtype) for dtype in types],
        "ranks": _ranks(bench),
        "input-types": _input_types(bench),
        "forbid-interface": _refused(INTERFACES, bench, newest),
        "forbid-form": _merged(_refused(EVERYWHERE, bench, newest)),
        "allow-op": list(operators),
        "operators": operators,
    }
    if name == "onnxruntime":
        kernels.add_registry(table)
    elif is_onnxruntime:  # It can't list its kernels.
        table["allow-op"] = [*operators, "ai.onnx.ml::*", "com.microsoft::*"]
    return {key: value for key, value in table.items() if value not in (None, [])}


def _measured_before(name: str, standard: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    table = tomllib.loads((FOLDER / f"{name}.toml").read_text())
    operators = {}
    for key in set(table["allow-op"]).intersection(standard):
        entry = table["operators"].get(key, {})
        entries = entry if isinstance(entry, list) else [entry]
        if "since" in entries[0]:
            entries.insert(0, {})
        operators[key] = [{"since": versions_of(key)[0], **entries[0]}, *entries[1:]]
    return operators


def _has_type(dtype: DType, bench: Bench, opset: int) -> bool:
    """A narrow float has to round, too."""
    if dtype.is_float and dtype.bits <= 8:
        return bool(bench.takes(PLAIN["Cast"].but(x(2, 3, low=0.5), to=dtype), opset, DType.FLOAT))
    return bool(bench.takes(PLAIN["Cast"], opset, dtype))


def _refused(probes: Mapping[str, Probe | Snippet], bench: Bench, opset: int) -> list[str]:
    return [
        text for text, probe in probes.items() if bench.takes(probe, opset, DType.FLOAT) is False
    ]


def _merged(forms: list[str]) -> list[str]:
    """Every run checks these on every new node, so the stored types become one form."""
    stored = [dtype for dtype in DType if STORED.format(dtype) in forms]
    others = [text for text in forms if text not in map(STORED.format, stored)]
    return [STORED.format("|".join(map(str, stored)))] * bool(stored) + others


def _input_types(bench: Bench) -> list[str] | None:
    """Of NumPy's numbers, those that can be fed."""
    native = [t for t in TYPES if t.numpy.kind in "fiub" and t.numpy.isbuiltin == 1]
    taken = []
    for dtype in native:
        trial = Probe("Neg", (x(2, 3),)).trial(13, dtype if dtype is DType.FLOAT else DType.INT32)
        assert trial is not None
        trial.model.graph.input[0].type.tensor_type.elem_type = dtype
        if bench.passes(trial._replace(feed={"v0": trial.feed["v0"].astype(dtype.numpy)})):
            taken.append(str(dtype))
    return None if len(taken) == len(native) else taken


def _convolution() -> Trial:
    trial = PLAIN["Conv"].trial(13, DType.FLOAT)
    assert trial is not None
    return trial


def _newest_ir_version(bench: Bench) -> int:
    trial = _convolution()
    trial.model.ir_version = onnx.IR_VERSION
    while not bench.passes(trial):
        trial.model.ir_version -= 1
    return int(trial.model.ir_version)


def _ranks(bench: Bench) -> list[int] | None:
    probes = [Probe("Add", (x(*[2] * rank),) * 2) for rank in range(HIGHEST_RANK + 1)]
    ranks = [rank for rank, probe in enumerate(probes) if bench.takes(probe, 13, DType.FLOAT)]
    return None if len(ranks) == len(probes) else ranks


def as_toml(table: dict[str, Any]) -> str:
    """Each operator gets one line, which the loader relies on."""
    lines = ["# Written by `python -m benchmarks.runtimes`, from runs on the runtime itself."]
    for key, value in table.items():
        if isinstance(value, list) and len(json.dumps(value)) > 80:
            items = [f"{json.dumps(item)}," for item in value]
            rows = items if key == "forbid-form" else textwrap.wrap(" ".join(items), 96)
            lines += [f"{key} = [", *(f"    {row}" for row in rows), "]"]
        elif key != "operators":
            lines.append(f"{key} = {_inline(value)}")
    lines += ["", "[operators]"]
    for key, entries in table["operators"].items():
        if changes := _changes(entries):
            lines.append(f"{_key(key)} = {_inline(changes if changes[1:] else changes[0])}")
    return "\n".join([*lines, ""])


def _changes(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those that differ from the one before. The first holds for older opsets too."""
    changes = []
    last: dict[str, Any] = {}
    for index, entry in enumerate(entries):
        limits = {key: value for key, value in entry.items() if key != "since"}
        if limits != last:
            changes.append(entry if index else limits)
        last = limits
    return changes


def _key(key: str) -> str:
    return json.dumps(key) if "." in key else key


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_inline(v)}" for k, v in value.items()) + " }"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list) else json.dumps(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=BACKEND_OF)
    parser.add_argument("--python", default=sys.executable, help="one that has the runtime")
    parser.add_argument("--only", nargs="+", default=[], help="measure just these operators again")
    args = parser.parse_args()
    runtime = Runtime(BACKEND_OF[args.target], args.python)
    module = runtime.backend.module
    asking = _VERSION.format(module=module)
    version = subprocess.check_output([args.python, "-c", asking], text=True).strip()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(runtime, Path(folder), is_judge=args.target == "onnxruntime")
        table = {
            "description": f"{runtime.backend.title} {version}, on the CPU",
            # An older release can't be installed beside the one that verifies.
            **({} if "-" in args.target else {"runtime": BACKEND_OF[args.target]}),
            **measure(args.target, bench, args.only),
        }
    (FOLDER / f"{args.target}.toml").write_text(as_toml(table))


if __name__ == "__main__":
    main()
