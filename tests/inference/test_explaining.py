import pytest

from graphopt.findings import UsageError
from graphopt.inference.explain.trees import explain
from tests.inference.models import bad_input, sample
from tests.support import Inferred


def lines(inferred, subject):
    def flat(tree, depth):
        yield "  " * depth + tree.text
        for child in tree.children:
            yield from flat(child, depth + 1)

    return list(flat(explain(inferred.inference, subject), 0))


def test_a_known_shape_is_explained_dim_by_dim():
    inferred = Inferred(
        """(float[N,4] x, float[4,4] w) => (float[?,?] y) {
          [fc] a = MatMul(x, w)  [both] b = Concat<axis=0>(a, a)  [act] y = Relu(b) }"""
    )
    assert lines(inferred, "y") == [
        "y: float32[2 * N, 4]",
        "  from Relu act",
        "  axis 0: 2 * N is computed by Concat both",
        "    out of a: float32[N, 4], a: float32[N, 4]",
        "    N is axis 0 of the input x",
        "  axis 1: 4 comes from w, through fc",
    ]


def test_a_blocked_shape_leads_to_the_inputs_with_long_runs_collapsed():
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(200))
    inferred = Inferred(
        f"(float[N] x, int64[1] s) => (float[?] v200) {{ t = Abs(s) v0 = Expand(x, t) {nodes} }}"
    )
    found = lines(inferred, "v200")
    assert found[-3:] == [
        "    by way of t -> v0 -> (198 more) -> v199 -> v200",
        "    from the input s -> t",
        "    to fix: supply it with --value 't=[1]'",
    ]
    assert len(found) < 12


@pytest.mark.parametrize("name", ["e", "y"])
def test_a_failure_and_what_it_blocks_show_the_root_error(name):
    text = "\n".join(lines(bad_input("matmul_mismatch"), name))
    assert "MatMul node_e: inner dims differ, 48 and 32" in text


def test_a_generated_symbol_can_be_explained():
    found = lines(sample("detector"), "found_dim1")
    assert "arises at NonZero" in found[0]
    assert found[1].startswith("  it is at most ")


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(UsageError, match="did you mean 'found_dim1'"):
        lines(sample("detector"), "found_dim2")


@pytest.mark.parametrize(
    "model", [(sample, "control_flow"), (sample, "detector"), (bad_input, "cycle")]
)
def test_every_variable_and_symbol_has_a_short_explanation(model):
    inferred = model[0](model[1])
    for name in (*inferred.values, *inferred.inference.symbols.names()):
        found = lines(inferred, name)
        assert found[0].startswith(name)
        assert len(found) < 25


def test_each_cycle_is_named_by_its_own_variable():
    inferred = Inferred(
        "(float[N] x) => (y) { a = Add(x, y) y = Relu(a) d = Add(x, e) e = Relu(d) }"
    )
    cause = explain(inferred.inference, "e").children[-1]
    assert cause.text.endswith("the graph has a cycle: e depends on its own result")
    assert not cause.children


def test_a_size_through_an_inexact_scale_asks_for_the_input_dim():
    inferred = Inferred("""(float[N] x) => (y) <float scale = {0.7}> {
        s = Shape(x) f = Cast<to = 1>(s) d = Mul(f, scale) n = Cast<to = 7>(d)
        y = ConstantOfShape(n) }""")
    cause = explain(inferred.inference, "y").children[-1]
    assert cause.text.endswith("has no exact formula in the input dims")
    assert cause.children[-1].text == "to fix: pin it with --dim N=1"
    inferred.inference.pin_dim("N", 5)
    assert inferred["y"].shape == (3,)
