"""Finding a model's layers, and the precisions that each can have."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphopt.analyses.fragility import Fragility, Need, is_product, is_weight
from graphopt.ir import DType, Node, Tensor, Value
from graphopt.ir.views import TransposedTensor
from graphopt.precision.int4 import BLOCK
from graphopt.precision.int8 import Matrix
from graphopt.precision.kept_by_hand import KeptByHand
from graphopt.precision.levels import Level
from graphopt.rewrite import Rewriter, editable_graphs
from graphopt.rewrite.matching.affine import stored

_LEAST_DEPTH = 16  # A shorter channel's scale takes back much of what it saves.
_LEAST_SIDE = 32  # Of a product that takes longer than quantizing its input does.
_MOST_DEPTH = 1 << 16  # A longer sum could overflow int32.
_LONG_SEQUENCE = 256  # With fewer queries or keys, rounding them costs what it saves.
_VOCABULARY = 8192  # So many rows or scores are those of tokens.
_EMBEDDING_WIDTH = 256  # A long table with narrower rows holds angles, not tokens.

RULE = "lower-precision"
BY_HAND = "--keep-float"


class Use(NamedTuple):
    """An input of a node that is a weight, perhaps transposed or cast on its way."""

    node: Node
    slot: int
    weight: Value
    matrix: Matrix

    @property
    def multiplies(self) -> bool:
        """Whether the node is its other input times this matrix."""
        is_matrix = len(self.matrix.tensor.shape) == 2
        return self.node.key in ("MatMul", "Gemm") and self.slot == 1 and is_matrix


class Layer(NamedTuple):
    """What gets one precision: a weight with the nodes that read it, or in float16 one node."""

    nodes: Sequence[Node]
    uses: Sequence[Use]
    levels: Sequence[Level]  # From the lowest up to FLOAT.
    reason: str | None  # Why the lowest isn't the one that was asked for.
    size: int  # Of its weight, in elements.

    @property
    def label(self) -> str:
        """A node that a pass made has no name, and then its weight's says more."""
        first = self.nodes[0]
        return self.uses[0].weight.name if self.uses and not first.name else first.label

    def moved_to(self, copies: Sequence[Node]) -> Layer:
        """The same layer, of copies of its nodes."""
        twins = dict(zip(self.nodes, copies, strict=True))
        uses = [use._replace(node=twins[use.node]) for use in self.uses]
        return self._replace(nodes=copies, uses=uses)


def layers_of(
    edit: Rewriter, fragility: Fragility, kept: KeptByHand, asked: Level
) -> Iterator[Layer]:
    """In an order that is the same for a copy of the model."""
    nodes = [node for graph in editable_graphs(edit.unit) for node in graph if not node.protected]
    if asked is Level.FLOAT16:
        yield from (_in_half(n, fragility, kept) for n in nodes if _is_heavy(n, fragility))
        return
    by_weight: dict[Value, list[Use]] = {}
    for uses in filter(None, (list(_uses_in(node, edit)) for node in nodes)):
        by_weight.setdefault(uses[0].weight, []).extend(uses)
    for uses in by_weight.values():
        uses.sort(key=lambda use: not use.multiplies)  # A product is the first to be refused.
        levels, reason = _integer_levels(uses, edit, fragility, kept, asked)
        readers = list(dict.fromkeys(use.node for use in uses))
        yield Layer(readers, uses, (*levels, Level.FLOAT), reason, uses[0].matrix.tensor.size)
    for node in nodes if asked is Level.INT8 else ():
        if (size := _size_of_keys(node, fragility)) and not kept.covers(node):
            yield Layer([node], (), (Level.INT8, Level.FLOAT), None, size)


def _size_of_keys(node: Node, fragility: Fragility) -> int:
    """Of a product that gives attention scores, if they are many enough to gain from int8."""
    ask, user = fragility.ask, node.output.sole_user if node.key == "MatMul" else None
    if user is not None and user.key == "Add":
        user = user.output.sole_user
    if user is None or user.key != "Softmax" or ask.dtype(node.output) is not DType.FLOAT:
        return 0
    if fragility.has_weight(node) or any(fragility.need(v) > Need.CARE for v in node.inputs):
        return 0
    queries, keys = (ask.shape(value) or () for value in node.inputs)
    sides = [dim for dim in (*queries[-2:], *keys[-2:]) if isinstance(dim, int)]
    if len(sides) < 4 or min(sides[0], sides[3]) < _LONG_SEQUENCE or sides[1] < _LEAST_SIDE:
        return 0
    return math.prod(dim for dim in keys if isinstance(dim, int))


def refusal_at(node: Node, edit: Rewriter) -> str:
    """Why the rewriter refused to lower the node."""
    refusal = edit.journal.refusals.get(RULE, {}).get(node)
    return refusal.reason if refusal else "nothing reads its result"


def _is_heavy(node: Node, fragility: Fragility) -> bool:
    ask = fragility.ask
    if not node.outputs or ask.dtype(node.output) is not DType.FLOAT or node.key == "Constant":
        return False
    is_view = ask.fact(node.output).constant is not None or node.key == "Transpose"
    return is_product(node) or (fragility.has_weight(node) and not is_view and not node.subgraphs)


def _in_half(node: Node, fragility: Fragility, kept: KeptByHand) -> Layer:
    reason = BY_HAND if kept.covers(node) else fragility.objection_to_half(node)
    levels = (Level.FLOAT,) if reason else (Level.FLOAT16, Level.FLOAT)
    return Layer([node], (), levels, reason, 1)


