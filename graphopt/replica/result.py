"""The entry points. The analysis itself is loaded and run only when an answer needs it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from graphopt.findings import Finding
from graphopt.inference import Inference
from graphopt.ir import Model, Node, Value
from graphopt.ops import Effect
from graphopt.replica.options import ReplicaOptions
from graphopt.replica.reproducibility import describe_reproducibility, survey

if TYPE_CHECKING:
    from graphopt.replica.analysis import Analysis
    from graphopt.replica.equality import Equality
    from graphopt.replica.exchanges import Exchange

_NO_OPTIONS = ReplicaOptions()


class Replicas:
    """Facts about the first rank's variables, valid until the model is edited.

    `distributed` and `summary` cost an ordinary model one cheap sweep. The rest runs the analysis.
    """

    def __init__(self, ranks: Sequence[Inference], options: ReplicaOptions, edited: bool) -> None:
        self._ranks = ranks
        self._options = options
        self._edited = edited
        self._effects = survey(ranks[0])
        self.distributed = bool(
            len(ranks) > 1
            or self._effects & (Effect.COLLECTIVE | Effect.WRITES)
            or ranks[0].model.source.training_info
        )
        # Whether there is more to report than the summary.
        self.detailed = self.distributed or options != _NO_OPTIONS

    @cached_property
    def _analysis(self) -> Analysis:
        from graphopt.replica.analysis import Analysis

        return Analysis(self._ranks, self._options, self._edited)

    @cached_property
    def summary(self) -> list[str]:
        if self.detailed:
            return self._analysis.summary()
        return describe_reproducibility(self._ranks[0], self._effects)

    @property
    def count(self) -> int | None:
        """The number of replicas, if the user or the files say."""
        return self._analysis.program.count

    @property
    def assumptions(self) -> list[str]:
        from graphopt.replica.explanations import assumptions_of

        return assumptions_of(self._analysis.sweep, self._analysis.declarations)

    @property
    def shards(self) -> list[str]:
        """The constants that differ between the rank files."""
        return [value.name for value in self._analysis.sweep.seeds.shards]

    @cached_property
    def findings(self) -> list[Finding]:
        return list(self._analysis.findings())

    @property
    def redundant(self) -> list[Exchange]:
        """The collectives whose inputs are equal by the files and the declarations alone."""
        return self._analysis.provably_redundant

    def value(self, variable: Value) -> Equality:
        """What holds whenever the variable exists, in every step."""
        return self._analysis.value(variable)

    def before(self, variable: Value, node: Node) -> Equality:
        """What holds when the node reads the variable."""
        return self._analysis.value_at(variable, node, done=False)

    def at(self, variable: Value, node: Node) -> Equality:
        """What holds once the node has run, and has made its writes."""
        return self._analysis.value_at(variable, node, done=True)

    def final(self, variable: Value) -> Equality:
        """What holds at the end of every step."""
        return self._analysis.value_at(variable, None, done=True)

    def shape(self, variable: Value) -> Equality:
        return self._analysis.shape(variable)

    def explain(self, variable: Value) -> list[str]:
        """A few lines, from the source of the difference to the variable."""
        return self._analysis.explain(variable)

    def twins(self, node: Node) -> Sequence[Node]:
        """The node in each rank."""
        return self._analysis.program.twins(node)


def analyze_replicas(
    ranks: Sequence[Inference], options: ReplicaOptions = _NO_OPTIONS, *, edited: bool = False
) -> Replicas:
    """One inference for each file; several are the ranks of one model, in order.

    Raises UsageError for options that don't fit. `edited` excuses names that passes have removed.
    """
    replicas = Replicas(ranks, options, edited)
    if replicas.detailed:
        _ = replicas.count
    return replicas


def protect_shards(models: Sequence[Model], options: ReplicaOptions = _NO_OPTIONS) -> None:
    """Before any pass: mark what differs between ranks, and what the options name, as off limits.

    Raises ModelError if the files aren't built alike, and UsageError for options that don't fit.
    """
    keys = (entry.key for entry in models[0].source.metadata_props)
    grouped = any(isinstance(key, str) and key.startswith("__comm_group") for key in keys)
    if len(models) > 1 or options != _NO_OPTIONS or grouped:
        from graphopt.replica.protection import protect_differences

        protect_differences(models, options)
