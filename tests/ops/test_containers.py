import pytest

from graphopt.findings import Code
from tests.ops.probing import assert_rejected, case
from tests.support import Inferred

CASES = [
    case(
        "float[N,A] a, float[N,B] b",
        "s = SequenceConstruct(a, b) y = SequenceAt(s, i)",
        "float32[N, B]",
        constants="int64 i = {-1}",
        opset=11,
    ),
    case(
        "float[N,A] a, float[N,B] b, int64 i, int64 j",
        "s = SequenceConstruct(a, b) x = SequenceAt(s, i) y = SequenceAt(s, j)",
        "float32[N, y_dim1]",
    ),
    case(
        "float[N,A] a, float[N,B] b",
        "e = SequenceEmpty() s = SequenceInsert(e, a) t = SequenceInsert(s, b, i) n = "
        "SequenceLength(t) x = SequenceAt(t, i) y = ConcatFromSequence<axis=1>(t)",
        "float32[N, A + B]",
        constants="int64 i = {0}",
        spoil=False,
    ),
    case(
        "float[N,A] a, float[N,B] b",
        "s = SequenceConstruct(a, a, b) t = SequenceErase(s) n = SequenceLength(t) y = "
        "ConcatFromSequence<axis=-1, new_axis=1>(t)",
        "float32[N, A, 2]",
    ),
    case(
        "float[N,A] a, float[N,B] b, int64 i",
        "s = SequenceConstruct(a, b) t = SequenceErase(s, i) u = SequenceInsert(t, a, i) y = "
        "ConcatFromSequence<axis=1>(u)",
        "float32[N, y_dim1]",
    ),
    case(
        "float[N,3] x",
        "s = SplitToSequence<axis=1, keepdims=0>(x) n = SequenceLength(s) y = "
        "ConcatFromSequence<axis=0>(s)",
        "float32[3 * N]",
    ),
    case(
        "float[N,C] x",
        "s = SplitToSequence(x) y = ConcatFromSequence<axis=0, new_axis=1>(s)",
        "float32[N, 1, C]",
    ),
    case(
        "float[N,5] x",
        "s = SplitToSequence<axis=1>(x, two) n = SequenceLength(s) y = SequenceAt(s, two)",
        "float32[N, 1]",
        constants="int64 two = {2}",
    ),
    case(
        "float[N,C] x, int64 i",
        "s = SplitToSequence(x, two) a = SequenceAt(s, i) y = SequenceAt(s, last)",
        "float32[y_dim0, C]",
        constants="int64 two = {2}, int64 last = {-1}",
    ),
    case(
        "float[N,5] x",
        "s = SplitToSequence<axis=1, keepdims=0>(x, parts) y = SequenceAt(s, i)",
        "float32[N, 1]",
        constants="int64[2] parts = {4,1}, int64 i = {1}",
    ),
    case(
        "float[N,4] x",
        "s = SplitToSequence<axis=1, keepdims=0>(x, i) y = SequenceAt(s, i)",
        "float32[...]",
        constants="int64 i = {1}",
    ),
    case(
        "float[N] x",
        "o = Optional(x) has = OptionalHasElement(o) y = OptionalGetElement(o)",
        "float32[N]",
    ),
    case("float[N] x", "has = OptionalHasElement(x) y = OptionalGetElement(x)", "float32[N]"),
]


@pytest.mark.parametrize("each", CASES, ids=str)
def test_rule_matches_the_runtime(each):
    each.check()


@pytest.mark.parametrize(
    ("inputs", "body", "code", "message"),
    [
        (
            "float[N] x",
            "s = SequenceConstruct(x) i = Constant<value_int=1>() y = SequenceAt(s, i)",
            Code.INDEX_OUT_OF_RANGE,
            "position 1",
        ),
        (
            "float[N] x, int64[N] n",
            "s = SequenceConstruct(x) y = SequenceInsert(s, n)",
            Code.TYPE_MISMATCH,
            "float32 and int64",
        ),
        (
            "float[2,3] a, float[4,3] b",
            "s = SequenceConstruct(a, b) y = ConcatFromSequence<axis=1>(s)",
            Code.SHAPE_MISMATCH,
            "2 and 4",
        ),
    ],
)
def test_contradiction(inputs, body, code, message):
    assert_rejected(inputs, body, code, message)


def test_lengths_and_presence_are_values():
    body = """s = SequenceConstruct(x, x) n = SequenceLength(s)
        o = Optional<type=float[3]>() has = OptionalHasElement(o)"""
    inferred = Inferred(case("float[N] x", body).model())
    assert [inferred[name].constant.numpy().item() for name in ("n", "has")] == [2, False]


def test_items_of_an_input_sequence_get_sizes_of_their_own():
    body = "a = SequenceAt(s, i) b = SequenceAt(s, j)"
    inferred = Inferred(case("seq(float[?,3]) s, int64 i, int64 j", body).model())
    a, b = inferred["a"].shape, inferred["b"].shape
    assert a[0] != b[0]
    assert a[1] == b[1] == 3
