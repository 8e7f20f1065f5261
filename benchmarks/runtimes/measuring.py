"""Running probes on a runtime, and turning the outcomes into the limits of each operator."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import defs
from onnx.reference import ReferenceEvaluator

from benchmarks.runtimes.contexts import CONTAINERS, NEIGHBOURS
from benchmarks.runtimes.probes import Probe, Snippet, Trial
from benchmarks.runtimes.samples import FORMS, PLAIN
from graphopt.ir import DType
from graphopt.ops.core.signatures import has_function_body
from graphopt.runtimes.process import RunError, Runtime

OLDEST_OPSET = 7
TYPES = [dtype for dtype in DType if dtype and not dtype.label.startswith("complex")]
_USUAL_TYPES = (DType.FLOAT, DType.INT32, DType.BOOL, DType.UINT8)
_COARSE_TYPES = (DType.FLOAT16, DType.BFLOAT16)


class Bench:
    """A runtime under test. It passes a trial if it gives what the current ONNX Runtime does."""

    def __init__(self, runtime: Runtime, folder: Path, *, is_judge: bool = False) -> None:
        self.runtime = runtime
        self.judge = runtime if is_judge else Runtime()
        self.path = folder / "probe.onnx"
        self.complaint = ""  # About the last trial that failed.

    def passes(self, trial: Trial, tolerance: float = 1e-4, *, external_data: bool = False) -> bool:
        onnx.save(trial.model, self.path, save_as_external_data=external_data, size_threshold=0)
        try:
            actual = self._run(self.runtime, trial)
        except RunError as error:
            self.complaint = str(error)
            return False
        self.complaint = "wrong result"
        expected = self._expected(trial, actual)
        exact = self.runtime.backend.keeps_types
        return all(_agree(a, b, tolerance, exact) for a, b in zip(expected, actual, strict=True))

    def _run(self, runtime: Runtime, trial: Trial) -> list[Any]:
        results = runtime.run(self.path, trial.feed, fresh=True, outputs=trial.outputs)
        return list(results.values())

    def _expected(self, trial: Trial, actual: list[Any]) -> Sequence[Any]:
        nodes = trial.model.graph.node
        if any(node.op_type.startswith(("Random", "Bernoulli", "Multinomial")) for node in nodes):
            return actual
        if nodes[-1].op_type == "ReduceLogSumExp" and np.isinf(actual[0]).any():
            return list(ReferenceEvaluator(trial.model).run(None, trial.feed))  # It may overflow.
        if self.judge is not self.runtime:
            try:
                return self._run(self.judge, trial)
            except RunError:
                pass
        elif not any(a.name == "to" and a.i == DType.STRING for n in nodes for a in n.attribute):
            return actual  # It defines what is right, except that it loses strings.
        try:
            return trial.expected or list(ReferenceEvaluator(trial.model).run(None, trial.feed))
        except Exception:  # The reference doesn't cover every type.
            return actual

    def takes(self, probe: Probe | Snippet, opset: int, dtype: DType) -> bool | None:
        """None where the specification doesn't allow the probe."""
        trial = probe.trial(opset, dtype)
        return trial and self.passes(trial, 3e-2 if dtype in _COARSE_TYPES else 1e-4)


def _agree(expected: Any, actual: Any, tolerance: float, exact: bool) -> bool:
    if not isinstance(expected, np.ndarray) or expected.dtype.kind not in "fiub":
        return str(expected) == str(actual)
    if not isinstance(actual, np.ndarray):
        return False
    # OpenCV has no tensor of fewer than two dims.
    shape = actual.shape if exact or expected.ndim > 1 else expected.shape
    if shape != expected.shape or actual.size != expected.size:
        return False
    a, b = expected.astype(float).ravel(), actual.astype(float).ravel()
    scale = np.abs(a[np.isfinite(a)]).max(initial=1e-3)
    return bool(np.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True))


@cache
def versions_of(op_type: str) -> list[int]:
    """The opsets in which the operator has a new schema, or a new function body to fall back on."""
    history = [
        s for s in defs.get_all_schemas_with_history() if (s.name, s.domain) == (op_type, "")
    ]
    starts = (
        opset
        for s in history
        for opset in (s.since_version, *s.function_opset_versions)  # type: ignore[attr-defined]
        if not s.deprecated
    )
    return sorted({max(opset, OLDEST_OPSET) for opset in starts})


