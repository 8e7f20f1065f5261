"""PyTorch's two exporters. A result must match PyTorch on every feed, or a size was frozen."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.corpus import Feed, open_session

Axes = Mapping[str, Mapping[int, str]]

BATCH = {0: "batch"}
BATCH_SEQUENCE = {0: "batch", 1: "sequence"}


def tensors(feed: Feed) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(value) for value in feed.values())


def adapt(
    model: torch.nn.Module,
    inputs: Sequence[str],
    outputs: Sequence[str],
    **options: Any,
) -> torch.nn.Module:
    """Give a transformers model positional inputs and a tuple of outputs."""

    class Adapter(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *args: torch.Tensor) -> tuple[torch.Tensor, ...]:
            result = self.model(**dict(zip(inputs, args, strict=True)), **options)
            return tuple(result[name] for name in outputs)

    return Adapter().eval()


def check_against_torch(path: Path, module: torch.nn.Module, feeds: list[Feed]) -> None:
    session = open_session(path)
    for feed in feeds:
        with torch.no_grad():
            expected = module(*tensors(feed))
        for got, want in zip(session.run(None, feed), expected, strict=True):
            tolerance = 1e-3 * max(1.0, float(want.abs().max()))
            np.testing.assert_allclose(got, want.numpy(), atol=tolerance, strict=True)


def export_torchscript(
    path: Path,
    module: torch.nn.Module,
    feeds: list[Feed],
    inputs: Axes,
    outputs: Axes,
    *,
    opset: int = 17,
    fold: bool = True,
) -> list[Feed]:
    """Export with the TorchScript exporter, tracing the second feed (batch > 1)."""
    with torch.no_grad():
        torch.onnx.export(
            module,
            tensors(feeds[1]),
            path,
            dynamo=False,
            opset_version=opset,
            do_constant_folding=fold,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={**inputs, **outputs},
        )
    check_against_torch(path, module, feeds)
    return feeds


def export_dynamo(
    path: Path,
    module: torch.nn.Module,
    feeds: list[Feed],
    inputs: Axes,
    outputs: Sequence[str],
) -> list[Feed]:
    """Export a module whose forward takes *args, with the optimizer off."""
    with torch.no_grad():
        torch.onnx.export(
            module,
            tensors(feeds[1]),
            path,
            dynamo=True,
            optimize=False,
            verbose=False,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=(tuple(dict(axes) for axes in inputs.values()),),
        )
    check_against_torch(path, module, feeds)
    return feeds
