import pytest

from tests.rewriting import assert_becomes, assert_never_fires, assert_unchanged


def model(body, result="float[?, ?]", x="float[N, 5]"):
    return f"""({x} x, float[N, 5] u, int64 i) => ({result} y)
        <int64 zero = {{0}}, int64 two = {{2}}, int64 back = {{-1}}, int64[2] sizes = {{1, 4}}>
        {{ {body} }}"""


BUILT = "e = SequenceEmpty() a = SequenceInsert(e, x) s = SequenceInsert(a, u, back)"


@pytest.mark.parametrize(
    ("body", "result", "left"),
    [
        ("t = SequenceAt(s, zero) y = Neg(t)", "float[?, ?]", "Neg"),
        ("r = SequenceErase(s, zero) t = SequenceAt(r, back) y = Neg(t)", "float[?, ?]", "Neg"),
        ("y = SequenceLength(s)", "int64", ""),
        ("y = ConcatFromSequence<axis=-1>(s)", "float[?, ?]", "Concat"),
        (
            "y = ConcatFromSequence<axis=-1, new_axis=1>(s)",
            "float[?, ?, ?]",
            "Unsqueeze Unsqueeze Concat",
        ),
        ("y = SequenceInsert(s, x, zero)", "seq(float[?, ?])", "SequenceConstruct"),
        ("y = SequenceAt(s, i)", "float[?, ?]", "SequenceConstruct SequenceAt"),
    ],
)
def test_a_known_sequence_is_its_items(body, result, left):
    assert_becomes(model(f"{BUILT} {body}", result), left)


def test_an_unknown_position_hides_the_items():
    body = "a = SequenceConstruct(x) s = SequenceInsert(a, u, i) y = SequenceAt(s, zero)"
    assert_unchanged(model(body))


def test_stacking_stays_where_it_would_take_more_nodes():
    body = "s = SequenceConstruct(x, u) y = ConcatFromSequence<axis=0, new_axis=1>(s)"
    assert_unchanged(model(body, "float[?, ?, ?]"))


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("split", ["", ", two", ", sizes"])
def test_a_split_of_known_length_gives_tensors(split, opset):
    body = f"""s = SplitToSequence<axis=1>(x{split})
        a = SequenceAt(s, zero) b = SequenceAt(s, back) y = Mul(a, b)"""
    assert_becomes(model(body), "Split Mul", opset, passes=["resolve-containers"])


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<axis=0>(x, two) y = SequenceAt(s, zero)",
        "s = SplitToSequence<axis=1>(x, two) y = SequenceAt(s, i)",
    ],
)
def test_a_split_stays_where_the_length_or_a_position_is_unknown(body):
    assert_unchanged(model(body))


def test_unstacking_is_a_gather():
    body = "s = SplitToSequence<keepdims=0>(x) y = SequenceAt(s, i)"
    assert_becomes(model(body, "float[?]"), "Gather")


def test_a_split_that_keeps_its_axis_is_no_gather():
    body = "s = SplitToSequence(x) y = SequenceAt(s, i)"
    assert_never_fires("gather-unstacked-item", model(body))


def test_optional_pairs_cancel():
    assert_becomes(model("o = Optional(x) t = OptionalGetElement(o) y = Neg(t)"), "Neg")
    body = "o = Optional(x) y = OptionalHasElement(o)"
    assert_becomes(model(body, "bool"), "", passes=["resolve-containers"])