def _uses_in(node: Node, edit: Rewriter) -> Iterator[Use]:
    is_layer = is_product(node) or node.key == "Gather"
    for index, value in enumerate(node.inputs if is_layer else ()):
        if node.key == "MatMul" and edit.fact(node.inputs[1 - index]).constant is not None:
            continue  # Folding had a reason to leave this product of two constants.
        weight, is_flipped = _origin(value)
        tensor = stored(weight, edit)
        if tensor is None or not is_weight(tensor):
            continue
        if DType.DOUBLE in (tensor.dtype, edit.dtype(value)):
            continue  # Whoever computes in float64 wants the digits.
        if (matrix := _matrix(node, index, tensor, is_flipped)) and matrix.depth >= _LEAST_DEPTH:
            yield Use(node, index, weight, matrix)


def _origin(value: Value) -> tuple[Value, bool]:
    """The value before any Transposes of a matrix and Casts, and whether it gets transposed."""
    is_flipped = False
    while node := value.produced_by("Transpose", "Cast"):
        if node.key == "Cast" and node.attributes["to"] != DType.FLOAT:
            break
        if node.key == "Transpose" and node.attributes.get("perm") != (1, 0):
            break
        is_flipped ^= node.key == "Transpose"
        value = node.inputs[0]
    return value, is_flipped


def _matrix(node: Node, index: int, tensor: Tensor, is_flipped: bool) -> Matrix | None:
    """The weight with a channel for each of the node's outputs, or for each row of a table."""
    shape = tensor.shape
    if len(shape) > 2:
        if node.key == "Gather":
            return None
        is_kernel = node.key in ("Conv", "ConvTranspose")
        return Matrix(tensor, math.prod(shape[1:]) if is_kernel else shape[-1], 1)
    match node.key, index:
        case "Gather", 0:
            axis = 1 - node.attributes.get("axis", 0) % 2
        case "MatMul" | "Gemm", 1:
            axis = int(bool(node.attributes.get("transB")))
        case _:
            is_operand = node.key == "Einsum" or index == 0
            return Matrix(tensor, shape[1], 1) if is_operand and not is_flipped else None
    axis ^= is_flipped
    if isinstance(tensor, TransposedTensor) and tensor.perm == (1, 0):
        return Matrix(tensor.source, shape[0], 1 - axis)  # That reads much faster.
    return Matrix(tensor, shape[1], axis)


def _integer_levels(
    uses: Sequence[Use], edit: Rewriter, fragility: Fragility, kept: KeptByHand, asked: Level
) -> tuple[list[Level], str | None]:
    if any(kept.covers(use.node) for use in uses):
        return [], BY_HAND
    if reason := next(filter(None, (fragility.exactness(use.node) for use in uses)), None):
        return [], reason
    products = [use for use in uses if use.multiplies]
    is_plain = all(fragility.need(use.node.inputs[0]) <= Need.CARE for use in products)
    levels = _product_levels(products[0].matrix) if products and is_plain else []
    readers = {use.node for use in uses}
    if not levels and not all(_is_read_only_by(use.weight, readers) for use in uses):
        return [], "other nodes read its weight"
    levels.append(Level.INT8_WEIGHTS)
    if all(use.matrix.tensor.dtype is DType.FLOAT for use in uses):
        levels.append(Level.FLOAT16_WEIGHTS)
    if asked is Level.INT8:
        return levels, None if is_plain else "its input holds a mask or whole numbers"
    objections = (_objection_to_int4(use, edit) for use in uses)
    reason = next(filter(None, objections), None if is_plain else "its input has a wide range")
    return levels if reason else [Level.INT4, *levels], reason


def _product_levels(matrix: Matrix) -> list[Level]:
    """Those at which the product itself is of integers, if that gains time."""
    if min(matrix.shape) < _LEAST_SIDE or matrix.depth > _MOST_DEPTH:
        return []
    # The wide hidden layer of a feed-forward block has a few huge values, in a few rows. With one
    # scale for all rows, a transformer's error is up to three times as large.
    is_narrowing = matrix.depth >= 2 * matrix.channels
    return [Level.INT8_ROWS] if is_narrowing else [Level.INT8, Level.INT8_ROWS]


def _is_read_only_by(value: Value, nodes: set[Node]) -> bool:
    return all(
        user in nodes
        or (user.key in ("Transpose", "Cast") and _is_read_only_by(user.output, nodes))
        for user in value.users
    )


def _objection_to_int4(use: Use, edit: Rewriter) -> str | None:
    node, matrix = use.node, use.matrix
    if matrix.depth < BLOCK:
        return "its channels are shorter than a block"
    if use.multiplies:
        is_head = matrix.channels >= _VOCABULARY and _ends_the_model(node.output)
        return "no later layer evens out the error of token scores" if is_head else None
    if node.key != "Gather":
        return "int4 is for matrix products and embeddings"
    if "com.microsoft" not in edit.target.domains:
        return "looking up int4 rows needs --target onnxruntime"
    is_embedding = matrix.channels >= _VOCABULARY and matrix.depth >= _EMBEDDING_WIDTH
    if not is_embedding or matrix.depth % BLOCK or node.attributes.get("axis", 0) % 2:
        return "a table of this shape gains too little"
    return None


def _ends_the_model(value: Value) -> bool:
    """Whether no product follows."""
    seen, stack = set(), [value]
    while stack:
        for user in stack.pop().users:
            if is_product(user):
                return False
            if user not in seen:
                seen.add(user)
                stack += user.outputs
    return True
