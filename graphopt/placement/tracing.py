"""The walk over one file that the original and the ranks have in common."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from graphopt.inference import Inference
from graphopt.ir import ABSENT, ArrayTensor, Graph, Node, TensorType, Value, operation_key
from graphopt.ops import Fact, operator_of
from graphopt.ops.core.signatures import find_schema
from graphopt.placement.constants import Constants, is_data, is_static, scalar_of
from graphopt.placement.facts import Cut, Fault, Known, LostError, Placement
from graphopt.placement.moves import moved


class Operation(NamedTuple):
    """A node, or one of the steps that a Gemm or a Conv is taken as."""

    node: Node
    source: Node  # In the file.
    operands: Sequence[Placement | None]
    names: Sequence[str]
    results: Sequence[TensorType]  # As this file's inference has them.


class Tracer:
    """Gives each variable a view. Subclasses say what a node that computes something gives."""

    def __init__(self, inference: Inference, constants: Constants) -> None:
        self.inference = inference
        self.constants = constants
        self.known: dict[Value, Known] = {}

    def compute(self, operation: Operation) -> list[Placement]:
        raise NotImplementedError

    def nodes(self, graph: Graph) -> Iterator[Node]:
        """The nodes in order, with each call of a function replaced by its body."""
        for node in graph:
            self.inference.fact(node.outputs[0] if node.outputs else ABSENT)
            if (body := self.inference.bodies.get(node)) is None:
                yield node
                continue
            given = [value for value in node.inputs if value is not ABSENT]
            self.known.update(zip(body.inputs, map(self.of, given), strict=True))
            yield from self.nodes(body)
            self.known.update(zip(node.outputs, map(self.of, body.outputs), strict=False))

    def of(self, value: Value) -> Known:
        if value not in self.known:
            view = self.constants.of_fact(self.inference.fact(value), value.name)
            lost = Fault(value.producer, f"the data of `{value.name}` is unknown", telling=False)
            self.known[value] = lost if view is None else Placement(view, cut=Cut(value.name))
        return self.known[value]

    def placed(self, value: Value) -> Placement:
        if isinstance(known := self.of(value), Fault):
            raise LostError(known)
        return known

    def trace(self, node: Node) -> None:
        """Work out the outputs of a pure node. Raises LostError."""
        outputs = [self.inference.fact(value) for value in node.outputs]
        if all(map(_is_known, outputs)):
            return
        inputs = [self.inference.fact(value) for value in node.inputs]
        self.known.update(zip(node.outputs, self._results(node, inputs, outputs), strict=False))

    def _results(self, node: Node, inputs: list[Fact], outputs: list[Fact]) -> list[Placement]:
        if (view := self.constants.generated(node, inputs, outputs[0])) is not None:
            return [Placement(view)]
        first = self.of(node.inputs[0]) if node.inputs else None
        if isinstance(first, Placement) and (views := moved(node, first.view, inputs, outputs)):
            return [first._replace(view=view) for view in views]
        values = [*node.inputs, *node.captures()] if node.subgraphs else node.inputs
        values = values[:1] if node.key == "CastLike" else values
        operands = [None if value is ABSENT else self.placed(value) for value in values]
        results = [TensorType(fact.dtype, fact.shape) for fact in outputs]
        operation = Operation(node, node, operands, [value.name for value in values], results)
        if node.key == "CastLike" and results[0].dtype:
            attributes = {**node.attributes, "to": int(results[0].dtype)}
            return [self._step(operation, "Cast", operands, attributes)]
        if node.key in ("Gemm", "Conv") and all(o.view.is_ranked for o in operands if o):
            return [(self._gemm if node.key == "Gemm" else self._convolution)(operation)]
        return self._apply(operation)

    def _apply(self, operation: Operation) -> list[Placement]:
        node, _, operands, _, results = operation
        given = [operand for operand in operands if operand is not None]
        operator = operator_of(node)
        foldable = operator and operator.kernel and all(is_static(r.shape) for r in results)
        if foldable and all(is_data(each.view) and not each.terms for each in given):
            views = [operand and operand.view for operand in operands]
            folded = self.constants.folded(settings(node), node, views, results, self.inference)
            return [Placement(view, cut=given[0].cut if given else None) for view in folded]
        if node.key == "Mul":
            for one, other in (given, given[::-1]):
                fits = other.view.is_ranked and len(one.view.axes) <= len(other.view.axes)
                if fits and not one.terms and scalar_of(one.view) == 1:
                    return [other]
        return self.compute(operation)

    # Ranks often add a bias on their own, after the sum. So it is always a step of its own.

    def _gemm(self, gemm: Operation) -> Placement:
        attributes, (a, b, c) = gemm.node.attributes, [*gemm.operands, None][:3]
        factors = [
            x._replace(view=x.view.transposed([1, 0])) if x and attributes.get(flag) else x
            for x, flag in ((a, "transA"), (b, "transB"))
        ]
        product = self._times(gemm, self._step(gemm, "MatMul", factors), "alpha")
        if c is None:
            return product
        return self._step(gemm, "Add", [product, self._times(gemm, c, "beta")])

    def _times(self, gemm: Operation, value: Placement, attribute: str) -> Placement:
        if (factor := gemm.node.attributes.get(attribute, 1)) == 1:
            return value
        dtype = value.view.root.dtype
        number = np.array(factor, dtype.numpy)
        if number.item() != factor:
            message = f"its {attribute} is no {dtype} number"
            raise LostError(Fault(gemm.source, message, telling=False))
        scalar = Placement(self.constants.of_tensor(ArrayTensor(number), attribute))
        scaling = gemm._replace(results=[TensorType(dtype, value.view.shape)])
        return self._step(scaling, "Mul", [value, scalar])

    def _convolution(self, conv: Operation) -> Placement:
        x, weight, bias = [*conv.operands, None][:3]
        product = self._step(conv, "Conv", [x, weight], conv.node.attributes)
        if x is None or bias is None:
            return product
        column = bias.view._replace(axes=bias.view.axes + ((),) * (len(x.view.axes) - 2))
        return self._step(conv, "Add", [product, bias._replace(view=column)])

    def _step(
        self,
        whole: Operation,
        op_type: str,
        operands: Sequence[Placement | None],
        attributes: Mapping[str, Any] = {},
    ) -> Placement:
        source = whole.source
        inputs = [Value() for _ in operands]
        node = Node(op_type, inputs, [Value()], attributes, opset=source.opset, name=source.label)
        names = [source.label, whole.names[-1]] if op_type == "Add" else whole.names
        return self._apply(Operation(node, source, operands, names, whole.results))[0]


def _is_known(fact: Fact) -> bool:
    if fact.symbolic is not None:
        return not any(symbol.opaque for symbol in fact.symbols)
    return fact.constant is not None


def attributes_of(node: Node) -> dict[str, Any]:
    """With the defaults filled in."""
    return {**_definition(node.op_type, node.opset, node.domain)[1], **node.attributes}


def settings(node: Node, without: Sequence[str] = ()) -> Hashable:
    """Equal for nodes of any two files that compute the same from the same operands."""
    version = _definition(node.op_type, node.opset, node.domain)[0]
    attributes = {name: v for name, v in attributes_of(node).items() if name not in without}
    plain = Node(node.op_type, (), (), attributes, opset=version, domain=node.domain)
    key = operation_key(plain), tuple(value is ABSENT for value in node.outputs)
    return _numbered(key, node.captures()) if node.subgraphs else key


def _numbered(key: Hashable, captures: list[Value]) -> Hashable:
    """Outer values by their place among the operands, in place of their identity."""
    if isinstance(key, tuple | frozenset):
        return type(key)(_numbered(part, captures) for part in key)
    return (Value, captures.index(key)) if isinstance(key, Value) and key in captures else key


@cache
def _definition(op_type: str, opset: int, domain: str) -> tuple[int, dict[str, Any]]:
    """The opset in which the operator last changed, and its attributes' defaults."""
    if (schema := find_schema(op_type, opset, domain)) is None:
        return opset, {}
    protos = (attribute.default_value for attribute in schema.attributes.values())
    values = {proto.name: helper.get_attribute_value(proto) for proto in protos if proto.name}
    simple = {n: v for n, v in values.items() if isinstance(v, int | float | bytes)}
    defaults = {n: v.decode() if isinstance(v, bytes) else v for n, v in simple.items()}
    return schema.since_version, defaults
