import itertools

import numpy as np
import pytest

from graphopt.inference import constraints, index_limits
from tests.inference.models import MASKED, sample
from tests.support import Inferred, open_session, random_feed


def texts(inferred):
    return [(c.text, c.non_empty) for c in constraints(inferred.inference)]


def test_a_position_table_limits_the_sequence():
    assert texts(sample("transformer")) == [("sequence <= 64", False)]


def test_skip_connections_need_multiples():
    found = {text for text, _ in texts(sample("unet"))}
    assert found == {"height % 32 == 0", "width % 32 == 0", "height >= 32", "width >= 32"}


def test_a_mask_must_cover_the_positions_that_are_read():
    inferred = Inferred(MASKED)
    assert texts(inferred) == [("total >= past + sequence", True)]
    assert constraints(inferred.inference)[0].node.op_type == "GatherND"


def lookup(indices):
    return f"""(float[N] x, float[M] u, float[6] table) => (float[] y)
      <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 back = {{-1}},
       int64[1] axis = {{1}}, int64[1] start = {{0}}> {{
        n = Size(x)  m = Size(u)  r = Range(zero, n, one)  q = Range(zero, m, one)
        {indices}
        y = Gather(table, i) }}"""


@pytest.mark.parametrize(
    ("indices", "expected"),
    [
        ("i = Identity(r)", ["N <= 6"]),
        ("i = Add(r, two)", ["N <= 4"]),
        ("i = Mul(r, two)", ["N <= 3"]),
        ("i = Range(zero, n, two)", ["N <= 6"]),
        ("i = Range(n, zero, back)", ["N <= 5"]),
        ("i = Sub(zero, r)", ["N <= 7"]),
        ("c = Unsqueeze(r, axis)  i = Add(c, q)", ["M + N <= 7"]),
        ("i = Sub(r, r)", []),
        ("i = Slice(r, start, axis)", []),
        ("i = Min(r, two)", []),
    ],
)
def test_constraints_from_indices_are_exactly_what_the_runtime_needs(indices, expected):
    inferred = Inferred(lookup(indices))
    found = constraints(inferred.inference)
    assert [c.text for c in found] == expected
    session, rng = open_session(inferred.proto), np.random.default_rng(0)
    for n, m in itertools.product(range(10), range(3)):
        sizes = {"N": n, "M": m}
        try:
            session.run(None, random_feed(inferred.proto, sizes, rng))
        except Exception:  # ONNX Runtime's errors have no common base class.
            assert not all(c.condition.holds(sizes) for c in found)
        else:
            assert all(c.condition.holds(sizes) or (c.non_empty and not n * m) for c in found)


def test_what_may_not_run_or_depends_on_data_is_no_constraint():
    text = """(float[N] x, float[3] u, bool c) => (float[?] y) {
      k = NonZero(x)  f = Cast<to=1>(k)  g = Add(f, u)
      y = If(c) <then_branch = t () => (float[?] a) { a = Add(x, u) },
                 else_branch = e () => (float[?] b) { b = Neg(u) }> }"""
    assert texts(Inferred(text)) == []


def test_an_index_input_is_limited_by_its_smallest_table():
    inferred = Inferred(
        """(int32[N] ids, int64[N] other, float[50,4] a, float[4,20] b) => (float[?,?] y)
          <int64 offset = {2}> {
            wide = Cast<to=7>(ids)  y = Gather(a, wide)
            moved = Add(wide, offset)  z = Gather<axis=1>(b, moved)  w = Neg(other) }"""
    )
    assert index_limits(inferred.inference) == {inferred.values["ids"]: 18}
