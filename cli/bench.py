from pathlib import Path
from typing import Annotated, Any

import typer

from graphopt.report.model import Report

from .command import command, options
from .groups import model_options, repeatable
from .output import Output


@command
def bench(
    output: Output,
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL", help="Models; each is compared with the first.")
    ],
    target: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Run on onnxruntime (the default), openvino or opencv4."),
    ] = None,
    threads: Annotated[
        int, typer.Option(metavar="N", min=0, help="Threads of a run. Default: the runtime's.")
    ] = 0,
    seconds: Annotated[
        float, typer.Option(metavar="S", min=0, help="How long to time each model. Default: 2")
    ] = 2,
    max_ratio: Annotated[
        float | None,
        typer.Option(
            metavar="R", min=0, help="Fail if a model takes over R times as long as the first."
        ),
    ] = None,
    input_data: Annotated[
        list[Path] | None,
        repeatable("PATH", "Use these inputs: an .npz file, or a folder of them or of test data."),
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, help="Seed of the generated inputs. Default: 0")
    ] = 0,
    knowledge: dict[str, Any] = options(model_options),
) -> Report:
    """Time models side by side, and show where the time goes.

    \b
    Examples:
      graphopt bench model.onnx model.opt.onnx
      graphopt bench model.onnx model.int8.onnx --dim batch=8 --dim sequence=128 --threads 1
      graphopt bench model.onnx model.int8.onnx --input-data batch.npz --max-ratio 0.7
    """
    from graphopt.commands.benching import BenchOptions, bench_files
    from graphopt.verify import VerifyOptions

    inputs = VerifyOptions(input_data, seed=seed)
    asked = BenchOptions(target, threads, seconds, max_ratio, inputs)
    return bench_files(models, asked, output.progress, **knowledge)
