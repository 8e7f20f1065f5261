"""From what the other layers found to the report's plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from graphopt.findings import Code
from graphopt.inference import Inference, Kind, blocked_groups, classify, constraints, diagnose
from graphopt.inference.explain.training import training_modes
from graphopt.io import stored_size
from graphopt.ir import Graph, Shape, TensorType, Type, Value
from graphopt.ops import Need
from graphopt.options.assumptions import Assumption
from graphopt.report import model as data
from graphopt.report.declined import declined_of
from graphopt.report.model import Report
from graphopt.report.wording import shape_text
from graphopt.symbolic import Dim

if TYPE_CHECKING:
    from graphopt.inference.explain.blocking import Blocked
    from graphopt.pipeline import Step, Timer
    from graphopt.replica import Replicas
    from graphopt.rewrite import Journal
    from graphopt.verify.tally import Verdict


def examination(command: str, inference: Inference) -> Report:
    """A report with what is wrong with a model as it was read, and what it demands."""
    model = inference.model
    findings = [f for f in model.findings if f.code is not Code.REPAIRED] + diagnose(inference)
    if any(finding.severity == "error" for finding in findings):
        from graphopt.prepare.repairs.mending import with_cures

        findings = with_cures(findings, inference)
    if command != "replicas":  # Which is about training.
        findings += training_modes(inference)
    return Report(
        command,
        None if model.path is None else str(model.path),
        findings=findings,
        trades=[
            data.Trade("--repair", f.message) for f in model.findings if f.code is Code.REPAIRED
        ],
        summary=summary_of(inference, stored_size(model)),
        constraints=constraints_of(inference),
    )


def add_other_ranks(report: Report, ranks: Iterable[Inference]) -> None:
    """Add the findings that the first rank doesn't have too."""
    for inference in ranks:
        report.other_models += [str(inference.model.path)] if inference.model.path else []
        found = inference.model.findings + diagnose(inference)
        report.findings += [finding for finding in found if finding not in report.findings]


def describe(report: Report, inference: Inference, replicas: Replicas | None = None) -> None:
    """Fill in what is known of a model's variables."""
    graph = inference.model.graph
    variables = _Variables(inference, replicas)
    report.shape_kinds = dict(Counter(shape.value for shape, _ in variables.kinds.values()))
    detailed = replicas is not None and (replicas.detailed or report.command == "replicas")
    report.inputs = [variables.one(value, detailed) for value in graph.inputs]
    report.outputs = [variables.one(value, detailed) for value in graph.outputs]
    report._list_variables = variables.all
    report.blocked = [
        data.BlockedGroup(
            group.origin.name,
            group.node.label if group.node else None,
            group.node.key if group.node else None,
            group.reason,
            _missing(group.missing),
            len(group.variables),
            _hint_when_optimizing(group, graph) if report.command == "run-passes" else group.hint,
            list(group.path),
        )
        for group in blocked_groups(inference)
    ]
    if replicas is not None:
        report.replicas = data.ReplicaSummary(
            replicas.count if detailed else None,
            replicas.distributed,
            replicas.summary,
            replicas.assumptions if detailed else [],
            replicas.shards if detailed else [],
        )
        report.findings += replicas.findings if detailed else []


def _hint_when_optimizing(group: Blocked, graph: Graph) -> str:
    """Pins of inner variables are what-ifs, which only `infer` and `explain` take."""
    is_usable = "--ops" in group.hint or "--outputs" in group.hint
    if is_usable or all(need.variable in graph.inputs for need in group.missing):
        return group.hint
    return (
        "see graphopt explain for the inputs behind it, or cut the model with --inputs or --outputs"
    )


def summary_of(inference: Inference, file_bytes: int | None) -> data.Summary:
    model = inference.model
    operators = Counter(node.key for node in inference.nodes() if node.function is None)
    del operators["Constant"]
    opsets = {domain or "ai.onnx": version for domain, version in model.opsets.items()}
    by_name = dict(sorted(operators.items()))
    return data.Summary(model.ir_version, opsets, operators.total(), by_name, file_bytes)


def trades_of(assumed: Assumption) -> list[data.Trade]:
    return [data.Trade(f"--assume {each.label}", each.meaning) for each in assumed]


def constraints_of(inference: Inference) -> list[data.Constraint]:
    return [
        data.Constraint(found.text, found.node.label, found.node.key, found.non_empty)
        for found in constraints(inference)
    ]


