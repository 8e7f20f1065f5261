"""A model's arithmetic, memory and run time."""

from __future__ import annotations

from typing import NamedTuple

from graphopt.report.model.shapes import Size


class LayerCost(NamedTuple):
    """A node's arithmetic, with that of its subgraphs. Null stands for unknown."""

    node: str
    operator: str
    multiply_adds: int | None


class HeldTensor(NamedTuple):
    """A variable that is in memory at the peak. Null stands for an unknown size."""

    name: str
    type: str
    bytes: int | None


class Costs(NamedTuple):
    """What a run takes. Memory, and `multiply_adds_at_sizes`, hold at the input dims in `sizes`."""

    parameters: int
    weight_bytes: int
    multiply_adds: Size
    multiply_adds_at_sizes: int
    peak_activation_bytes: int
    activation_bytes: list[int]
    sizes: dict[str, int]
    uncounted: list[str]
    unknown_nodes: int = 0
    unknown_variables: int = 0
    layers: tuple[LayerCost, ...] = ()
    peak_node: str | None = None
    peak_tensors: tuple[HeldTensor, ...] = ()


class SweepRow(NamedTuple):
    """One combination of dims. `problem` says why the model can't run at it."""

    sizes: dict[str, int]
    valid: bool
    problem: str | None
    outputs: dict[str, list[Size] | None]
    multiply_adds: int | None
    peak_activation_bytes: int | None
    assumed_sizes: dict[str, int]


class NodeTime(NamedTuple):
    """A node of the graph that the runtime made of the model, and its share of a run."""

    node: str
    operator: str
    seconds: float
    share: float


class Timing(NamedTuple):
    """One model's runs. Half of them took from `low_seconds` to `high_seconds`."""

    model: str
    inputs: dict[str, list[int]]
    runs: int
    median_seconds: float
    low_seconds: float
    high_seconds: float
    ratio: float
    load_seconds: float
    peak_bytes: int | None
    file_bytes: int
    operators: dict[str, float]
    nodes: list[NodeTime]


class Benchmark(NamedTuple):
    """Models timed in turns. `threads` is null where the runtime chose."""

    runtime: str
    threads: int | None
    models: list[Timing]
