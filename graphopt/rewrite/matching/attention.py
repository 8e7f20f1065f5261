"""Recognizing Softmax(scale * q @ k.T + mask) @ v, in the forms that exporters write."""

from __future__ import annotations

from typing import NamedTuple

from graphopt.analyses import same_dims
from graphopt.analyses.uniformity import fills_output, uniform
from graphopt.ir import Node, Shape, Value
from graphopt.ops.standard.layout import permutation
from graphopt.options.assumptions import Assumption
from graphopt.rewrite.matching.attention_masks import Mask, unmasked
from graphopt.rewrite.matching.formulas import consumer, private, unscaled
from graphopt.rewrite.matching.grouped_heads import Repeat, repeated_heads
from graphopt.rewrite.matching.trees import Var, op
from graphopt.rewrite.rewriter import Rewriter

SPLIT_HEADS = (0, 2, 1, 3)
_MOST_STEPS = 8

q, kt, v, x, zero, softmax = (Var() for _ in range(6))
PRODUCT = op.MatMul(q, kt)
SCORES = PRODUCT | op.Cast(PRODUCT)
GUARDED = op.Where(op.IsNaN(softmax), zero, softmax)
WEIGHTED = op.MatMul(softmax | GUARDED | op.Cast(softmax | GUARDED), v)
FLAT = op.Reshape(x)
SWAPPED_WHILE_FLAT = op.Reshape(op.Transpose(FLAT, perm=(0, 2, 1)))


class Operand(NamedTuple):
    """Transpose(value, perm) is [batch, heads, sequence, size], or the same without heads."""

    value: Value
    perm: tuple[int, ...]
    shape: Shape  # After the Transpose.
    factor: float = 1.0  # By which the model multiplies it.
    repeat: Repeat | None = None  # How the model repeats each of these heads.


class Attention(NamedTuple):
    """Nothing here says that the operands' sizes agree: a MatMul broadcasts them."""

    product: Node  # The MatMul with v.
    q: Operand
    k: Operand
    v: Operand
    scale: float  # Of q @ k.T, besides the factors of q and k.
    softcap: float | None
    mask: Mask
    nan_is_zeroed: bool


def match_attention(edit: Rewriter, node: Node) -> Attention | None:
    """The attention around a Softmax."""
    if _is_fallback(node):
        return None
    cast = private(node.inputs[0], "Cast")
    logits, mask = unmasked(edit, (cast or node).inputs[0])
    scores, scale, softcap = _uncapped(edit, logits)
    first, rank = edit.match(SCORES, scores), edit.rank(node.output)
    second = edit.match_after(WEIGHTED, node.output, {softmax: node.output})
    user = node.output.sole_user
    if second is None and user and user.outputs and consumer(user.output, "MatMul"):
        may_go = user.key == "Reshape" and edit.fact(user.output).size is None
        lacks = (Assumption.DIM_NAMES | Assumption.NONEMPTY) & ~edit.unit.assumed
        hint = "; try --assume dim-names,nonempty" if may_go and lacks else ""
        return edit.decline(f"{user.op_type} stands between the Softmax and v's MatMul{hint}")
    if second is None or rank not in (3, 4):
        return None
    is_guarded = GUARDED in second
    if first is None:
        source = scores.producer.op_type if scores.producer else "an input"
        return edit.decline(f"{source} stands where q @ k.T, a factor or a mask should")
    if node.attributes.get("axis", -1 if node.opset >= 13 else 1) not in (-1, rank - 1):
        return edit.decline("the Softmax isn't over the last axis")
    if len(node.output.uses) != 1 + is_guarded:
        return edit.decline("other nodes read the result of the Softmax too")
    if is_guarded and not (
        uniform(edit, second[zero]) == 0 and fills_output(edit, node.output, second.node(GUARDED))
    ):
        return edit.decline("a NaN among the weights becomes something else than 0")
    if any(edit.rank(each) != rank for each in (first[q], first[kt], second[v])):
        return edit.decline("q, k and v differ in rank")
    queries, (keys, values) = _operand(edit, first[q]), _cache(edit, first[kt], second[v])
    if not all(2**-60 < each < 2**60 for each in (scale, scale * queries.factor * keys.factor)):
        return edit.decline("the scale is negative, or extreme")
    return Attention(second.node(WEIGHTED), queries, keys, values, scale, softcap, mask, is_guarded)


def _is_fallback(node: Node) -> bool:
    """Whether it is there for the inputs that a fused operator in the other branch can't take."""
    branches = node.graph.owner.subgraphs if node.graph.owner else ()
    others = (branch for branch in branches if branch is not node.graph)
    return any(inner.op_type.endswith("Attention") for branch in others for inner in branch)


def _uncapped(edit: Rewriter, value: Value) -> tuple[Value, float, float | None]:
    """s, scale and cap, such that the value is scale * s, or cap * Tanh(scale * s / cap)."""
    value, outer = unscaled(edit, value)
    tanh = private(value, "Tanh")
    if tanh is None or outer <= 0:
        return value, outer, None
    value, inner = unscaled(edit, tanh.inputs[0])
    return value, inner * outer, outer


def _operand(edit: Rewriter, value: Value, transposed: bool = False) -> Operand:
    """Look through scalar factors and Transposes."""
    shape = edit.shape(value) or ()
    straight = tuple(range(len(shape)))
    swap = (*straight[:-2], straight[-1], straight[-2])
    perm, scale = swap if transposed else straight, 1.0
    shape = tuple(shape[axis] for axis in perm)
    for _ in range(_MOST_STEPS):
        value, factor = unscaled(edit, value)
        scale *= factor
        if transpose := value.produced_by("Transpose"):
            value, inner = transpose.inputs[0], permutation(transpose, len(shape))
        elif (swapped := _swapped_while_flat(edit, value)) is not None:
            value, inner = swapped, swap
        else:
            break
        perm = tuple(inner[axis] for axis in perm)
    return Operand(value, perm, shape, scale)


def _swapped_while_flat(edit: Rewriter, value: Value) -> Value | None:
    found = edit.match(SWAPPED_WHILE_FLAT, value)
    shape, flat = (edit.shape(found[x]), edit.shape(found[FLAT])) if found else (None, None)
    if not (found and shape and flat and same_dims(shape[-2:], flat[1:])):
        return None
    return found[x] if same_dims(edit.shape(value), (*shape[:-2], shape[-1], shape[-2])) else None


def _cache(edit: Rewriter, keys: Value, values: Value) -> tuple[Operand, Operand]:
    """Keys and values, from before each head was repeated for its group of queries."""
    k, v = _operand(edit, keys, transposed=True), _operand(edit, values)
    if v.factor != 1:
        v = Operand(values, tuple(sorted(v.perm)), v.shape)
    a, b = (repeated_heads(edit, x.value) if x.perm == (0, 1, 2, 3) else None for x in (k, v))
    if a is None or b is None or a.copies != b.copies:
        return k, v
    return _unrepeated(edit, k, a), _unrepeated(edit, v, b)


def _unrepeated(edit: Rewriter, operand: Operand, repeat: Repeat) -> Operand:
    source = _operand(edit, repeat.source)
    if source.factor != 1:
        source = operand._replace(value=repeat.source, shape=source.shape)
    return source._replace(factor=operand.factor, repeat=repeat)
