"""Forms of an operator, as a target file names them: 'len(axes) > 1 and computed(data)'."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from graphopt.findings import UsageError
from graphopt.ir import ABSENT, DType, Graph, Node, Value
from graphopt.ops import Elementwise, Fact, Reshaping, is_a
from graphopt.ops.core.fact import MAX_TRACKED_ELEMENTS
from graphopt.ops.core.signatures import attribute_of, schema_of

FactOf: TypeAlias = Callable[[Value], Fact]

_CLAUSE = r"(not )?(?:(\w+)\((\w*)\)|(\w+))(?: *(!=|<=|>=|=|<|>) *([\w.|+-]+))?"
_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_LABELS = {str(dtype) for dtype in DType}
_LONGEST_CHAIN = 4
_LONGEST_RUN = 32
_TYPED_BY_OUTPUT = ("Where", "ConstantOfShape", "OneHot", "EyeLike")


def data_of(node: Node) -> Value:
    """The tensor that a node works on, whose type and rank a runtime's limits speak of."""
    return node.output if node.key in _TYPED_BY_OUTPUT or not node.inputs else node.inputs[0]


class _Subject(NamedTuple):
    """A node, and what can be said of the input or attribute `name`. What is unknown is empty."""

    node: Node
    fact: FactOf
    name: str

    def tensors(self) -> Sequence[Value]:
        node = self.node
        if self.name in ("", "inputs", "outputs"):
            given = getattr(node, self.name) if self.name else [data_of(node)]
        elif self.name == "captures":
            given = node.captures()
        elif isinstance(body := node.attributes.get(self.name), Graph):
            given = body.outputs
        else:
            schema = schema_of(node)
            names = [formal.name for formal in schema.inputs] if schema else []
            given = [v for name, v in zip(names, node.inputs, strict=False) if name == self.name]
        return [value for value in given if value is not ABSENT]

    def facts(self) -> list[Fact]:
        return [self.fact(value) for value in self.tensors()]

    def value(self) -> Sequence[Any]:
        for fact in self.facts():
            small = fact.constant is not None and fact.constant.size <= MAX_TRACKED_ELEMENTS
            return fact.constant.numpy().ravel().tolist() if fact.constant and small else ()
        given = attribute_of(self.node, self.name)
        return () if given is None else given if isinstance(given, tuple) else (given,)

    def axes(self, from_end: bool) -> list[int]:
        rank = len(self.fact(data_of(self.node)).shape or ())
        given = (axis for axis in self.value() if rank and isinstance(axis, int))
        return [axis % rank - from_end * rank for axis in given]

    def dims(self) -> list[Any]:
        shape = self.fact(data_of(self.node)).shape or ()
        return [shape[axis] for axis in self.axes(from_end=False)]

    def broadcast(self) -> list[bool]:
        result = self.fact(self.node.output).shape
        return [f.shape != result for f in self.facts() if None not in (f.shape, result)]

    def uneven(self) -> list[bool]:
        pads = self.value()
        return [pads[: len(pads) // 2] != pads[len(pads) // 2 :]]

    def overshoots(self) -> list[bool]:
        """Whether a window can start behind the image, once the count of them is rounded up."""
        kernel = self.node.attributes.get("kernel_shape", ())
        after = self.node.attributes.get("pads", ())[len(kernel) :] or [0] * len(kernel)
        return [step + pad > n for step, pad, n in zip(self.value(), after, kernel, strict=False)]

    def crossed(self) -> list[bool]:
        low, high = (self._replace(name=name).value() for name in ("min", "max"))
        return [a > b for a, b in zip(low, high, strict=False)]

    def leading(self) -> list[bool]:
        """Whether pads touch the batch or the channels."""
        pads = self.value()
        return [any(half[:2]) for half in (pads[: len(pads) // 2], pads[len(pads) // 2 :])]

    def run(self) -> Iterator[str]:
        """The operators that a runtime may fuse with this node, since they serve nothing else."""
        waiting = list(self.tensors())
        for value in islice(waiting, _LONGEST_RUN):
            if (node := value.producer) and len(value.uses) == 1:
                yield node.key
                if is_a(node, Elementwise) or is_a(node, Reshaping):
                    waiting += (x for x in node.inputs if x.producer)


def _chains(values: Sequence[Value], depth: int) -> Iterator[str]:
    """The operators that lead to these values, from the last one back: 'Mul', 'Mul.Add', ..."""
    for node in {value.producer for value in values if value.producer and depth}:
        yield node.key
        yield from (f"{node.key}.{chain}" for chain in _chains(node.inputs, depth - 1))


def _ancestors(value: Value, depth: int) -> Iterator[Value]:
    for earlier in value.producer.inputs if value.producer and depth else ():
        yield earlier
        yield from _ancestors(earlier, depth - 1)


def _is_exposed(values: Sequence[Value]) -> bool:
    """Whether one of these values, or of those that lead to them, is an output of the graph."""
    near = (x for value in values for x in (value, *_ancestors(value, _LONGEST_CHAIN - 1)))
    return any(user.is_sink for x in near if x.producer for user in x.users)


def _rejoins(inputs: Sequence[Value]) -> bool:
    """Whether one input is computed from another, as the two factors of a Gelu are."""
    return any(earlier in inputs for x in inputs for earlier in _ancestors(x, _LONGEST_CHAIN))


# A clause holds if one of the term's answers does.
TERMS: dict[str, Callable[[_Subject], Iterable[Any]]] = {
    "value": _Subject.value,
    "len": lambda x: [len(x.value())],
    "front": lambda x: x.axes(from_end=False),
    "back": lambda x: x.axes(from_end=True),
    "given": lambda x: [bool(x.tensors()) or x.name in x.node.attributes],
    "count": lambda x: [len(x.tensors())],
    "type": lambda x: [str(f.dtype) for f in x.facts() if f.dtype],
    "integer": lambda x: [f.dtype.is_integer for f in x.facts()],
    "rank": lambda x: [len(f.shape) for f in x.facts() if f.shape is not None],
    "computed_rank": lambda x: [len(f.shape or ()) for f in x.facts() if f.constant is None],
    "dim": _Subject.dims,
    "fractional": lambda x: [number % 1 != 0 for number in x.value() if isinstance(number, float)],
    "size": lambda x: [f.size for f in x.facts() if f.size is not None],
    "dynamic": lambda x: [f.size is None for f in x.facts()],
    "constant": lambda x: [f.constant is not None for f in x.facts()],
    "computed": lambda x: [f.constant is None for f in x.facts()],
    "stored": lambda x: [str(f.dtype) for f in x.facts() if f.constant is not None],
    "broadcast": _Subject.broadcast,
    "shared": lambda x: [len(v.uses) > 1 for v in x.tensors() if x.fact(v).constant is not None],
    "returned": lambda x: [user.is_sink for value in x.tensors() for user in value.users],
    "uneven": _Subject.uneven,
    "overshoots": _Subject.overshoots,
    "crossed": _Subject.crossed,
    "leading": _Subject.leading,
    "pointwise": lambda x: [all(n == 1 for n in f.shape[2:]) for f in x.facts() if f.shape],
    "source": lambda x: _chains(x.tensors(), _LONGEST_CHAIN),
    "run": _Subject.run,
    "exposed": lambda x: [_is_exposed(x.tensors())],
    "rejoins": lambda x: [_rejoins(x.node.inputs)],
    "inside": lambda x: (inner.key for body in x.node.subgraphs for inner in body.walk()),
    "stacks": lambda x: [len(x.node.outputs) > len(x.node.inputs[2:])],
}


class _Clause(NamedTuple):
    negated: bool
    term: str
    name: str
    relation: str | None
    operand: float | frozenset[str]  # A number, or the words of which it may be any.

    def holds(self, node: Node, fact: FactOf) -> bool:
        answers = TERMS[self.term](_Subject(node, fact, self.name))
        return any(map(self._fits, answers)) != self.negated

    def _fits(self, answer: Any) -> bool:
        if self.relation is None:
            return bool(answer)
        if isinstance(self.operand, frozenset):
            return isinstance(answer, str) and (answer in self.operand) == (self.relation == "=")
        return isinstance(answer, int | float) and _RELATIONS[self.relation](answer, self.operand)


class Form(NamedTuple):
    text: str
    clauses: tuple[_Clause, ...]

    @staticmethod
    def parse(text: str) -> Form:
        text = " ".join(text.split())
        return Form(text, tuple(map(_clause, text.split(" and "))))

    @property
    def names(self) -> list[str]:
        """The inputs and attributes that it speaks of."""
        return [c.name for c in self.clauses if c.name not in ("", "inputs", "outputs", "captures")]

    def describes(self, node: Node, fact: FactOf) -> bool:
        return all(clause.holds(node, fact) for clause in self.clauses)


def _clause(text: str) -> _Clause:
    if (match := re.fullmatch(_CLAUSE, text)) is None:
        raise UsageError(
            f"can't read the form {text!a}: write it as 'mode = cubic' or 'rank() > 4'"
        )
    negated, term, argument, name, relation, operand = match.groups()
    if term and term not in TERMS:
        raise UsageError.unknown("term", term, TERMS)
    subject = bool(negated), term or "value", name or argument
    if relation is None or re.fullmatch(r"[+-]?\d+(\.\d+)?", operand):
        return _Clause(*subject, relation, float(operand or 0))
    if relation not in ("=", "!="):
        raise UsageError(f"in the form {text!a}, {relation} needs a number")
    words = frozenset(operand.split("|"))
    for word in sorted(words - _LABELS) if term in ("type", "stored") else ():
        raise UsageError.unknown("type", word, _LABELS)
    return _Clause(*subject, relation, words)
