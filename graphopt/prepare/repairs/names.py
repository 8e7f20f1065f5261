"""Names that are defined more than once. The reader binds each use to the latest definition."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphopt.findings import Code
from graphopt.ir import Model, Tensor, Value, settle_names


def tidy_repeated_constants(model: Model) -> list[str]:
    """ONNX Runtime lets the last one count everywhere, which must not differ from our reading."""

    def is_harmless(values: Sequence[Value]) -> bool:
        *earlier, last = values
        are_constant = all(value.constant or value.produced_by("Constant") for value in values)
        return are_constant and all(_equal(value, last) for value in earlier if value.uses)

    names = _separate(model, is_harmless)
    return [f"the constant '{name}' was defined more than once; the last counts" for name in names]


def overwritten_names(model: Model) -> list[str]:
    """Those that nodes write anew, as converters of in-place layers have them do."""
    return _repeated(model, lambda values: _is_overwritten(model, values))


def separate_overwritten(model: Model) -> list[str]:
    return _separate(model, lambda values: _is_overwritten(model, values))


def _is_overwritten(model: Model, values: Sequence[Value]) -> bool:
    # Which definition a use means is told by the order of the nodes alone.
    if any(finding.code in (Code.UNSORTED_NODES, Code.CYCLE) for finding in model.findings):
        return False
    graph = model.graph
    both_ends = values[0] in graph.inputs and values[-1] in graph.outputs
    return not both_ends and all(value.producer is not None for value in values[1:])


def _repeated(model: Model, is_clear: Callable[[Sequence[Value]], bool]) -> list[str]:
    """The repeated names that are clear in every graph that has them."""
    verdicts: dict[str, bool] = {}
    for root in (model.graph, *(function.body for function in model.functions)):
        for graph in root.graphs():
            holders: dict[str, list[Value]] = {}
            for value in graph.values():
                holders.setdefault(value.name, []).append(value)
            for name, values in holders.items():
                if name and len(values) > 1:
                    clear = root is model.graph and is_clear(values)
                    verdicts[name] = verdicts.get(name, True) and clear
    return [name for name, clear in verdicts.items() if clear]


def _separate(model: Model, is_clear: Callable[[Sequence[Value]], bool]) -> list[str]:
    """All or none, since settling the names would hide the others."""
    names = _repeated(model, is_clear)
    faults = [finding for finding in model.findings if finding.code is Code.DUPLICATE_NAME]
    if any(finding.variable not in names for finding in faults):
        return []
    model.findings = [finding for finding in model.findings if finding not in faults]
    settle_names(model)
    return names


def _equal(first: Value, second: Value) -> bool:
    a, b = (
        v.producer.attributes.get("value") if v.producer else v.constant for v in (first, second)
    )
    return isinstance(a, Tensor) and isinstance(b, Tensor) and a.same_data(b)
