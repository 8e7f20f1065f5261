"""The report: plain data, from which every format is rendered.

The JSON form has exactly these fields, and its schema is generated from them. Users store
reports and script against them, so fields are only ever added.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from graphopt.findings import Finding, GraphoptError
from graphopt.version import __version__

SCHEMA_VERSION = 1

Kind: TypeAlias = Literal["CONST", "RT_STATIC", "NO_DESC", "MISSING_INP", "FAILED"]
Size: TypeAlias = int | str
Agreement: TypeAlias = Literal["equal", "differs"] | list[list[int]]


class Missing(NamedTuple):
    """A shape or value that would help to make a shape known."""

    name: str
    needs: Literal["shape", "value"]


class Variable(NamedTuple):
    """What is known of one variable. `shape` is null for an unknown rank."""

    name: str
    dtype: str | None
    shape: list[Size] | None
    shape_kind: Kind
    value_kind: Kind
    missing: list[Missing]
    replica: Agreement | None
    type: str
    node: str | None
    operator: str | None
    scope: str | None


class Summary(NamedTuple):
    """A model in numbers. Nodes are counted with subgraphs and functions, without Constant."""

    ir_version: int
    opsets: dict[str, int]
    nodes: int
    operators: dict[str, int]
    file_bytes: int | None


class BlockedGroup(NamedTuple):
    """Shapes that are unknown for one reason. `path` leads from that cause to an effect."""

    variable: str
    node: str | None
    operator: str | None
    reason: str
    missing: list[Missing]
    blocks: int
    hint: str
    path: list[str]


class Constraint(NamedTuple):
    """A condition on the input dims, without which a node fails. It may spare empty inputs."""

    condition: str
    node: str
    operator: str
    unless_empty: bool


class LayerCost(NamedTuple):
    """A node's arithmetic, with that of its subgraphs. Null stands for unknown."""

    node: str
    operator: str
    multiply_adds: int | None


class HeldTensor(NamedTuple):
    """A variable that is in memory at the peak. Null stands for an unknown size."""

    name: str
    type: str
    bytes: int | None


class Costs(NamedTuple):
    """What a run takes. Memory, and `multiply_adds_at_sizes`, hold at the input dims in `sizes`."""

    parameters: int
    weight_bytes: int
    multiply_adds: Size
    multiply_adds_at_sizes: int
    peak_activation_bytes: int
    activation_bytes: list[int]
    sizes: dict[str, int]
    uncounted: list[str]
    unknown_nodes: int = 0
    unknown_variables: int = 0
    layers: tuple[LayerCost, ...] = ()
    peak_node: str | None = None
    peak_tensors: tuple[HeldTensor, ...] = ()


class NodeTime(NamedTuple):
    """A node of the graph that the runtime made of the model, and its share of a run."""

    node: str
    operator: str
    seconds: float
    share: float


class Timing(NamedTuple):
    """One model's runs. Half of them took from `low_seconds` to `high_seconds`."""

    model: str
    inputs: dict[str, list[int]]
    runs: int
    median_seconds: float
    low_seconds: float
    high_seconds: float
    ratio: float
    load_seconds: float
    peak_bytes: int | None
    file_bytes: int
    operators: dict[str, float]
    nodes: list[NodeTime]


class Benchmark(NamedTuple):
    """Models timed in turns. `threads` is null where the runtime chose."""

    runtime: str
    threads: int | None
    models: list[Timing]


class SweepRow(NamedTuple):
    """One combination of dims. `problem` says why the model can't run at it."""

    sizes: dict[str, int]
    valid: bool
    problem: str | None
    outputs: dict[str, list[Size] | None]
    multiply_adds: int | None
    peak_activation_bytes: int | None
    assumed_sizes: dict[str, int]


class PassResult(NamedTuple):
    """What one pass did. `nodes` is the change in their number; `seconds` needs --time-passes."""

    name: str
    changes: int
    nodes: int
    rules: dict[str, int]
    seconds: float | None


class Declined(NamedTuple):
    """Nodes that a rule left for one reason. `cure` has the options that would let it."""

    rule: str
    operator: str
    reason: str
    cure: str | None
    nodes: list[str]


class Trade(NamedTuple):
    """Something that the user gave up by name, such as an assumption or a lower precision."""

    option: str
    effect: str


class KeptLayer(NamedTuple):
    """A layer above the precision that was asked for. `error` is what it alone would cause."""

    node: str
    operator: str
    precision: str
    reason: str
    error: float | None


