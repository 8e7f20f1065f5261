"""The options of `run-passes` that lower the precision."""

from typing import Annotated, Any

import typer

from .groups import repeatable


def precision_options(
    precision: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE", help="Trade accuracy for time or size: float16, int8 or int4."
        ),
    ] = None,
    keep_float: Annotated[
        list[str] | None, repeatable("GLOB", "Leave these nodes or weights as they are.")
    ] = None,
) -> dict[str, Any]:
    """Precision."""
    return {"precision": precision, "keep_float": keep_float or ()}
