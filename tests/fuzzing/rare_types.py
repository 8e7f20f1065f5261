"""Motifs on strings and float8, for which runtimes have only some of the kernels."""

from onnx import TensorProto

from tests.fuzzing import moves
from tests.fuzzing.builder import F32, I32, I64, STRING, motif
from tests.fuzzing.growing import grow

_FLOAT8 = (TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2)


@motif(1, (I32, I64))
def as_text(b, x):
    return grow(b, b.cast(x, STRING))


@motif(1, (F32,), opset=21, exact=True)
def moved_as_float8(b, x):
    first = moved = b.op("Cast", x, to=b.choice(_FLOAT8))
    hidden = [first]
    for _ in range(b.randint(1, 3)):
        b.scope.tensors.remove(moved)
        form, shape = b.randrange(3), moved.shape
        if form == 0:
            moved = moves.transpose(b, moved, b.shuffled(range(moved.rank)))
        elif form == 1:
            place = b.randint(0, moved.rank)
            moved = moves.reshape(b, moved, (*shape[:place], 1, *shape[place:]))
        else:
            moved = moves.reshape(b, moved, tuple(dim for dim in shape if dim != 1))
        hidden.append(moved)
    b.scope.tensors.remove(moved)
    result = b.cast(moved, F32)
    for tensor in hidden:
        tensor.shape = None  # ONNX Runtime can't hand these to NumPy, so they aren't compared.
    return result
