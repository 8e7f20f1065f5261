"""Two models side by side: what they compute, and how they are built."""

from __future__ import annotations

from typing import Literal, NamedTuple

from graphopt.report.model.shapes import Size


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


class Difference(NamedTuple):
    """One way in which two models differ. Null stands for 'has no such thing'."""

    aspect: Literal["input", "output", "opset", "size", "operator", "shape"]
    name: str
    before: Size | None
    after: Size | None
