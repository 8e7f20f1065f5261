import random

import numpy as np
import pytest

from graphopt.inference import Inference, classify
from graphopt.ir import ArrayTensor, Node, TensorType, Value, is_visible
from graphopt.ops import Fact
from tests.support import Inferred

MODEL = """(float[N,3] x, float[2,3] u, float[M] v, bool c, int64 n, int64[2] s) => (float[?] y)
  <bool on = {1}, int64 two = {2}, int64[2] flat = {-1, 3}, float[3] w = {1, 2, 3}> {
    a = Add(x, w)
    b = Reshape(a, s)
    d = local.Grow(a, u)
    e = If(c) <
      then_branch = t () => (float[?,?] t2) {
        t1 = Neg(d)
        t2 = If(on) <then_branch = tt () => (float[?,?] t3) { t3 = Add(t1, w) },
                     else_branch = te () => (float[?,?] t4) { t4 = Relu(u) }> },
      else_branch = f () => (float[?,?] f2) { f1 = Reshape(u, flat)  f2 = Mul(f1, w) }>
    g, all = Loop(two, on, e) <body = l (int64 i, bool go, float[?,?] state) =>
      (bool again, float[?,?] next, float[?,?] seen) {
        again = Identity(go)  l1 = Relu(state)  next = Concat<axis=0>(l1, u)  seen = Neg(a) }>
    k = NonZero(g)
    y = Relu(g) }
  <domain: "local", opset_import: ["": 18]> Grow (p, q) => (r) { r = Concat<axis=0>(p, q) }"""

OPERATORS = [("Neg", 1), ("Transpose", 1), ("Shape", 1), ("Unique", 1), ("Add", 2), ("MatMul", 2)]


class Editor:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.inferred = Inferred(MODEL)
        self.graph, self.inference = self.inferred.model.graph, self.inferred.inference
        self.dims, self.assumed, self.count = {}, {}, 0

    def values(self):
        return [value for graph in self.graph.graphs() for value in graph.values()]

    def visible(self, node, like=None):
        values = [value for value in self.values() if is_visible(value, node)]
        dtype = like and self.inference.fact(like).dtype
        alike = [value for value in values if self.inference.fact(value).dtype is dtype]
        return self.random.choice(alike if alike and self.random.random() < 0.9 else values)

    def place(self):
        return self.random.choice([n for g in self.graph.graphs() for n in (*g, g.sink)])

    def rewire(self):
        node = self.place()
        index = self.random.randrange(len(node.inputs))
        node.set_input(index, self.visible(node, node.inputs[index]))

    def insert(self):
        before, (op_type, arity) = self.place(), self.random.choice(OPERATORS)
        self.count += 1
        inputs = [self.visible(before, self.graph.inputs[0]) for _ in range(arity)]
        node = Node(op_type, inputs, [Value(f"new{self.count}")], opset=18)
        before.graph.insert(node, before)
        if self.random.random() < 0.5:
            before.set_input(len(before.inputs) - 1, node.output)

    def remove(self):
        node = self.random.choice(list(self.graph.walk()))
        if not node.subgraphs:
            for value in node.outputs:
                value.replace_uses(self.visible(node, value))
            node.graph.remove(node)

    def change_constant(self):
        name, options = self.random.choice(
            [("on", [True, False]), ("two", [0, 1, 5]), ("flat", [[-1, 3], [3, -1], [4, 4]])]
        )
        array = np.array(self.random.choice(options))
        self.graph.add_initializer(self.inferred.values[name], ArrayTensor(array))

    def pin_dim(self):
        name = self.random.choice(["N", "M"])
        self.dims[name] = self.random.choice([None, 1, 2, 3])
        self.inference.pin_dim(name, self.dims[name])

    def pin_shape(self):
        value, shape = self.random.choice(self.values()), self.random.choice([(2, 3), (3,), None])
        self.assumed[value] = shape and (lambda fact: Fact(TensorType(fact.dtype, shape)))
        self.inference.assume(value, self.assumed[value])

    def from_scratch(self):
        fresh = Inference(self.inferred.model)
        for name, size in self.dims.items():
            fresh.pin_dim(name, size)
        for value in self.values():
            fresh.assume(value, self.assumed.get(value))
        state = snapshot(fresh)
        fresh.close()
        return state


def snapshot(inference):
    kinds = classify(inference)
    facts = {
        value.name: (
            repr(inference.fact(value)),
            kinds[value],
            sorted((need.variable.name, need.what) for need in inference.missing(value)),
        )
        for value in inference.variables()
    }
    nodes = {
        f"node {node.label}": (
            str(inference.failures.get(node)),
            str(inference.conditions.get(node)),
            inference.reach_of(node.graph),
        )
        for node in inference.nodes()
    }
    return facts | nodes | {"failures": len(inference.failures)}


@pytest.mark.parametrize("seed", range(40))
def test_incremental_inference_equals_inference_from_scratch(seed):
    editor = Editor(seed)
    edits = [editor.rewire, editor.insert, editor.remove, editor.change_constant]
    edits += [editor.pin_dim, editor.pin_shape]
    for _ in range(8):
        for _ in range(editor.random.randint(1, 3)):
            editor.random.choice(edits)()
        assert snapshot(editor.inference) == editor.from_scratch()


def test_a_shared_size_is_given_up_when_its_origin_changes():
    text = "(bool[N] m, bool[N] k) => (int64[?,?] b) { a = NonZero(m)  b = NonZero(m) }"
    removed, rewired = Inferred(text), Inferred(text)
    assert str(removed["b"]) == "int64[1, a_dim1]"
    removed.model.graph.remove(removed.values["a"].producer)
    rewired.values["a"].producer.set_input(0, rewired.values["k"])
    assert str(removed["b"]) == str(rewired["b"]) == "int64[1, b_dim1]"


def chain(length):
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(length))
    return Inferred(
        f"""(float[N,3] x) => (float[?] y) <float[3] w = {{1, 2, 3}}> {{
          v0 = Add(x, w) {nodes} y = Relu(v{length}) }}"""
    )


def test_an_unchanged_result_stops_recomputation():
    inferred = chain(50)
    inference, before = inferred.inference, inferred.inference.evaluations
    inferred.model.graph.add_initializer(inferred.values["w"], ArrayTensor(np.ones(1, np.float32)))
    assert str(inferred["y"]) == "float32[N, 3]"
    assert inference.evaluations == before + 1
    assert inference.version(inferred.values["w"]) == 1
    assert inference.version(inferred.values["y"]) == 0


def test_a_query_computes_no_further_than_it_needs():
    inferred = chain(50)
    before = inferred.inference.evaluations
    inferred.inference.pin_dim("N", 2)
    assert str(inferred["v9"]) == "float32[2, 3]"
    assert inferred.inference.evaluations == before + 10
