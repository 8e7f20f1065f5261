"""`graphopt explain`, `graphopt replicas` and `graphopt passes`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphopt.api.extensions import extended
from graphopt.findings import UsageError
from graphopt.gates import Gates
from graphopt.gates.checks import Gatekeeper
from graphopt.inference import Inference, Pins, find_variable, infer_model
from graphopt.io import stored_size
from graphopt.options.sharding import Sharding
from graphopt.prepare.repairs.tidying import read_tidied
from graphopt.replica import ReplicaOptions, Replicas, analyze_replicas
from graphopt.report import building
from graphopt.report.model import Explanation, PassInfo, Report


@contextmanager
def inferred(
    paths: Sequence[Path], ops: Sequence[str | os.PathLike[str]], trust_declared: bool, **pins: Any
) -> Iterator[list[Inference]]:
    with extended(ops):
        yield [infer_model(read_tidied(path), Pins(**pins), trust_declared) for path in paths]


def explain_variable(
    paths: Sequence[Path],
    name: str,
    options: ReplicaOptions,
    original: Path | None,
    sharding: Sharding,
    **knowledge: Any,
) -> Report:
    from graphopt.inference.explain.trees import explain

    if original is None and sharding != Sharding():
        raise UsageError("--split and --join do nothing without --original")
    with inferred(paths, **knowledge) as ranks:
        report = building.examination("explain", ranks[0])
        name = _subject(ranks[0], name)
        building.add_other_ranks(report, ranks[1:])
        explanation = _as_data(explain(ranks[0], name))
        replicas = analyze_replicas(ranks, options)
        building.describe(report, ranks[0], replicas if replicas.detailed else None)
        if replicas.detailed and (lines := _replica_lines(ranks[0], replicas, name)):
            causes = [Explanation(line, []) for line in lines]
            explanation.children.append(Explanation("across replicas", causes))
        if original is not None:
            from graphopt.commands.sharding import explain_placement

            sharding = sharding._replace(replicas=options.replicas)
            explanation.children.append(explain_placement(report, original, paths, sharding, name))
        report.explanation = explanation
        Gatekeeper(Gates()).judge(report)
        return report.detached()


def report_replicas(
    paths: Sequence[Path], options: ReplicaOptions, gates: Gates, **knowledge: Any
) -> Report:
    gatekeeper = Gatekeeper(gates)
    with inferred(paths, **knowledge) as ranks:
        report = building.examination("replicas", ranks[0])
        building.add_other_ranks(report, ranks[1:])
        building.describe(report, ranks[0], analyze_replicas(ranks, options))
        gatekeeper.judge(report)
        if gates.max_size is not None:
            gatekeeper.judge_again(report, max(stored_size(rank.model) for rank in ranks))
        return report.detached()


def list_passes() -> Report:
    import graphopt.passes  # noqa: F401
    from graphopt.pipeline import in_order, schedule

    with extended():
        scheduled = {entry.name for step in schedule() for entry in step}
    passes = [
        PassInfo(
            entry.name,
            entry.summary,
            entry.name in scheduled,
            entry.changes_structure,
            list(entry.needs),
            list(entry.provides),
            list(entry.preserves),
            list(entry.operator_attributes),
            {rule.name: rule.summary for rule in entry.rules},
        )
        for entry in in_order()
    ]
    return Report("passes", passes=passes)


def _subject(inference: Inference, name: str) -> str:
    """Findings name nodes, so a node stands for its first output, unless the name is taken."""
    if inference.symbols.find(name) is None and all(v.name != name for v in inference.variables()):
        nodes = (node for node in inference.nodes() if node.label == name)
        return next((value.name for node in nodes for value in node.outputs if value.name), name)
    return name


def _as_data(tree: Any) -> Explanation:
    return Explanation(tree.text, [_as_data(child) for child in tree.children])


def _replica_lines(inference: Inference, replicas: Replicas, name: str) -> list[str]:
    try:
        return replicas.explain(find_variable(inference, name))
    except UsageError:
        return []  # The name is that of a symbol.
