"""The unknown shapes, grouped by cause, with what would make them known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphopt.inference.control_flow.dispatch import has_rule
from graphopt.inference.engine.solver import Inference
from graphopt.inference.explain.cuts import cut_before
from graphopt.inference.explain.hints import dim_options, shape_option, value_option
from graphopt.inference.explain.roots import Roots, in_order
from graphopt.ir import ABSENT, Node, Value
from graphopt.ops import Effect, Need, effect_of, operator_of
from graphopt.symbolic import Symbol, symbols_of

_MOST_STEPS = 32


class Blocked(NamedTuple):
    """The shapes that are unknown for one reason."""

    reason: str
    origin: Value  # The first variable whose shape is unknown.
    node: Node | None  # Its producer.
    missing: tuple[Need, ...]
    variables: tuple[Value, ...]  # Producers first, so `origin` leads.
    hint: str
    path: tuple[str, ...]  # From cause to effect.


def blocked_groups(inference: Inference) -> list[Blocked]:
    """Largest first. A variable with several causes is in several. Errors are left to findings."""
    roots = Roots(inference)
    groups: dict[tuple[Value, ...], list[Need]] = {}
    for root, variables in roots.blocked.items():
        if not roots.is_error(root):
            groups.setdefault(tuple(variables), []).append(root)
    found = [_group(inference, in_order(needs), blocked) for blocked, needs in groups.items()]
    return sorted(found, key=lambda group: (-len(group.variables), group.origin.name, group.reason))


def _group(inference: Inference, needs: list[Need], variables: tuple[Value, ...]) -> Blocked:
    origin = variables[0]
    reasons, hints = zip(*(describe_root(inference, n, origin) for n in needs), strict=True)
    path = [*(n.variable for n in needs[:1] if n.variable is not origin), *chain(variables)]
    return Blocked(
        "; ".join(dict.fromkeys(reasons)),
        origin,
        origin.producer,
        tuple(needs),
        variables,
        cut_before(origin.producer) or "; ".join(dict.fromkeys(hints)),
        tuple(value.name for value in path),
    )


def chain(variables: Sequence[Value]) -> list[Value]:
    """A chain of blocked variables from the first to the last."""
    order = {value: index for index, value in enumerate(variables)}
    path = [variables[-1]]
    while (index := order[path[-1]]) > 0:
        node = path[-1].producer
        read = [*node.inputs, *(v for g in node.subgraphs for v in g.outputs)] if node else []
        earlier = (order[value] for value in read if order.get(value, index) < index)
        path.append(variables[min(earlier, default=0)])
    return path[::-1]


def how_to_declare(node: Node) -> str:
    return (
        f'declare it as [operators."{node.key}"] in a TOML file given with --ops, '
        "or accept the file's own shapes with --trust-declared"
    )


def describe_root(inference: Inference, root: Need, blocked: Value) -> tuple[str, str]:
    """Why this is missing, and what to do about it. `blocked` is a variable that lacks it."""
    value, node = root.variable, root.variable.producer
    name = value.name
    around = inference.node_around(value.graph) if value.is_input else None
    if root.what == "value":
        if node is not None and (dims := _dims_behind(inference, value)):
            reason = (
                f"the value of {name}, from {node.op_type}, has no exact formula in the input dims"
            )
            return reason, f"pin it with {dim_options(inference, dims)}"
        if node is not None:
            reason = f"the value of {name}, from {node.op_type}, is known only at run time"
        elif around is not None:
            reason = f"the value of {name} is passed in by {around.title}"
        elif value.is_input:
            reason = f"the value of the input {name} is known only at run time"
        else:
            reason = f"the data of {name} is missing, or changes at run time"
        return reason, f"supply it with {value_option(inference, value)}"
    pin_shape = f"pin it with {shape_option(value)}"
    if node is not None and not has_rule(node):
        return f"graphopt has no rule for {node.key}", how_to_declare(node)
    symbols, causes = inference.symbols, inference.causes(value)
    own = [c for c in causes if isinstance(c, Symbol) and root in symbols.origins[c.name].causes]
    if own:
        where = f"from {node.op_type}" if node is not None else f"of {name}"
        first = min(each.name for each in own)
        reason = f"{first}, a size {where}, {symbols.origins[first].reason}"
        return reason, f"pin it with {dim_options(inference, own)}"
    if value.is_input and around is None:
        if causes:
            return f"the input {name} declares no shape", pin_shape
        dims = _input_dims(inference, blocked, value)
        names = ", ".join(sorted(set(map(symbols.text, dims))))
        reason = f"what {_maker(blocked)} gives depends on the size of {names}"
        return reason, f"pin it with {dim_options(inference, dims)}"
    if around is not None:
        return f"the rank of {name} isn't fixed by {around.title}", pin_shape
    if node is not None and effect_of(node) is Effect.UNKNOWN:
        return f"no shape is declared for {name}, from {node.key}", how_to_declare(node)
    return f"the rank of {name} can't be told from the inputs of {_maker(value)}", pin_shape


def _dims_behind(inference: Inference, value: Value) -> list[Symbol]:
    """The input dims from which alone a value is computed, in a few steps."""
    found: set[Symbol] = set()
    waiting = [value]
    for current in waiting:
        fact, node = inference.fact(current), current.producer
        if fact.symbolic is not None:
            found |= fact.symbols
        elif fact.constant is None and current is not ABSENT:
            if node is None or len(waiting) > _MOST_STEPS or not _folds(node):
                return []
            waiting += (other for other in node.inputs if other not in waiting)
    return [] if any(s.opaque for s in found) else list(found)


def _folds(node: Node) -> bool:
    operator = operator_of(node)
    return operator is not None and operator.kernel is not None and effect_of(node) is Effect.PURE


def _maker(value: Value) -> str:
    node = value.producer
    return value.name if node is None else node.title


def _input_dims(inference: Inference, blocked: Value, source: Value) -> list[Symbol]:
    """The dims of a model input on which a variable's unknown shape hangs."""
    origins = inference.symbols.origins
    waiting = [cause for cause in inference.causes(blocked) if isinstance(cause, Symbol)]
    seen = set(waiting)
    while waiting:
        behind = {c for c in origins[waiting.pop().name].causes if isinstance(c, Symbol)} - seen
        seen |= behind
        waiting += behind
    dims = [s for s in seen if not s.opaque and origins[s.name].value is source]
    return dims or list(symbols_of(inference.fact(source).shape or ()))
