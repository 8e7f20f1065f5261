"""`graphopt verify` and `graphopt explain`, for ranks and the model that they were cut from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from graphopt.findings import Code, Exit, Finding, Severity, UsageError, VerificationError
from graphopt.inference import Inference, Pins, infer_model
from graphopt.io import require_weights, stored_size
from graphopt.ir import Model
from graphopt.options.assumptions import Assumption
from graphopt.options.sharding import Sharding
from graphopt.placement import Interface, InterfaceError, Proof
from graphopt.placement.describing import describe_all
from graphopt.placement.interface import MAX_RANKS
from graphopt.prepare.repairs.tidying import read_tidied
from graphopt.replica import ReplicaOptions
from graphopt.replica.counting import collectives_in, count_replicas
from graphopt.report import building
from graphopt.report.model import Explanation, PlacedVariable, Placements, Report
from graphopt.report.sections.replicas import explained
from graphopt.report.wording import byte_size

if TYPE_CHECKING:
    from graphopt.verify import VerifyOptions
    from graphopt.verify.tally import Verdict


def verify_ranks(
    report: Report,
    models: Sequence[Model],
    sharding: Sharding,
    options: VerifyOptions,
    pins: Pins,
    assumed: Assumption,
) -> None:
    """Fill in the report. The first model is the original."""
    original, *files = models
    ranks = _each_rank(files, sharding.replicas)
    if errors := [f for model in models for f in model.findings if f.severity == "error"]:
        report.findings, report.exit_code = errors, int(Exit.VERIFICATION)
        return
    if collectives_in(original):
        _verify_rank_against_rank(report, models, len(ranks), options, sharding, assumed)
        return
    try:
        with _interface(original, ranks, sharding, pins) as interface:
            proof = Proof(interface)
            report.placements = _placements(proof)
    except InterfaceError as error:
        report.findings.append(Finding(Code.VERIFICATION_FAILED, "error", str(error)))
        report.exit_code = int(Exit.VERIFICATION)
        return
    failed, ran = not proof.proved, False
    if not sharding.static and proof.stuck is None:
        verdict = _run(interface, models, options, pins, assumed)
        if ran := bool(verdict.runs):
            building.add_verdict(report, verdict)
            failed = verdict.outcome == "failed"
        else:  # The placements decide.
            severity: Severity = "error" if failed else "warning"
            report.findings += (finding._replace(severity=severity) for finding in verdict.findings)
    telling = proof.fault is not None and proof.fault.telling
    # A step that no rule follows isn't known to be the cause of a difference.
    weight: Severity = "note" if ran and not telling else "error" if failed else "warning"
    report.findings[:0] = filter(None, [proof.finding(weight), proof.stuck])
    report.exit_code = int(Exit.VERIFICATION if failed else Exit.OK)


def _run(
    interface: Interface,
    models: Sequence[Model],
    options: VerifyOptions,
    pins: Pins,
    assumed: Assumption,
) -> Verdict:
    from graphopt.lockstep.against_original import verify_against_original
    from graphopt.lockstep.running import memory_limit
    from graphopt.verify.tally import Verdict, failure

    if (size := sum(map(stored_size, models))) > memory_limit():
        message = f"nothing was run: the weights take {byte_size(size)}, more than fits in memory"
        return Verdict("failed", [failure(message, hint="--static judges without running")])
    return verify_against_original(interface, options, pins, assumed)


def explain_placement(
    report: Report, original: Path, paths: Sequence[Path], sharding: Sharding, name: str
) -> Explanation:
    models = [read_tidied(path) for path in (original, *paths)]
    for model in models:
        require_weights(model)
    try:
        ranks = _each_rank(models[1:], sharding.replicas)
        with _interface(models[0], ranks, sharding, Pins()) as interface:
            report.placements = _placements(Proof(interface))
    except InterfaceError as error:
        raise VerificationError(str(error)) from None
    return explained(report.placements, name)


def _each_rank(files: Sequence[Model], stated: int | None) -> list[Model]:
    count = count_replicas(files[0], len(files), collectives_in(files[0]), stated)
    if count is None:
        raise UsageError("one file doesn't say how many ranks there are: give all, or --replicas N")
    if count > MAX_RANKS:
        raise UsageError(f"at most {MAX_RANKS:,} ranks can be verified, not {count:,}")
    return [*files] if len(files) > 1 else [files[0]] * count


@contextmanager
def _interface(
    original: Model, ranks: Sequence[Model], sharding: Sharding, pins: Pins
) -> Iterator[Interface]:
    with ExitStack() as stack:
        whole = stack.enter_context(closing(infer_model(original, pins, False)))
        own = {model: stack.enter_context(closing(Inference(model))) for model in {*ranks}}
        yield Interface(whole, [own[model] for model in ranks], sharding)


def _placements(proof: Proof) -> Placements:
    variables = [PlacedVariable(*each) for each in describe_all(proof)]
    outputs = [value.name for value in proof.ranks[0].inference.model.graph.outputs]
    return Placements(proof.proved, len(proof.ranks), proof.assumptions, outputs, variables)


def _verify_rank_against_rank(
    report: Report,
    models: Sequence[Model],
    count: int,
    options: VerifyOptions,
    sharding: Sharding,
    assumed: Assumption,
) -> None:
    """Two versions of a file that stands for all ranks."""
    from graphopt.lockstep.against_ranks import RankFile, verify_against_ranks
    from graphopt.verify.adapters import Adapter

    if len(models) > 2 or sharding.static or sharding.split or sharding.join:
        raise UsageError("the first model must be the unsharded one, but it has collectives")
    files = [RankFile(models[0], models[1], None, Adapter())]
    verdict = verify_against_ranks(files, ReplicaOptions(count), options, assumed)
    building.add_verdict(report, verdict)
    report.exit_code = int(Exit.VERIFICATION if verdict.outcome == "failed" else Exit.OK)
