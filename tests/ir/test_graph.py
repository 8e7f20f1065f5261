import random

import numpy as np
import pytest

from graphopt.io import read_model
from graphopt.ir import (
    ABSENT,
    ArrayTensor,
    Listener,
    Node,
    Port,
    Value,
    Worklist,
    is_attached,
    is_visible,
    violations,
)
from tests.io.models import parse, value

CHAIN = "g (float x) => (float c) { a = Neg(x)  b = Abs(a)  c = Add(b, b) }"
BRANCH = """g (float x, bool k) => (float y) {
    a = Neg(x)
    y = If(k) <then_branch = t () => (float p) { p = Abs(a) }, else_branch = e () => (float x) {}>
    late = Neg(x)
}"""


class Log(Listener):
    def __init__(self):
        self.events = []

    def node_added(self, node):
        self.events.append(f"+{node.label}")

    def node_removed(self, node):
        self.events.append(f"-{node.label}")

    def input_changed(self, node, index, old):
        self.events.append(f"{node.label}[{index}] was {old.name}")

    def source_changed(self, value):
        self.events.append(f"source {value.name}")


def neg(x, name=""):
    return Node("Neg", [x], [Value(name)], opset=18)


def test_uses_count_each_input_and_graph_outputs():
    model = read_model(parse(CHAIN))
    a, b, c = (value(model, name) for name in "abc")
    assert a.sole_user is b.producer
    assert (b.sole_user, b.users) == (None, [c.producer])
    c.replace_uses(a)
    assert (list(model.graph.outputs), c.uses) == ([a], {})
    assert model.graph.ports[0].name == "c"


def test_a_protected_node_or_a_function_is_not_looked_through():
    model = read_model(parse(CHAIN))
    a = value(model, "a")
    assert a.produced_by("Abs", "Neg") is a.producer
    a.producer.protected = True
    assert a.produced_by("Neg") is None
    assert Node("Neg", [], [], opset=18, function=object()).key != "Neg"


def test_only_data_that_nothing_can_replace_is_constant():
    graph, data = read_model(parse(CHAIN)).graph, ArrayTensor(np.ones(1))
    x = graph.add_initializer(graph.inputs[0], data)
    assert x.constant is None
    graph.remove_input(x)
    assert x.constant is data
    x.mutable = True
    assert x.constant is None


def test_listeners_hear_of_edits_at_any_depth():
    model, log = read_model(parse(BRANCH)), Log()
    model.graph.listeners.append(log)
    p = value(model, "p")
    new = p.graph.insert(neg(value(model, "x"), "new"))
    p.replace_uses(new.output)
    p.graph.remove(p.producer)
    model.graph.add_initializer(Value("w"), ArrayTensor(np.ones(1)))
    assert log.events == ["+new", "<outputs>[0] was p", "-p", "source w"]


def test_captures_are_uses_while_their_owner_is_in_the_graph():
    model = read_model(parse(BRANCH))
    a, x, p, owner = *(value(model, name) for name in "axp"), value(model, "y").producer
    assert owner.captures() == [a, x]
    assert is_visible(a, p.producer)
    assert not is_visible(value(model, "late"), p.producer)
    assert not is_visible(p, model.graph.sink)
    model.graph.remove(owner)
    assert not a.uses
    assert not is_attached(p.producer)
    model.graph.insert(owner)
    assert a.users == [p.producer]
    assert list(violations(model.graph)) == []


def test_iteration_survives_edits():
    graph, seen = read_model(parse(CHAIN)).graph, []
    for node in graph:
        seen.append(node.label)
        if node.label == "a":
            graph.remove(node)
            graph.remove(node.next)
            graph.insert(neg(graph.inputs[0], "d"))
    assert seen == ["a", "c", "d"]
    assert [node.label for node in reversed(graph)] == ["d", "c"]


def test_outputs_can_be_set_anew():
    model = read_model(parse(CHAIN))
    a, c = value(model, "a"), value(model, "c")
    model.graph.set_outputs([(Port("one"), a), (Port("two"), a)])
    assert (len(a.uses), c.uses, ABSENT.uses) == (3, {}, {})


@pytest.mark.parametrize("seed", range(5))
def test_order_and_worklist_hold_under_random_edits(seed):
    rng, graph = random.Random(seed), read_model(parse(CHAIN)).graph
    expected, work = list(graph), Worklist(graph)
    for step in range(300):
        # Insertions at the very front use up the room between positions.
        index = 0 if step % 50 < 15 else rng.randrange(len(expected))
        expected.insert(index, graph.insert(neg(graph.inputs[0]), before=expected[index]))
        work.push(expected[index])
        if rng.random() < 0.2:
            graph.remove(gone := expected.pop(index))
            work.discard(gone)
    assert graph.numbering > 0
    assert list(graph) == expected == sorted(expected, key=lambda node: node.position)
    assert graph.size == len(expected)
    assert list(iter(lambda: work.pop(until=expected[9]), None)) == expected[:10]
    assert list(iter(work.pop, None)) == expected[10:]


def test_violations_are_found():
    model = read_model(parse(CHAIN))
    a, b, c = (value(model, name) for name in "abc")
    a.producer.set_input(0, c)
    b.uses.clear()
    assert set(violations(model.graph)) == {
        "a reads 'c', which isn't defined before it",
        "c isn't among the uses of 'b'",
    }
