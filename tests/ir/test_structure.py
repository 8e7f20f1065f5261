"""Printing, structural identity and cloning: the three users of the attribute visitor."""

import pytest

from graphopt.io import read_model
from graphopt.ir import clone_graph, format_graph, graph_key, instantiate, operation_key, violations
from tests.io.models import everything, parse, value
from tests.support import format_node


def body(output, read):
    return f"Foo<g = b () => (float {output}) {{ {output} = Neg({read}) }}>"


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("Foo<i = 1, s = [2]>", "Foo<s = [2], i = 1>", True),
        ("Foo<f = nan>", "Foo<f = nan>", True),
        ("Foo<f = 0.0>", "Foo<f = -0.0>", False),
        ("Foo<v = 1>", "Foo<v = 1.0>", False),
        ("Foo", "local.Foo", False),
        ("Foo<t = float[1] p {1}>", "Foo<t = float[1] q {1}>", True),
        ("Foo<t = float[1] {1}>", "Foo<t = float {1}>", False),
        (body("p", "x"), body("q", "x"), True),
        (body("p", "x"), body("p", "w"), False),
    ],
)
def test_operations_are_compared_by_structure(first, second, same):
    text = f"g (float x, float w) => (float a) {{ a = {first}(x)  b = {second}(w) }}"
    keys = {operation_key(node) for node in read_model(parse(text)).graph}
    assert len(keys) == (1 if same else 2)


def test_a_clone_is_equal_and_independent():
    graph = read_model(everything(8)).graph
    text, clone = format_graph(graph), clone_graph(graph)
    assert graph_key(clone) == graph_key(graph)
    assert format_graph(clone) == text
    assert list(violations(clone)) == []
    clone.inputs[0].replace_uses(clone.inputs[1])
    assert graph_key(clone) != graph_key(graph)
    assert format_graph(graph) == text


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("local.f(x)", "r = Foo<p=1>(v, _)"),
        ("local.f<a = 2, b = 3>(x, x)", "r = Foo<p=2, q=3>(v, w)"),
    ],
)
def test_a_call_fills_in_attributes_and_omitted_inputs(call, expected):
    model = read_model(
        parse(f"""g (float x) => (float y) {{ y = {call} }}
            <domain: "local", opset_import: ["" : 18]>
            f <a: int = 1, b> (v, w) => (r) {{ r = Foo<p: int = @a, q: int = @b>(v, w) }}""")
    )
    (node,) = instantiate(value(model, "y").producer)
    assert (format_node(node), node.source) == (expected, None)
    assert format_node(*model.functions[0].body) == "r = Foo<p=@a, q=@b>(v, w)"


def test_printing():
    text = f"g (float x) => (float y) <int64[2] w = {{1, 2}}> {{ y = {body('p', 'x')}(w) }}"
    assert format_graph(read_model(parse(text)).graph).splitlines() == [
        "(x) {",
        "  w = int64[2] {1, 2}",
        "  y = Foo<g=() {",
        "    p = Neg(x)",
        "    return p",
        "  }>(w)",
        "  return y",
        "}",
    ]