class Precision(NamedTuple):
    """How many layers got each precision. The outputs' errors are those of the verification."""

    asked: str
    layers: dict[str, int]
    kept: tuple[KeptLayer, ...]


class Optimization(NamedTuple):
    """What the passes did. The rest of the report describes the optimized model."""

    before: Summary
    passes: list[PassResult]
    analysis_seconds: dict[str, float]
    declined: tuple[Declined, ...] = ()


class ReplicaSummary(NamedTuple):
    """The outcome of the replica analysis, and what it rests on."""

    replicas: int | None
    distributed: bool
    summary: list[str]
    assumptions: list[str]
    shards: list[str]


class PlacedVariable(NamedTuple):
    """How a variable of the ranks relates to one of the original. `parts` has an entry a rank."""

    name: str
    kind: Literal["copy", "shard", "partial", "rearranged", "unknown"]
    original: str | None
    parts: list[str]


class Placements(NamedTuple):
    """Whether the ranks are proved to compute what the original does, and what that rests on."""

    proved: bool
    ranks: int
    assumptions: list[str]
    outputs: list[str]
    variables: list[PlacedVariable]


class Comparison(NamedTuple):
    """One tensor, compared over all runs."""

    name: str
    outcome: Literal["same", "different", "not verified"]
    error: float | None
    note: str | None
    relative_error: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None


class ErrorGrowth(NamedTuple):
    """The relative error before a node, and after it. In JSON, an infinite one is null."""

    node: str
    before: float
    after: float | None


class Verification(NamedTuple):
    """Two models on ONNX Runtime. `runs` has the input dims of each run."""

    outcome: Literal["passed", "partial", "failed"]
    runs: list[dict[str, int]]
    outputs: list[Comparison]
    inner_tensors: int
    inner_compared: int = 0
    unexercised: tuple[str, ...] = ()
    layers: tuple[ErrorGrowth, ...] = ()
    approximate: bool = False


class Explanation(NamedTuple):
    """A statement, and the statements behind it."""

    text: str
    children: list[Explanation]


class Difference(NamedTuple):
    """One way in which two models differ. Null stands for 'has no such thing'."""

    aspect: Literal["input", "output", "opset", "size", "operator", "shape"]
    name: str
    before: Size | None
    after: Size | None


class PassInfo(NamedTuple):
    """A registered pass. `rules` gives each rule's summary."""

    name: str
    summary: str
    default: bool
    changes_structure: bool
    needs: list[str]
    provides: list[str]
    preserves: list[str]
    operator_attributes: list[str]
    rules: dict[str, str]


@dataclass(repr=False, eq=False)
class Report:
    """The outcome of one command.

    `other_models` are the further ranks, or the second of two that are compared. `reports` has
    one report for each model, where `infer` got several.
    """

    command: str
    model: str | None = None
    other_models: list[str] = field(default_factory=list)
    schema_version: int = SCHEMA_VERSION
    graphopt_version: str = __version__
    exit_code: int = 0
    written: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    blocked: list[BlockedGroup] = field(default_factory=list)
    summary: Summary | None = None
    shape_kinds: dict[str, int] = field(default_factory=dict)
    inputs: list[Variable] = field(default_factory=list)
    outputs: list[Variable] = field(default_factory=list)
    constraints: list[Constraint] = field(default_factory=list)
    costs: Costs | None = None
    sweep: list[SweepRow] | None = None
    optimization: Optimization | None = None
    trades: list[Trade] = field(default_factory=list)
    precision: Precision | None = None
    replicas: ReplicaSummary | None = None
    placements: Placements | None = None
    verification: Verification | None = None
    benchmark: Benchmark | None = None
    explanation: Explanation | None = None
    differences: list[Difference] | None = None
    passes: list[PassInfo] | None = None
    reports: list[Report] | None = None
    _list_variables: Callable[[], list[Variable]] = list

    @classmethod
    def of_error(cls, command: str, model: str | None, error: GraphoptError) -> Report:
        finding = Finding(error.code, "error", str(error))
        return cls(command, model, exit_code=int(error.exit_code), findings=[finding])

    @cached_property
    def variables(self) -> list[Variable]:
        """Made on first use: a terminal report of a large model doesn't need them."""
        return self._list_variables()

    def __repr__(self) -> str:
        return f"<Report of {self.command}: exit code {self.exit_code}>"

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "variables": self.variables, "_list_variables": list}

    def detached(self) -> Report:
        """A complete copy that no longer holds on to the model."""
        return copy(self)