def limits_of(
    op_type: str, bench: Bench, newest: int, types: Sequence[DType], every_version: bool
) -> list[dict[str, Any]]:
    """One entry for each version of the operator that can be tried, up to the opset `newest`."""
    entries: list[dict[str, Any]] = []
    opsets = {opset for opset in versions_of(op_type) if opset <= newest}
    if every_version and opsets and op_type in PLAIN:
        opsets.update(_turning_points(PLAIN[op_type], bench, range(min(opsets), newest + 1)))
    for opset in sorted(opsets, reverse=True):
        if op_type in PLAIN:
            # Types are many, and only ONNX Runtime has other kernels for each version.
            later = next((e for e in entries if "missing" not in e and not every_version), None)
            entry = _probed(PLAIN[op_type], bench, opset, types, later)
        else:
            trials = _trials(op_type, opset)
            passed = any(bench.passes(trial, 1e-3) for trial in trials)
            entry = {} if passed else {"missing": True} if trials else None
        if entry is not None:
            entries.append({"since": opset, **entry})
    return entries[::-1]


def _turning_points(probe: Probe, bench: Bench, opsets: range) -> list[int]:
    """An operator without a kernel may come and go with its function body, within one version."""
    if not has_function_body(defs.get_schema(probe.op_type)):
        return []
    taken = {opset: bench.takes(probe, opset, DType.FLOAT) for opset in opsets}
    return [opset for opset in opsets[1:] if taken[opset] != taken[opset - 1]]


def _probed(
    probe: Probe, bench: Bench, opset: int, types: Sequence[DType], later: dict[str, Any] | None
) -> dict[str, Any] | None:
    valid = [dtype for dtype in _USUAL_TYPES if probe.trial(opset, dtype)]
    if not valid:
        return None
    # Of these, only Range is for integers as much as for floats.
    tried = valid[: 2 if probe.op_type == "Range" else 1]
    if (usual := next((t for t in tried if bench.takes(probe, opset, t)), None)) is None:
        return {"missing": True}
    entry: dict[str, Any] = {}
    if later is not None:
        entry |= {"types": later["types"]} if "types" in later else {}
    elif probe.dtype is None:
        taken = {dtype: bench.takes(probe, opset, dtype) for dtype in types}
        if False in taken.values():
            entry["types"] = [str(dtype) for dtype in types if taken[dtype]]
    variants: list[tuple[str, Probe | Snippet]] = [
        *FORMS[probe.op_type],
        *NEIGHBOURS.get(probe.op_type, ()),
    ]
    refused = [
        text
        for text, variant in variants
        if ("types" not in entry or str(variant.dtype or usual) in entry["types"])
        and bench.takes(variant, opset, usual) is False
        and not _lacks_a_part(variant, bench, opset)
    ]
    # These read memory that isn't theirs, so one run may pass by luck.
    patterns = {text for text, _ in NEIGHBOURS.get(probe.op_type, ())}
    refused += [text for text in (later or {}).get("forbid-form", ()) if text in patterns]
    # A form that only narrows another says nothing more.
    clauses = [set(text.split(" and ")) for text in refused]
    refused = [
        t for t, own in zip(refused, clauses, strict=True) if not any(c < own for c in clauses)
    ]
    in_order = [text for text in dict(variants) if text in refused]
    return entry | ({"forbid-form": in_order} if refused else {})


def _lacks_a_part(variant: Probe | Snippet, bench: Bench, opset: int) -> bool:
    """Whether a probe of several nodes fails for want of an operator, which says nothing new."""
    trial = variant.trial(opset, DType.FLOAT) if isinstance(variant, Snippet) else None
    keys = sorted(PLAIN.keys() & {node.op_type for node in trial.model.graph.node}) if trial else ()
    return any(bench.takes(PLAIN[key], opset, DType.FLOAT) is False for key in keys)


def _trials(op_type: str, opset: int) -> list[Trial]:
    if op_type not in CONTAINERS:
        return list(itertools.islice(_conformance_trials(op_type, opset), 4))
    trial = CONTAINERS[op_type].trial(opset, DType.FLOAT)
    return [trial] if trial else []


@cache
def _conformance_cases() -> list[Any]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases() if "_expanded" not in case.name]


def _conformance_trials(op_type: str, opset: int) -> Iterator[Trial]:
    """ONNX's own cases of an operator, as far as they are valid in this opset."""
    for case in _conformance_cases():
        model = onnx.ModelProto()
        if case.model.graph.node[-1].op_type != op_type:
            continue
        model.CopyFrom(case.model)
        model.opset_import[0].version = opset
        model.ir_version = max(4, onnx.helper.find_min_ir_version_for(model.opset_import, True))
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            continue
        inputs, outputs = ([_array(a) for a in arrays] for arrays in case.data_sets[0])
        yield Trial(
            model, {v.name: a for v, a in zip(model.graph.input, inputs, strict=True)}, outputs
        )


def _array(data: Any) -> Any:
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic) else data
