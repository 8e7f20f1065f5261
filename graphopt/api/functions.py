"""infer() and optimize(): read, infer, rewrite, analyse, report."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from graphopt.api.extensions import extended
from graphopt.api.result import Result
from graphopt.findings import UsageError
from graphopt.gates import Gates
from graphopt.gates.checks import Gatekeeper
from graphopt.inference import Pins, annotate, infer_model
from graphopt.io import Source
from graphopt.options.assumptions import Assumption
from graphopt.options.values import byte_count, several
from graphopt.prepare.repairs.tidying import read_tidied
from graphopt.report import building
from graphopt.runtimes import load_target

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from graphopt.api.precision import Precision
    from graphopt.api.what_if import WhatIf
    from graphopt.pipeline import Instrument
    from graphopt.replica import ReplicaOptions
    from graphopt.verify import VerifyOptions

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_NONE: Mapping[str, Any] = MappingProxyType({})
_NO_GATES = Gates()


def infer(
    source: Source,
    *,
    dims: Mapping[str, int] = _NONE,
    shapes: Mapping[str, Sequence[int | None]] = _NONE,
    values: Mapping[str, ArrayLike] = _NONE,
    ops: Paths = (),
    trust_declared: bool = False,
    sweep: Mapping[str, Sequence[int]] = _NONE,
    assume: Sequence[str] = (),
    target: str | os.PathLike[str] | None = None,
    gates: Gates = _NO_GATES,
) -> Result:
    """Infer every shape. The result's model is the same graph, annotated.

    `dims`, `shapes` and `values` pin any variable or symbol, as a what-if. Errors in the model
    are findings in the report; a GraphoptError is raised for unreadable files and wrong usage.
    """
    gatekeeper, assumed = Gatekeeper(gates), _assumed(assume)
    runtime = load_target(target)
    with extended(several(ops)):
        model = read_tidied(source)
        inference = infer_model(model, Pins(dims, shapes, values), trust_declared, assumed)
        report = building.examination("infer", inference)
        report.trades += building.trades_of(assumed)
        building.describe(report, inference)
        report.costs = building.costs_of(inference)
        report.sweep = building.sweep_of(inference, sweep) if sweep else None
        if target is not None:
            from graphopt.api.target_check import misfits_of

            pins: dict[str, Any] = {"dims": dims, "shapes": shapes, "values": values}
            rehearse = partial(optimize, source, target=target, assume=assume, **pins)
            report.findings += misfits_of(inference, runtime, rehearse)
        if ops:
            _ = report.variables  # While the declared operators are known.
        gatekeeper.judge(report)
        return Result(report, [(model, annotate(inference, name_inputs=True))], None, gatekeeper)


def optimize(
    source: Source | Sequence[Source],
    *,
    dims: Mapping[str, int] = _NONE,
    shapes: Mapping[str, Sequence[int | str | None]] = _NONE,
    values: Mapping[str, ArrayLike] = _NONE,
    ops: Paths = (),
    trust_declared: bool = False,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    freeze_initializers: bool = False,
    rename: Mapping[str, str] = _NONE,
    dtype: Mapping[str, DTypeLike] = _NONE,
    nhwc: Sequence[str] = (),
    mean: Mapping[str, float | Sequence[float]] = _NONE,
    scale: Mapping[str, float | Sequence[float]] = _NONE,
    slice: Sequence[str] = (),
    repair: bool = False,
    target: str | os.PathLike[str] | None = None,
    opset: int | None = None,
    ir_version: int | None = None,
    forbid_op: Sequence[str] = (),
    passes: Sequence[str] | None = None,
    enable: Sequence[str] = (),
    skip: Sequence[str] = (),
    assume: Sequence[str] = (),
    max_growth: int | str | None = None,
    precision: str | None = None,
    keep_float: Sequence[str] = (),
    max_error: float | None = None,
    input_data: Paths = (),
    verify: bool | VerifyOptions = False,
    replicas: ReplicaOptions | None = None,
    gates: Gates = _NO_GATES,
    time_passes: bool = False,
    instruments: Sequence[Instrument] = (),
    progress: Callable[[str], object] = lambda text: None,
) -> Result:
    """Optimize a model, or the ranks of a sharded one. Only model inputs can be pinned.

    If the model has errors or verification fails, the report says so and the result has no model.
    """
    # `infer` doesn't pay for importing the passes.
    from graphopt.api.optimizer import Job
    from graphopt.api.recipe import Recipe
    from graphopt.passes.cleanup.constants import Growth
    from graphopt.pipeline import schedule
    from graphopt.prepare.interface import Interface
    from graphopt.prepare.opset.versions import Versions
    from graphopt.prepare.ports import PortOptions

    gates = gates._replace(forbid_ops=(*gates.forbidden, *several(forbid_op)))
    gatekeeper = Gatekeeper(gates)
    sources = list(source) if isinstance(source, list | tuple) else [cast(Source, source)]
    ports = PortOptions(rename, dtype, several(nhwc), mean, scale)
    enable = (*several(enable), *ports.passes)
    verifying = _verification(verify, max_error, input_data)
    lowering = _precision(precision, several(keep_float), verifying)
    skip = (*several(skip), *(lowering.skipped if lowering else ()))
    runtime = load_target(target, gates.forbidden)
    recipe = Recipe(
        interface=Interface(
            Pins(dims, shapes, values),
            several(inputs),
            several(outputs),
            freeze_initializers,
            ports,
            several(slice),
            None if runtime.defaults else runtime.name,
        ),
        repair=repair,
        trust_declared=trust_declared,
        versions=Versions(opset, ir_version),
        replicas=_tidied(replicas),
        assumed=_assumed(assume),
        target=runtime,
        growth=Growth(None if max_growth is None else byte_count(max_growth)),
    )
    with extended(several(ops)):
        steps = schedule(
            None if passes is None else several(passes), several(skip), several(enable)
        )
        progress("reading")
        job = Job(sources, recipe, steps, verifying, lowering, time_passes, instruments, progress)
        result = job.run(gatekeeper)
        if ops:
            _ = result.report.variables  # While the declared operators are known.
        return result


def what_if(source: Source, *, ops: Paths = (), trust_declared: bool = False) -> WhatIf:
    """The model's shapes, kept up to date while dims, shapes and values are changed."""
    from graphopt.api.what_if import WhatIf

    with extended(several(ops)):
        return WhatIf(infer_model(read_tidied(source), Pins(), trust_declared), several(ops))


def _assumed(given: Sequence[str]) -> Assumption:
    return Assumption.named(name for text in several(given) for name in text.split(","))


def _verification(
    verify: bool | VerifyOptions, max_error: float | None, input_data: Paths
) -> VerifyOptions | None:
    """Either keyword asks for a verification."""
    from graphopt.verify import VerifyOptions

    options = verify if isinstance(verify, VerifyOptions) else VerifyOptions()
    if max_error is not None:
        options = options._replace(max_error=max_error)
    if input_data:
        options = options._replace(input_data=input_data)
    return options if verify or options != VerifyOptions() else None


def _precision(
    name: str | None, keep_float: Sequence[str], options: VerifyOptions | None
) -> Precision | None:
    if name is None:
        if keep_float:
            raise UsageError("--keep-float does nothing without --precision")
        return None
    from graphopt.api.precision import Precision

    return Precision(name, keep_float, options.max_error if options else None)


def _tidied(options: ReplicaOptions | None) -> ReplicaOptions | None:
    return options and options._replace(
        equal=several(options.equal),
        differs=several(options.differs),
        expect_equal=several(options.expect_equal),
        state=tuple(dict(options.state).items()),
    )
