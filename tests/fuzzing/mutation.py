"""Small blind changes to a generated model: the near misses that nobody thought of.

Many leave a model that doesn't run, and the generator's shapes no longer hold for the others.
"""

import numpy as np
from onnx import numpy_helper

from tests.fuzzing.builder import I64

_ATTRIBUTES = ("axis", "axes", "keepdims", "perm", "starts", "ends", "start", "end", "allowzero")
_KIN = [
    ("Add", "Sub", "Mul"),
    ("Min", "Max"),
    ("Less", "Greater"),
    ("And", "Or", "Xor"),
    ("Squeeze", "Unsqueeze"),
    ("Reshape", "Expand"),
    ("Neg", "Abs", "Identity"),
]


def mutate(b):
    """Change one node of the main graph, or a constant that it reads."""
    nodes = [node for node in b.root.nodes if node.op_type != "Constant" and node.input]
    for node in b.shuffled(nodes):
        if b.one_of(_nudge_attribute, _nudge_constant, _swap_inputs, _rewire, _swap_kind)(b, node):
            return


def _nudged(b, numbers):
    numbers, index = list(numbers), b.randrange(len(numbers))
    if len(set(numbers)) > 1 and b.chance(0.4):
        return b.shuffled(numbers)
    small = max(-9, min(numbers[index], 9))
    numbers[index] = b.one_of(small + 1, small - 1, -small, 0, 1, -1)
    return numbers


def _nudge_attribute(b, node):
    found = [attribute for attribute in node.attribute if attribute.name in _ATTRIBUTES]
    if not found:
        return False
    attribute = b.choice(found)
    if attribute.ints:
        attribute.ints[:] = _nudged(b, attribute.ints)
    elif attribute.name in ("keepdims", "allowzero"):
        attribute.i = 1 - attribute.i
    else:
        (attribute.i,) = _nudged(b, [attribute.i])
    return True


def _nudge_constant(b, node):
    name = b.choice(node.input)
    for proto in b.root.initializers:
        if proto.name == name and (array := numpy_helper.to_array(proto)).dtype == I64:
            if not array.size:
                return False
            changed = np.array(_nudged(b, array.ravel().tolist())).reshape(array.shape)
            proto.CopyFrom(numpy_helper.from_array(changed, name))
            return True
    return False


def _are_alike(a, b):
    """Whether one can stand in for the other without upsetting what is known of rounding."""
    if a is b or None in (a, b) or None in (a.shape, b.shape):
        return False
    return (a.dtype, a.rank, a.exact, a.finite) == (b.dtype, b.rank, b.exact, b.finite)


def _swap_inputs(b, node):
    i, j = (b.randrange(len(node.input)) for _ in range(2))
    if node.op_type not in ("Sub", "Concat", "Where", "MatMul", "Slice", "Range", "Less"):
        return False
    node.input[i], node.input[j] = node.input[j], node.input[i]
    return i != j


def _rewire(b, node):
    index = b.randrange(len(node.input))
    old = b.tensors.get(node.input[index])
    if old is None or (old.dtype.kind == "f" and node.op_type in _PICKY):
        return False
    order = list(b.tensors)
    earlier = set(order[: order.index(node.output[0])])
    found = [x for x in b.root.tensors if x.name in earlier and _are_alike(x, old)]
    if found:
        node.input[index] = b.choice(found).name
    return bool(found)


_PICKY = ("Div", "Pow", "Sqrt", "Reciprocal", "Cast", "CastLike", "BatchNormalization", "Resize")


def _swap_kind(b, node):
    for kin in _KIN:
        is_exact_float = (x := b.tensors[node.output[0]]).exact and x.dtype.kind == "f"
        if node.op_type in kin and (x.dtype.kind != "f" or (is_exact_float and "Mul" not in kin)):
            node.op_type = b.choice([other for other in kin if other != node.op_type])
            return True
    return False
