"""Which dims can't be 0 in a run that succeeds."""

from __future__ import annotations

from contextlib import suppress

from graphopt.analyses.cache import AnalysisCache, analysis
from graphopt.analyses.queries import Queries
from graphopt.inference import Inference
from graphopt.ir import Graph, Node, Shape
from graphopt.options.assumptions import Assumption
from graphopt.symbolic import Dim, Symbol, bounds, substitute, symbols_of


class NonemptyDims(set[Symbol]):
    """Input dims at whose size 0 the model, as it was read, doesn't run."""


def note_nonempty_dims(ask: Queries) -> None:
    """Call this before rewrites remove the evidence."""
    reshapes = (node for node in ask.model.graph if node.key == "Reshape")
    ask.unit.state(NonemptyDims).update(d for n in reshapes for d in _beside_minus_one(ask, n))


def _beside_minus_one(ask: Queries, reshape: Node) -> list[Symbol]:
    """A Reshape can't work out its -1 if a dim that it keeps is 0."""
    target, shape = ask.dims(reshape.inputs[1]), ask.shape(reshape.inputs[0])
    if not (target and shape) or -1 not in target or reshape.attributes.get("allowzero"):
        return []
    kept = (dim for dim, size in zip(shape, target, strict=False) if size in (0, dim))
    return [dim for dim in kept if isinstance(dim, Symbol) and not dim.opaque]


class _ConvolvedDims(set[Symbol]):
    """Dims at whose size 0 a convolution would have no image to give, and so fails."""


@analysis(_ConvolvedDims, "convolved-dims")
def _convolved_dims(unit: AnalysisCache, graph: Graph) -> _ConvolvedDims:
    results = (node.output for node in graph if node.key in ("Conv", "ConvTranspose"))
    sizes = {
        dim for value in results for dim in (unit.analysis(Inference).fact(value).shape or ())[2:]
    }
    found = _ConvolvedDims()
    for dim in sizes:
        for symbol in symbols_of([dim]):
            with suppress(ZeroDivisionError):
                if symbol.lo == 0 and bounds(substitute(dim, {symbol: 0}))[1] <= 0:
                    found.add(symbol)
    return found


def may_be_zero(ask: Queries, dim: Dim) -> bool:
    return bounds(dim)[0] <= 0 and _may_still_be_zero(ask, dim, ask.unit.state(NonemptyDims))


def may_be_empty_image(ask: Queries, shape: Shape, graph: Graph) -> bool:
    """Whether a dim after the channels may be 0, in a run that gets through the current graph."""
    doubtful = [dim for dim in shape[2:] if bounds(dim)[0] <= 0]
    return any(
        _may_still_be_zero(ask, d, ask.unit.analysis(_ConvolvedDims, graph)) for d in doubtful
    )


def _may_still_be_zero(ask: Queries, dim: Dim, nonzero: set[Symbol]) -> bool:
    # Shifted by 1, a symbol that is at least 0 stands for one that is at least 1.
    assumed = Assumption.NONEMPTY in ask.unit.assumed
    known = {s for s in symbols_of([dim]) if s in nonzero or (assumed and not s.opaque)}
    return bounds(substitute(dim, {symbol: symbol + 1 for symbol in known}))[0] <= 0
