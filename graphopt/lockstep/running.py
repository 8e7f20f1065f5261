"""All ranks together, standing in for one model on one runtime."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from onnx import ValueInfoProto, helper

from graphopt.findings import Code, Finding
from graphopt.io import Annotations, read_model
from graphopt.ir import Model
from graphopt.lockstep.collectives import exchange_arrays
from graphopt.lockstep.program import Program
from graphopt.lockstep.stretches import Stage
from graphopt.replica.rendezvous import StuckError, run_together
from graphopt.runtimes.process import Feed, Results, RunError, Runtime

Ranks: TypeAlias = Sequence[tuple[Model, Annotations | None]]
_ALL_STRETCHES = 1 << 20


class Lockstep(Runtime):
    """`share` gives each rank's feed. `collect` names the results, given each rank's outputs."""

    def __init__(
        self,
        ranks: Ranks,
        share: Callable[[Feed], list[Feed]],
        collect: Callable[[list[list[Any]]], Results],
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__()
        self.stuck: Finding | None = None  # Why the last run didn't end.
        self._share, self._collect = share, collect
        self._runtime = runtime or Runtime()
        self._runtime.open_models = _ALL_STRETCHES
        self._folder = tempfile.TemporaryDirectory(prefix="graphopt-")
        stages = {
            model: Stage(model, types, Path(self._folder.name, f"rank{number}"), self._runtime)
            for number, (model, types) in enumerate(dict(ranks).items())
        }
        self._programs = [Program(stages[m], rank, len(ranks)) for rank, (m, _) in enumerate(ranks)]

    def run(
        self, model: Path, feed: Feed, *, fresh: bool = False, outputs: Sequence[str] = ()
    ) -> Results:
        """The file is only a stand-in, and isn't read."""
        self.stuck = None
        feeds = zip(self._programs, self._share(feed), strict=True)
        try:
            results = run_together([program.run(own) for program, own in feeds], exchange_arrays)
        except StuckError as error:
            self.stuck = error.finding
            raise RunError(f"at {error.node.title}, {error}", loading=False) from None
        return self._collect(results)

    def findings(self) -> list[Finding]:
        found = [self.stuck] if self.stuck else []
        if guessed := sorted({name for each in self._programs for name in each.guessed_groups}):
            message = "the launcher decides who is in its group; it was run with all ranks"
            found.append(Finding(Code.AMBIGUOUS_COLLECTIVE, "warning", message, node=guessed[0]))
        return found

    def close(self) -> None:
        self._runtime.close()
        self._folder.cleanup()


def memory_limit() -> float:
    """The bytes that this machine, and the container if there is one, can hold."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):  # Not every system tells.
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def stand_in(model: Model) -> Model:
    """A model that takes the same inputs, and shows nothing of how it computes."""
    graph = model.graph
    inputs = [value.info for value in graph.inputs if value.initializer is None and value.info]
    outputs = [ValueInfoProto(name=f"ranks:{port.name}") for port in graph.ports]
    reads, makes = ([info.name for info in infos] for infos in (inputs, outputs))
    node = helper.make_node("Ranks", reads, makes, domain="graphopt")
    opsets = [helper.make_opsetid("", model.opset or 1), helper.make_opsetid("graphopt", 1)]
    proto = helper.make_graph([node], "ranks", inputs, outputs)
    return read_model(helper.make_model(proto, opset_imports=opsets, ir_version=model.ir_version))
