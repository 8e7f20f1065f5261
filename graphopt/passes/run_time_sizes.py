"""Nodes that measure a tensor at run time, and which dims can't be 0.

They measure a model input where one has the same dims, so that all layers can share them.
"""

from __future__ import annotations

from contextlib import suppress

from graphopt.ir import DType, Graph, Node, Shape, Value
from graphopt.pipeline import Rewriter, Stage, Unit, analysis, graph_pass
from graphopt.symbolic import Dim, Symbol, bounds, substitute, symbols_of


class NonemptyDims(set[Symbol]):
    """Input dims at whose size 0 the model, as it was read, doesn't run."""


@graph_pass(
    "note-nonempty-dims",
    stage=Stage.PREPARE,
    needs=("shapes",),
    changes_structure=False,
    provides=("original-nonempty-dims",),
)
def note_nonempty_dims(unit: Unit) -> None:
    """Note the dims that the model needs to be above 0, before rewrites remove the evidence."""
    if unit.edit.has_operator("Attention"):
        unit.analysis(NonemptyDims)


@analysis(NonemptyDims, "nonempty-dims", still_holds=lambda dims: True)
def _nonempty_dims(unit: Unit, graph: Graph) -> NonemptyDims:
    reshapes = (node for node in graph if node.key == "Reshape")
    return NonemptyDims(dim for node in reshapes for dim in _beside_minus_one(unit.edit, node))


def _beside_minus_one(edit: Rewriter, reshape: Node) -> list[Symbol]:
    """A Reshape can't work out its -1 if a dim that it keeps is 0."""
    target, shape = edit.dims(reshape.inputs[1]), edit.shape(reshape.inputs[0])
    if not (target and shape) or -1 not in target or reshape.attributes.get("allowzero"):
        return []
    kept = (dim for dim, size in zip(shape, target, strict=False) if size in (0, dim))
    return [dim for dim in kept if isinstance(dim, Symbol) and not dim.opaque]


class _ConvolvedDims(set[Symbol]):
    """Dims at whose size 0 a convolution would have no image to give, and so fails."""


@analysis(_ConvolvedDims, "convolved-dims")
def _convolved_dims(unit: Unit, graph: Graph) -> _ConvolvedDims:
    results = (node.output for node in graph if node.key in ("Conv", "ConvTranspose"))
    sizes = {dim for value in results for dim in (unit.edit.shape(value) or ())[2:]}
    found = _ConvolvedDims()
    for dim in sizes:
        for symbol in symbols_of([dim]):
            with suppress(ZeroDivisionError):
                if symbol.lo == 0 and bounds(substitute(dim, {symbol: 0}))[1] <= 0:
                    found.add(symbol)
    return found


def may_be_zero(edit: Rewriter, dim: Dim) -> bool:
    return bounds(dim)[0] <= 0 and _may_still_be_zero(dim, edit.unit.analysis(NonemptyDims))


def may_be_empty_image(edit: Rewriter, shape: Shape) -> bool:
    """Whether a dim after the channels may be 0, in a run that gets through the current graph."""
    doubtful = [dim for dim in shape[2:] if bounds(dim)[0] <= 0]
    graph = edit.root.graph
    return any(_may_still_be_zero(d, edit.unit.analysis(_ConvolvedDims, graph)) for d in doubtful)


def _may_still_be_zero(dim: Dim, nonzero: set[Symbol]) -> bool:
    # Shifted by 1, a symbol that is at least 0 stands for one that is at least 1.
    known = symbols_of([dim]) & nonzero
    return bounds(substitute(dim, {symbol: symbol + 1 for symbol in known}))[0] <= 0


def size_of(edit: Rewriter, value: Value, axis: int) -> Value:
    """One dim of a value of known rank, as a vector of one element. From opset 15."""
    dim = (edit.shape(value) or ())[axis]
    if isinstance(dim, int):
        return edit.constant([dim])
    for source in edit.model.graph.inputs:
        if dim in (shape := edit.shape(source) or ()) and not source.mutable:
            value, axis = source, shape.index(dim)
            break
    return edit.add("Shape", value, start=axis, end=axis + 1)


def has_elements(edit: Rewriter, value: Value) -> Value:
    """A boolean scalar: whether a value of known rank isn't empty."""

    def risks(tensor: Value) -> set[Dim]:
        return {dim for dim in edit.shape(tensor) or () if may_be_zero(edit, dim)}

    wanted = risks(value)
    alike = (v for v in edit.model.graph.inputs if not v.mutable and risks(v) == wanted)
    return edit.add("Cast", edit.add("Size", next(alike, value)), to=DType.BOOL)
