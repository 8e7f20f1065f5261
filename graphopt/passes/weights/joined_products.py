"""Several products of one input with stored weights, done as one product and a Split."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from graphopt.analyses import SENSITIVITIES
from graphopt.ir import Node, Tensor, Value
from graphopt.ir.views import JoinedTensor
from graphopt.pipeline import Unit, graph_pass
from graphopt.rewrite import Rewriter, editable_graphs
from graphopt.rewrite.matching.affine import is_own, operand_of, stored

_MAX_JOINED_BYTES = 1 << 25  # Joining columns holds all parts at once.
_MIN_NODES_SAVED = 3  # The Split copies every result, which costs more than a node or two.


class _Product(NamedTuple):
    node: Node
    result: Value  # With the bias, which after a MatMul is a node of its own.
    weight: Tensor
    bias: Tensor | None

    @property
    def axis(self) -> int:
        """The weight's axis along which the result's columns lie."""
        return 0 if self.node.attributes.get("transB") else 1


@graph_pass("join-sibling-products", needs=("shapes",), preserves=SENSITIVITIES)
def join_sibling_products(unit: Unit) -> None:
    """Gemm(x, a), Gemm(x, b), Gemm(x, c) -> Split(Gemm(x, Concat(a, b, c))); also MatMul"""
    for graph in editable_graphs(unit):
        families: dict[Hashable, list[_Product]] = {}
        for node in graph:
            may_have_siblings = node.key in ("Gemm", "MatMul") and len(node.inputs[0].uses) > 1
            if may_have_siblings and (product := _product(node, unit.edit)):
                families.setdefault(_kind(product), []).append(product)
        for family in families.values():
            for batch in _batches(family):
                if _nodes_saved(batch) >= _MIN_NODES_SAVED:
                    unit.edit.attempt("join-products", batch[0].node, partial(_join, batch))


def _product(node: Node, edit: Rewriter) -> _Product | None:
    weight = _own(node.inputs[1], edit)
    if weight is None or len(weight.shape) != 2 or node.protected or not edit.rank(node.output):
        return None
    product = _Product(node, node.output, weight, None)
    columns = (weight.shape[product.axis],)
    if (given := node.optional(2)) is not None:
        bias = stored(given, edit)
        return product._replace(bias=bias) if bias and bias.shape == columns else None
    adder = node.output.sole_user
    if node.key == "MatMul" and adder and adder.key == "Add" and not adder.protected:
        bias = stored(adder.inputs[operand_of(adder) is adder.inputs[0]], edit)
        if bias and bias.shape == columns and adder.graph is node.graph:
            return product._replace(result=adder.output, bias=bias)
    return product


def _own(value: Value, edit: Rewriter) -> Tensor | None:
    tensor = stored(value, edit)
    return tensor if tensor is not None and is_own(value, tensor) else None


def _kind(product: _Product) -> Hashable:
    node = product.node
    settings = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0, **node.attributes}
    return node.key, node.inputs[0], frozenset(settings.items()), product.bias is None


def _batches(family: Sequence[_Product]) -> Iterator[list[_Product]]:
    batch: list[_Product] = []
    size = 0
    for product in family:
        size += product.weight.nbytes * product.axis
        if size > _MAX_JOINED_BYTES:
            yield batch
            batch, size = [], product.weight.nbytes
        batch.append(product)
    yield batch


def _nodes_saved(batch: Sequence[_Product]) -> int:
    return sum(1 if product.result is product.node.output else 2 for product in batch[1:]) - 1


def _join(batch: Sequence[_Product], first: Node, edit: Rewriter) -> None:
    axis = batch[0].axis
    operands = [first.inputs[0], edit.constant(JoinedTensor([p.weight for p in batch], axis))]
    biases = [product.bias for product in batch if product.bias is not None]
    bias = [edit.constant(JoinedTensor(biases, 0))] if biases else []
    if first.key == "Gemm":
        joined = edit.add("Gemm", *operands, *bias, **first.attributes)
    else:
        joined = edit.add("MatMul", *operands)
        joined = edit.add("Add", joined, *bias) if bias else joined
    sizes = [product.weight.shape[axis] for product in batch]
    last = (edit.rank(first.output) or 0) - 1
    split = edit.add_node("Split", [joined], len(batch), axis=last, split=sizes)
    for product, part in zip(batch, split.outputs, strict=True):
        edit.replace(product.result, part)