def costs_of(inference: Inference) -> data.Costs:
    from graphopt.inference.costing import costs

    found = costs(inference)
    return data.Costs(
        found.parameters,
        found.weight_bytes,
        _size(inference, found.multiply_adds),
        found.multiply_adds_at_sizes,
        found.peak_bytes,
        list(found.live_bytes),
        dict(found.sizes),
        list(found.uncounted),
        found.unknown_nodes,
        found.unknown_variables,
        tuple(data.LayerCost(node.label, node.op_type, count) for node, count in found.layers),
        None if found.peak_node is None else found.peak_node.label,
        tuple(
            data.HeldTensor(value.name, _type_text(inference, inference.fact(value).type), size)
            for value, size in found.peak_values
        ),
    )


def sweep_of(inference: Inference, axes: Mapping[str, Sequence[int]]) -> list[data.SweepRow]:
    from graphopt.inference.pins.what_if import sweep

    return [
        data.SweepRow(
            {name: int(size) for name, size in row.sizes.items()},
            row.problem is None,
            row.problem,
            {n: shape_of(inference, getattr(t, "shape", None)) for n, t in row.outputs.items()},
            row.multiply_adds,
            row.peak_bytes,
            dict(row.costs.sizes) if row.costs else {},
        )
        for row in sweep(inference, axes)
    ]


def add_verdict(report: Report, verdict: Verdict) -> None:
    outputs = [data.Comparison(*output) for output in verdict.outputs]
    report.verification = data.Verification(
        verdict.outcome,
        list(verdict.runs),
        outputs,
        verdict.inner_tensors,
        verdict.inner_compared,
        tuple(verdict.unexercised),
        tuple(data.ErrorGrowth(*layer) for layer in verdict.layers),
        verdict.approximate,
    )
    report.findings += verdict.findings


def optimization_of(
    before: data.Summary, steps: Sequence[Step], journal: Journal, timer: Timer | None
) -> data.Optimization:
    rules: dict[str, Counter[str | None]] = {e.name: Counter() for step in steps for e in step}
    for change in journal.changes:
        rules.setdefault(change.pass_name, Counter())[change.rule] += 1
    passes = [
        data.PassResult(
            name,
            fired.total(),
            journal.nodes_by_pass[name],
            {rule: count for rule, count in fired.most_common() if rule is not None},
            None if timer is None else timer.passes.get(name, 0.0),
        )
        for name, fired in rules.items()
    ]
    seconds = {} if timer is None else timer.analyses
    return data.Optimization(before, passes, seconds, tuple(declined_of(journal)))


class _Variables:
    def __init__(self, inference: Inference, replicas: Replicas | None) -> None:
        self.inference = inference
        self.replicas = replicas
        self.kinds = classify(inference)
        self.types: dict[Type, tuple[str | None, list[data.Size] | None, str]] = {}

    def all(self) -> list[data.Variable]:
        return [self.one(value, True) for value in self.kinds]

    def one(self, value: Value, with_replica: bool) -> data.Variable:
        inference, node = self.inference, value.producer
        shape_kind, value_kind = self.kinds.get(value, (Kind.FAILED, Kind.FAILED))
        dtype, shape, text = self._type(inference.fact(value).type)
        around = inference.node_around(value.graph)
        replicas = self.replicas if with_replica else None
        return data.Variable(
            name=value.name,
            dtype=dtype,
            shape=None if shape is None else list(shape),
            shape_kind=shape_kind.value,
            value_kind=value_kind.value,
            missing=_missing(inference.missing(value)) if shape_kind is Kind.MISSING_INP else [],
            replica=None if replicas is None else replicas.value(value).to_json(),
            type=text,
            node=None if node is None else node.label,
            operator=None if node is None else node.key,
            scope=None if around is None else around.label,
        )

    def _type(self, type_: Type) -> tuple[str | None, list[data.Size] | None, str]:
        if not isinstance(type_, TensorType):
            return str(type_).partition("(")[0], None, str(type_)
        if type_ not in self.types:
            shape = shape_of(self.inference, type_.shape)
            dtype = str(type_.dtype) if type_.dtype else None
            self.types[type_] = dtype, shape, _type_text(self.inference, type_)
        return self.types[type_]


def _type_text(inference: Inference, type_: Type) -> str:
    if not isinstance(type_, TensorType):
        return str(type_)
    return f"{type_.dtype}{shape_text(shape_of(inference, type_.shape))}"


def _missing(needs: Iterable[Need]) -> list[data.Missing]:
    return sorted(data.Missing(need.variable.name, need.what) for need in needs)


def shape_of(inference: Inference, shape: Shape | None) -> list[data.Size] | None:
    return None if shape is None else [_size(inference, dim) for dim in shape]


def _size(inference: Inference, dim: Dim) -> data.Size:
    return dim if isinstance(dim, int) else inference.symbols.text(dim)
