"""Models that several of these tests use."""

from pathlib import Path

import onnx

from tests.support import Inferred

ROOT = Path(__file__).parents[2]


def sample(name):
    return Inferred(onnx.load(ROOT / "sample_models" / f"{name}.onnx"))


def bad_input(name):
    return Inferred(onnx.load(ROOT / "tests" / "data" / "bad_inputs" / f"{name}.onnx"))


# A mask is read at positions 0 to past + sequence, for each row, as exported decoders do.
MASKED = """(float[batch,sequence] x, float[batch,past] cache, float[batch,total] mask)
  => (float[?,?] y) <int64 zero = {0}, int64 one = {1}, int64[1] a1 = {1}, int64[1] a2 = {2}> {
    both = Concat<axis=1>(cache, x)
    shape = Shape(both)
    rows = Gather(shape, zero)  columns = Gather(shape, one)
    r = Range(zero, rows, one)  c = Range(zero, columns, one)
    r1 = Unsqueeze(r, a1)  r2 = Expand(r1, shape)  r3 = Unsqueeze(r2, a2)
    c2 = Expand(c, shape)  c3 = Unsqueeze(c2, a2)
    where = Concat<axis=-1>(r3, c3)
    y = GatherND(mask, where) }"""
