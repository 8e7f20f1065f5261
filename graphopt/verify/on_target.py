"""Running a model on the runtime that it was written for, and finding where that one departs."""

from __future__ import annotations

import bisect
import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from graphopt.findings import Code, Finding, VerificationError
from graphopt.inference import Inference
from graphopt.io import Annotations, write_model
from graphopt.ir import DType, Model, Node, Value
from graphopt.runtimes import Target
from graphopt.runtimes.process import Feed, RunError, Runtime, require_runtime
from graphopt.verify import survey
from graphopt.verify.measuring import relative_error
from graphopt.verify.options import VerifyOptions
from graphopt.verify.tally import failure

# Another runtime has other kernels throughout, so it gets this many times the usual tolerance.
_SLACK = 10
_QUANTIZED_ERROR = 5e-2  # A difference in rounding can move a quantized number by a whole step.


class _Trouble(NamedTuple):
    text: str  # Words that follow the runtime's name.
    variable: str | None = None


def check_on_target(
    model: Model,
    annotations: Annotations,
    feeds: Callable[[], Sequence[Feed]],
    target: Target,
    options: VerifyOptions,
    chaotic: Collection[str] = (),
) -> Finding:
    """An error unless the target's runtime gives what ONNX Runtime gives for the same model."""
    if target.runtime is None:
        message = f"the result wasn't run on {target.name} itself, which graphopt can't start"
        return Finding(Code.NOT_RUN_ON_TARGET, "note", message)
    try:
        require_runtime(target.runtime)
    except VerificationError as error:
        message = f"the result wasn't run on {target.name} itself"
        return Finding(Code.NOT_RUN_ON_TARGET, "warning", message, hint=str(error))
    with (
        tempfile.TemporaryDirectory(prefix="graphopt-") as folder,
        closing(Runtime()) as judge,
        closing(Runtime(target.runtime)) as runtime,
    ):
        path, title = Path(folder, "model.onnx"), runtime.backend.title
        write_model(model, path, annotations, external_data=target.external_data)
        race = _Race(model, path, judge, runtime, _limit(model, options))
        race.unjudged.update(chaotic)
        for feed in feeds():
            if trouble := race.trouble(path, feed, [port.name for port in model.graph.ports]):
                return _located(race, feed, failure(f"{title} {trouble.text}"))
    if not race.compared:
        message = f"{title} runs the result, but its outputs are random or chaotic"
        return Finding(Code.PARTLY_VERIFIED, "warning", message)
    message = f"{title} runs the result too, with a relative error of {race.worst:.1e}"
    return Finding(Code.RAN_ON_TARGET, "note", message)


def _limit(model: Model, options: VerifyOptions) -> float:
    if (asked := options.max_error or options.rtol) is not None:
        return asked
    if any("Quantize" in node.op_type for node in model.graph.walk()):
        return _QUANTIZED_ERROR
    with closing(Inference(model)) as inference:
        least = survey.least_precise(inference)
    # Not every runtime has float64.
    return min(_SLACK * max(survey.RTOL[least], survey.RTOL[DType.FLOAT]), _QUANTIZED_ERROR)


class _Race:
    """A model, or its first nodes, on both runtimes."""

    def __init__(
        self, model: Model, path: Path, judge: Runtime, runtime: Runtime, limit: float
    ) -> None:
        self.nodes = list(model.graph)
        self.path = path
        self.judge, self.runtime = judge, runtime
        self.limit = limit
        self.unjudged = survey.random_values(model.graph)
        self.compared = 0
        self.worst = 0.0

    def trouble(self, path: Path, feed: Feed, outputs: list[str]) -> _Trouble | None:
        fresh = path != self.path
        expected = self.judge.run(path, feed, fresh=fresh)
        try:
            actual = self.runtime.run(path, feed, fresh=fresh, outputs=outputs)
        except RunError as error:
            return _Trouble(f"doesn't {'load' if error.loading else 'run'} the result: {error}")
        for name in (name for name in outputs if name not in self.unjudged):
            gap = relative_error(expected[name], self._like(actual[name], expected[name]))
            self.compared, self.worst = self.compared + 1, max(self.worst, gap)
            if gap > self.limit:
                how = (
                    f"a relative error of {gap:.2g}"
                    if np.isfinite(gap)
                    else "another shape, or NaN"
                )
                return _Trouble(f"gives another '{name}' than ONNX Runtime: {how}", name)
        return None

    def _like(self, actual: Any, expected: Any) -> Any:
        if self.runtime.backend.keeps_types or np.size(actual) != np.size(expected):
            return actual
        return actual.reshape(expected.shape).astype(expected.dtype)

    def trouble_up_to(self, last: int, feed: Feed) -> _Trouble | None:
        """With the nodes up to this one, whose results count as far as later nodes read them."""
        kept = set(self.nodes[: last + 1])
        whole = onnx.load(self.path, load_external_data=False)
        graph = whole.graph
        declared = {info.name: info for info in (*graph.value_info, *graph.output)}
        outputs = [
            value.name
            for node in self.nodes[: last + 1]
            for value in node.outputs
            if value.name in declared and _leaves(value, kept)
        ]
        if not outputs:
            return None
        infos = [declared[name] for name in outputs]
        read = {value.name for node in kept for value in (*node.inputs, *node.captures())}
        part = onnx.helper.make_graph(
            graph.node[: last + 1],
            graph.name,
            [info for info in graph.input if info.name in read],
            infos,
            [tensor for tensor in graph.initializer if tensor.name in read],
        )
        whole.graph.CopyFrom(part)
        path = self.path.with_name("part.onnx")
        path.write_bytes(whole.SerializeToString())
        return self.trouble(path, {name: feed[name] for name in feed.keys() & read}, outputs)


def _leaves(value: Value, kept: set[Node]) -> bool:
    return any(user not in kept for user in value.users)


def _located(race: _Race, feed: Feed, finding: Finding) -> Finding:
    """With the first layer that differs, found by bisection."""
    troubles: dict[int, _Trouble | None] = {}

    def differs(last: int) -> bool:
        troubles[last] = race.trouble_up_to(last, feed)
        return troubles[last] is not None

    index = bisect.bisect_left(range(len(race.nodes)), True, key=differs)
    if (trouble := troubles.get(index)) is None:
        return finding
    node = race.nodes[index]
    return finding._replace(
        node=node.label,
        operator=node.key,
        variable=trouble.variable,
        details=(f"the first layer that differs is {node.title}", f"there it {trouble.text}"),
        hint=f"--forbid-op {node.key} writes it in other operators, where that can be done",
    )
