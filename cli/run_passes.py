from pathlib import Path
from typing import Annotated, Any

import typer

from graphopt.gates import Gates
from graphopt.report.model import Report

from . import parsing
from .command import command, options
from .groups import (
    Jobs,
    TargetName,
    gate_options,
    model_options,
    repeatable,
    replica_options,
    verify_options,
)
from .interface import interface_options
from .output import Output, log
from .precision import precision_options


@command
def run_passes(
    output: Output,
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL", help="A model, a folder of them, or the ranks of one."),
    ],
    out: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Where to write; a folder for several. Default: STEM.opt.onnx",
        ),
    ] = None,
    passes: Annotated[
        list[str] | None, repeatable("A,B", "Run only these passes, and those that they need.")
    ] = None,
    enable: Annotated[
        list[str] | None, repeatable("A,B", "Add these passes to the default ones.")
    ] = None,
    skip: Annotated[list[str] | None, repeatable("A,B", "Leave out these passes or rules.")] = None,
    assume: Annotated[
        list[str] | None,
        repeatable("A,B", "Promise this of the inputs: dim-names, finite, nonempty, no-ties."),
    ] = None,
    max_growth: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="What folding may add to the file. Default: 256kB or 1%."
        ),
    ] = None,
    target: TargetName = None,
    opset: Annotated[
        int | None, typer.Option(metavar="N", help="Convert the model to this opset, up or down.")
    ] = None,
    ir_version: Annotated[
        int | None, typer.Option(metavar="N", help="Write this version of the file format.")
    ] = None,
    inputs: Annotated[
        list[str] | None, repeatable("A,B", "Cut the model at these new inputs.")
    ] = None,
    outputs: Annotated[
        list[str] | None, repeatable("A,B", "Cut the model at these new outputs.")
    ] = None,
    freeze_initializers: Annotated[
        bool,
        typer.Option(
            help="Treat initializers that are also inputs as constants.", show_default=False
        ),
    ] = False,
    repair: Annotated[
        bool,
        typer.Option(help="Mend an invalid file where its meaning is clear.", show_default=False),
    ] = False,
    external_data: Annotated[
        bool | None,
        typer.Option(
            help="Put weights in a file beside the model. Default: as they were.",
            show_default=False,
        ),
    ] = None,
    verify: Annotated[
        bool,
        typer.Option(
            help="Compare the result with the original on ONNX Runtime.", show_default=False
        ),
    ] = False,
    time_passes: Annotated[
        bool, typer.Option("--time-passes", help="Show how long each pass and analysis took.")
    ] = False,
    print_after: Annotated[
        list[str] | None,
        repeatable("PASS", "Print the graph to standard error after this pass, or 'all'."),
    ] = None,
    check_each: Annotated[
        bool, typer.Option("--check-each", help="Check the graph after every pass.")
    ] = False,
    jobs: Jobs = 1,
    verification: Any = options(verify_options),
    knowledge: dict[str, Any] = options(model_options),
    interface: dict[str, Any] = options(interface_options),
    precision: dict[str, Any] = options(precision_options),
    gates: Gates = options(gate_options),
    replicas: Any = options(replica_options),
) -> Report:
    """Optimize a model, write it, and report what changed.

    \b
    Examples:
      graphopt run-passes model.onnx -o model.opt.onnx --verify
      graphopt run-passes model.onnx --dim batch=1 --dim sequence=128 --require-static
      graphopt run-passes model.onnx --shape image:N,3,224,224 --verify
      graphopt run-passes model.onnx --opset 23
      graphopt run-passes model.onnx --precision int8 --max-error 0.02 --input-data x.npz
      graphopt run-passes export/ -o optimized/ --jobs 2
      graphopt run-passes rank0.onnx rank1.onnx -o optimized/ --equal x
    """
    from graphopt.commands.optimizing import debugging_instruments, optimize_files

    has_budget = bool(precision["precision"]) and verification.max_error is not None
    return optimize_files(
        models,
        out,
        external_data=external_data,
        jobs=jobs,
        passes=parsing.names(passes) if passes else None,
        enable=parsing.names(enable),
        skip=parsing.names(skip),
        assume=parsing.names(assume),
        max_growth=max_growth,
        target=target,
        opset=opset,
        ir_version=ir_version,
        inputs=parsing.names(inputs),
        outputs=parsing.names(outputs),
        repair=repair,
        freeze_initializers=freeze_initializers,
        verify=(verify or has_budget) and verification,
        replicas=replicas,
        gates=gates,
        time_passes=time_passes,
        instruments=debugging_instruments(check_each, parsing.names(print_after), log),
        progress=output.progress,
        **knowledge,
        **interface,
        **precision,
    )
