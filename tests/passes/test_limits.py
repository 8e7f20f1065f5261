"""Each limit on size or work, lowered until a small model meets it."""

import pytest

from graphopt.rewrite import Assumption
from tests.passes.cases import attempt
from tests.passes.notation import model

NEGATED = "k = Neg(@100x90) y = Add(k, t:float[90])"
EXPANDED = "s = Shape(x) e = Expand(row, s) n = Neg(e) y = Add(n, x)"
SCALED = "h = MatMul(m, @6x2000) y = Mul(h, #2.0)"
COUNTING = "g = Gather(t:float[4], [0, 1, 2, 3]) y = Neg(g)"
GUARDED = """q = MatMul(t:float[2, 3, 4], @4x4) k = SWAP(q) s = MatMul(q, k) a = Add(s, @3x3)
    e = Softmax(a) n = IsNaN(e) p = Where(n, #0.0, e) y = MatMul(p, q)"""
ROTATED = """a, b = Split<axis=3>(t:float[1, 1, 2, 4], [2, 2]) n = Neg(b) r = Concat<axis=3>(n, a)
    c = Mul(t, float[2, 4]{1, 2}) s = Mul(r, float[2, 4]{3, 4}) y = Add(c, s)"""
SIBLINGS = " ".join(f"{name} = MatMul(m, @6x2)" for name in "abcde") + " y = Max(a, b, c, d, e)"
LONG_SUM = "s = Shape(v) a = Add(s, s) b = Add(a, s) c = Add(b, s) y = Add(c, [1])"


@pytest.mark.parametrize(
    ("limit", "name", "body"),
    [
        ("rewrite.building.folding.MAX_ELEMENTS", "fold-constants", NEGATED),
        ("rewrite.building.folding.MAX_PRODUCTS", "fold-constants", "y = MatMul(@90x100, @100x90)"),
        ("passes.cleanup.constants._DEFAULT_GROWTH", "fold-constants", "y = Expand(#1.5, [100])"),
        ("rewrite.matching.affine._MAX_VECTOR", "fold-into-layer", SCALED),
        (
            "rewrite.matching.affine._MAX_VECTOR",
            "fold-into-layer",
            "h = Gemm(m, @6x2) y = Add(h, @2)",
        ),
        ("rewrite.matching.affine.MAX_STEPS", "fold-into-layer", SCALED),
        ("rewrite.matching.progressions._LARGEST_CONSTANT", "skip-counting-gather", COUNTING),
        (
            "rewrite.matching.progressions._LARGEST_CONSTANT",
            "skip-counting-gather-nd",
            "g = GatherND(fixed, int64[2, 1]{0, 1}) y = Neg(g)",
        ),
        ("rewrite.matching.extents._LARGEST_CONSTANT", "fuse-attention", GUARDED),
        ("rewrite.matching.extents._MOST_NODES", "fuse-attention", GUARDED),
        ("rewrite.matching.rotary_tables._LARGEST_TABLE", "fuse-rotation-of-whole", ROTATED),
        ("passes.algebra.broadcasts._MOST_READERS", "compute-before-broadcasting", EXPANDED),
        ("passes.algebra.broadcasts._MOST_OPERANDS", "compute-before-broadcasting", EXPANDED),
        ("rewrite.matching.rotary_tables._LOOK_BACK", "fuse-rotation-of-whole", ROTATED),
        ("passes.weights.joined_products._MAX_JOINED_BYTES", "join-sibling-products", SIBLINGS),
        ("passes.shapes.sizes._MOST_COUNTED", "share-sizes", LONG_SUM),
        ("ir.views.SLAB_BYTES", "cancel-transposes", "a = SWAP(x) e = Mul(a, @8x1) y = SWAP(e)"),
    ],
)
def test_a_rewrite_stops_at_its_limit(limit, name, body, monkeypatch):
    original = model(body, 23)
    assert attempt(name, original, assumed=Assumption.FINITE)[0]
    monkeypatch.setattr(f"graphopt.{limit}", 1 if "VECTOR" in limit else 0)
    assert not attempt(name, original, assumed=Assumption.FINITE)[0]


@pytest.mark.parametrize("limit", ["rewrite.building.folding.MAX_STEPS", "ir.views.SLAB_BYTES"])
def test_a_weight_that_can_neither_be_streamed_nor_held_stays(limit, monkeypatch):
    original = model("k = Transpose(@100x90) y = Add(k, t:float[100])")
    monkeypatch.setattr("graphopt.rewrite.building.folding.MAX_ELEMENTS", 0)
    assert attempt("fold-constants", original)[0]
    monkeypatch.setattr(f"graphopt.{limit}", 0)
    assert not attempt("fold-constants", original)[0]
