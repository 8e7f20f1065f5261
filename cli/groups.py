"""The options that several commands share. Each group becomes arguments of the Python API."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

import typer

from graphopt.findings import UsageError
from graphopt.gates import FailOn, Gates
from graphopt.options.sharding import Sharding

from . import parsing

if TYPE_CHECKING:
    from graphopt.replica import ReplicaOptions
    from graphopt.verify import VerifyOptions

T = TypeVar("T")

Jobs = Annotated[
    int,
    typer.Option(
        "--jobs",
        "-j",
        metavar="N",
        min=0,
        help="Models at a time; 0 for as many as there are cores.",
    ),
]
TargetName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE.toml",
        help="The runtime to fit: onnxruntime, openvino, opencv4, tensorrt, or a target file.",
    ),
]


def repeatable(metavar: str, help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=f"{help} Repeatable.")


def model_options(
    context: typer.Context,
    dim: Annotated[list[str] | None, repeatable("NAME=SIZE", "Pin a dim: batch=1.")] = None,
    shape: Annotated[list[str] | None, repeatable("NAME:DIMS", "Set a shape: ids:1,128.")] = None,
    value: Annotated[
        list[str] | None, repeatable("NAME=VALUE", "Pin a value, from JSON or a .npy file.")
    ] = None,
    ops: Annotated[
        list[Path] | None, repeatable("FILE.toml", "Declare operators that graphopt doesn't know.")
    ] = None,
    trust_declared: Annotated[
        bool,
        typer.Option(
            help="Accept the file's own shapes where inference has none.", show_default=False
        ),
    ] = False,
) -> dict[str, Any]:
    """Pins and operators."""

    def pins(
        name: str, given: list[str] | None, parse: Callable[[str], tuple[str, T]]
    ) -> dict[str, T]:
        """Flags replace the configuration's pins name by name."""
        found: dict[str, T] = {}
        for texts in ((context.default_map or {}).get(name), given):
            each = texts if name == "value" else parsing.separated(texts)
            found |= parsing.assignments(f"--{name}", each, parse)
        return found

    edits = context.info_name == "run-passes"
    return {
        "dims": pins("dim", dim, parsing.dim),
        "shapes": pins("shape", shape, parsing.new_shape if edits else parsing.shape),
        "values": pins("value", value, parsing.value),
        "ops": ops or (),
        "trust_declared": trust_declared,
    }


def gate_options(
    require_static: Annotated[
        bool, typer.Option(help="Fail unless every shape is all numbers.", show_default=False)
    ] = False,
    fail_on: Annotated[
        list[str] | None, repeatable("LEVEL", "Fail on: error, warning or unknown-shape.")
    ] = None,
    max_nodes: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Fail with more nodes than this.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Fail if the model is larger: 10MB.")
    ] = None,
    forbid_op: Annotated[
        list[str] | None,
        repeatable("OP,OP", "Fail on these operators; run-passes replaces them if it can."),
    ] = None,
    ignore: Annotated[
        list[str] | None, repeatable("CODE", "Silence findings with this code.")
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="REPORT.json", help="Fail only on what is new or worse than there."),
    ] = None,
) -> Gates:
    """Gates."""
    return Gates(
        require_static=require_static,
        fail_on=cast(list[FailOn], parsing.names(fail_on)),
        max_nodes=max_nodes,
        max_size=max_size,
        forbid_ops=parsing.names(forbid_op),
        ignore=parsing.names(ignore),
        baseline=baseline,
    )


def replica_options(
    replicas: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The number of replicas.")
    ] = None,
    equal: Annotated[
        list[str] | None, repeatable("GLOB", "These start out the same on all replicas.")
    ] = None,
    differs: Annotated[
        list[str] | None, repeatable("GLOB", "These may start out different.")
    ] = None,
    expect_equal: Annotated[
        list[str] | None, repeatable("GLOB", "Fail unless these are certain to be the same.")
    ] = None,
    state: Annotated[
        list[str] | None, repeatable("OUTPUT=INPUT", "The caller feeds this output back in.")
    ] = None,
) -> "ReplicaOptions":
    """Replicas."""
    from graphopt.replica import ReplicaOptions

    return ReplicaOptions(
        replicas=replicas,
        equal=tuple(parsing.names(equal)),
        differs=tuple(parsing.names(differs)),
        expect_equal=tuple(parsing.names(expect_equal)),
        state=tuple(parsing.assignments("--state", parsing.names(state), parsing.state).items()),
    )


def sharding_options(
    split: Annotated[
        list[str] | None,
        repeatable("NAME:AXIS", "The ranks take this input in parts: x:0, or x:0:0,1,0,1."),
    ] = None,
    join: Annotated[
        list[str] | None,
        repeatable("NAME:AXIS", "The ranks give this output in parts: y:1, or y:sum."),
    ] = None,
) -> Sharding:
    """Ranks against their original."""
    return Sharding(split=tuple(split or ()), join=tuple(join or ()))


def verify_options(
    context: typer.Context,
    input_data: Annotated[
        list[Path] | None,
        repeatable("PATH", "Use these inputs: an .npz file, or a folder of them or of test data."),
    ] = None,
    rtol: Annotated[
        float | None, typer.Option(metavar="X", min=0, help="Relative tolerance of verification.")
    ] = None,
    atol: Annotated[
        float | None, typer.Option(metavar="X", min=0, help="Absolute tolerance of verification.")
    ] = None,
    max_error: Annotated[
        float | None,
        typer.Option(metavar="E", min=0, help="The most relative error that an output may have."),
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, help="Seed of the generated inputs. Default: 0")
    ] = 0,
) -> "VerifyOptions":
    """Verification."""
    from graphopt.verify import VerifyOptions

    has_budget = context.params.get("precision") and max_error is not None
    for name in () if has_budget or context.params.get("verify", True) else VerifyOptions._fields:
        if getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE":
            raise UsageError(f"--{name.replace('_', '-')} does nothing without --verify")
    return VerifyOptions(input_data, rtol, atol, seed, max_error)
