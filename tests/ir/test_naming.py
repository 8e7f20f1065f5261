import onnx
import pytest

from graphopt.io import read_model, to_proto
from graphopt.ir import Graph, Node, Port, Value, needs_copy, settle_names
from tests.io.models import parse, value
from tests.support import format_node

TWO = "g (float x) => (float y, float z) { a = Neg(x)  y = Abs(a)  z = Exp(a) }"


def settled(model):
    settle_names(model)
    onnx.checker.check_model(to_proto(model))
    return [format_node(node) for node in model.graph]


def test_right_names_stay():
    model = read_model(parse(TWO))
    settle_names(model)
    assert to_proto(model) == parse(TWO)


@pytest.mark.parametrize(
    ("heir", "copies", "expected"),
    [
        ("a", False, ["y = Neg(x)", "z = Exp(y)"]),
        ("x", True, ["a = Neg(x)", "z = Exp(a)", "y = Identity(x)"]),
        ("z", True, ["a = Neg(x)", "z = Exp(a)", "y = Identity(z)"]),
    ],
)
def test_an_output_keeps_its_name_whatever_flows_into_it(heir, copies, expected):
    model = read_model(parse(TWO))
    y = value(model, "y")
    assert needs_copy(y, value(model, heir)) == copies
    y.replace_uses(value(model, heir))
    model.graph.remove(y.producer)
    assert settled(model) == expected


@pytest.mark.parametrize("name", ["", "x", "y", "a"])
def test_a_new_value_yields_to_the_interface_and_to_mutable_values(name):
    model = read_model(parse(TWO))
    a = value(model, "a")
    a.mutable = True
    new = Node("Neg", model.graph.inputs, [Value(name)], opset=18)
    model.graph.insert(new, before=a.producer)
    assert settled(model)[1:] == ["a = Neg(x)", "y = Abs(a)", "z = Exp(a)"]
    assert new.output.name == f"{name or 'neg'}_1"


def test_a_fresh_name_is_none_that_the_file_had():
    model = read_model(parse("g (float x) => (float y) { neg_1 = Abs(x)  y = Abs(x) }"))
    model.graph.remove(value(model, "neg_1").producer)
    model.graph.insert(Node("Neg", model.graph.inputs, [Value()], opset=18))
    assert settled(model)[-1] == "neg_2 = Neg(x)"


def test_subgraphs_neither_shadow_nor_return_outer_values():
    model = read_model(
        parse("""g (float x, bool k) => (float y) {
            y = If(k) <then_branch = t () => (float x) { x = Neg(x) },
                       else_branch = e () => (float x) {}>
        }""")
    )
    settled(model)
    bodies = [[format_node(n) for n in body] for body in value(model, "y").producer.subgraphs]
    assert bodies == [["x_1 = Neg(x)"], ["x_2 = Identity(x)"]]


def test_node_names_become_unique_but_may_stay_empty():
    model = read_model(
        parse("g (float x) => (float d) { a = Neg(x) b = Neg(a) c = Neg(b) d = Neg(c) }")
    )
    for node, name in zip(model.graph, ["n", "n", "n_1", ""], strict=True):
        node.name = name
    settle_names(model)
    assert [node.name for node in model.graph] == ["n", "n_2", "n_1", ""]


def test_the_unnamed_outputs_of_a_branch_stay_apart():
    model = read_model(parse(TWO))
    x, branch = value(model, "x"), Graph()
    results = [branch.insert(Node(op, [x], [Value()], opset=17)).output for op in ("Abs", "Neg")]
    branch.set_outputs((Port(""), result) for result in results)
    model.graph.insert(Node("If", [x], [Value(), Value()], {"then_branch": branch}, opset=17))
    settle_names(model)
    assert list(branch.outputs) == results
