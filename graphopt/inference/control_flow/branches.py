"""Facts on their way into and out of If and of function calls."""

from __future__ import annotations

from graphopt.findings import Code
from graphopt.inference.control_flow.joining import join_facts
from graphopt.inference.control_flow.subgraphs import (
    Engine,
    Reach,
    control_scalar,
    passed,
    require_alike,
    subgraph_of,
)
from graphopt.ir import ABSENT, DType
from graphopt.ops import ContradictionError, Fact, Need, Site
from graphopt.ops.core.site import causes_of
from graphopt.symbolic import Dim, Expr, as_declared, bounds, symbols_of, too_large


def infer_call(engine: Engine, site: Site) -> list[Fact]:
    node = site.node
    assert node.function is not None
    template = node.function.body
    if len(node.inputs) > len(template.inputs) or len(node.outputs) > len(template.outputs):
        message = "has more inputs or outputs than the function that it calls"
        raise ContradictionError(Code.INVALID_NODE, message)
    body = engine.body_of(node)
    engine.reach[body] = Reach.ALWAYS
    given = [passed(site, index) for index, value in enumerate(node.inputs) if value is not ABSENT]
    return engine.run_graph(body, given)[: len(node.outputs)]


def infer_graphcore_call(engine: Engine, site: Site) -> list[Fact]:
    body = subgraph_of(site, "callee", len(site.facts), len(site.node.outputs))
    engine.reach[body] = Reach.ALWAYS
    results = engine.run_graph(body, [passed(site, index) for index in range(len(site.facts))])
    return results[: len(site.node.outputs)]


def infer_if(engine: Engine, site: Site) -> list[Fact]:
    node = site.node
    branches = [subgraph_of(site, f"{n}_branch", 0, len(node.outputs)) for n in ("then", "else")]
    then, otherwise = (engine.run_graph(branch, [])[: len(node.outputs)] for branch in branches)
    if site.fact(0) is None:
        raise ContradictionError(Code.INVALID_NODE, "the condition is missing")
    condition = control_scalar(site, 0, "the condition", DType.BOOL)
    if isinstance(condition, int):
        taken, skipped = branches if condition else reversed(branches)
        engine.reach |= {taken: Reach.ALWAYS, skipped: Reach.NEVER}
        return then if condition else otherwise
    failing = [engine.failure_in(branch) is not None for branch in branches]
    engine.reach |= dict.fromkeys(branches, Reach.ALWAYS if all(failing) else Reach.MAYBE)
    if any(failing):
        # Whenever the model runs at all, it takes the other branch.
        return [Fact(f.type, causes=f.causes) for f in (otherwise if failing[0] else then)]
    why = causes_of([Need(node.inputs[0], "value") if condition is None else condition])

    def join(output: int) -> Fact:
        a, b = then[output], otherwise[output]
        require_alike(a, b, "the branches give different types, {} and {}")

        def differing(axis: int, x: Dim, y: Dim) -> Dim:
            if isinstance(condition, Expr) and a.shape is not None:
                selected = y + condition * (x - y)
                opaque = any(symbol.opaque for symbol in symbols_of([condition, x, y]))
                if not opaque and not too_large(selected):
                    return selected
            if as_declared(x) == as_declared(y):
                nominal = site.symbols.nominal(x, (node.outputs[output], axis), (x, y))
                if nominal is not None:
                    return nominal
            lo, hi = min(bounds(x)[0], bounds(y)[0]), max(bounds(x)[1], bounds(y)[1])
            reason = "differs between the branches"
            return site.unknown(
                axis, (*why, x, y), output=output, lo=max(lo, 0), hi=max(hi, 0), reason=reason
            )

        return join_facts(a, b, differing, why)

    return [join(output) for output in range(len(node.outputs))]
