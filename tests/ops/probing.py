"""Holding a rule against ONNX Runtime, at sizes that fit the operator and at sizes that don't."""

import numpy as np
import onnx
from onnx import numpy_helper

from graphopt.ops import multiply_adds
from tests.support import Inferred, check_fact, open_session, parse, random_feed

SIZES = (0, 1, 1, 2, 2, 3, 4, 5, 6, 8, 9)
FILLED = (1, 2, 3, 4, 5)
"""For the operators on which the runtime crashes or hangs when some dim is 0."""


def case(inputs, body, expected=None, *, constants="", opset=21, **options):
    """A model that `expected` describes: the types of its last node's outputs, in one string."""
    text = f"({inputs}) => () {f'<{constants}>' if constants else ''} {{ {body} }}"
    return Case(text, opset, expected, **options)


class Case:
    def __init__(self, text, opset, expected, *, cost=None, sizes=SIZES, spoil=True, loose=True):
        self.text, self.opset, self.expected, self.cost = text, opset, expected, cost
        self.sizes = sizes
        self.spoil = spoil  # False where the runtime doesn't check sizes, and reads out of bounds.
        self.loose = loose  # False where it won't load the node with symbolic weights.

    def __str__(self):
        return f"{self.text.partition('{ ')[2].rpartition(' = ')[2][:24].rstrip(' }')}-{self.opset}"

    def model(self):
        model = parse(self.text, self.opset, ir_version=11)
        names = (name for node in model.graph.node for name in node.output if name)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        return model

    def check_types(self):
        inferred = Inferred(self.model())
        assert not inferred.inference.failures
        *_, last = inferred.model.graph
        found = " ".join(str(inferred[value.name].type) for value in last.outputs if value.name)
        assert self.expected in (None, found), found
        if self.cost is not None:
            assert str(multiply_adds(inferred.inference.site(last))) == self.cost

    def check(self, trials=16):
        self.check_types()
        assert self.probe(trials), "the model runs at none of the sizes tried"

    def probe(self, trials, seed=0):
        """Wherever the runtime gives a result, inference must agree. Returns how often it did."""
        model, rng, count = self.model(), np.random.default_rng(seed), 0
        loose = with_input_dims(model, lambda name, axis: f"{name}_{axis}")
        session = open_session(loose if self.loose else model)
        general = [Inferred(model), Inferred(loose)]
        names = [info.name for info in model.graph.output]
        for trial in range(trials):
            dims = (d.dim_param for i in model.graph.input for d in i.type.tensor_type.shape.dim)
            sizes = {name: int(rng.choice(self.sizes)) for name in dims}
            feed = random_feed(model, sizes, rng)
            spoiled = self.spoil and trial % 2 and _spoil(feed, rng, self.sizes)
            try:
                outputs = dict(zip(names, session.run(None, feed), strict=True))
            except Exception:  # ONNX Runtime's errors have no common base class.
                continue
            count += 1
            sizes |= {f"{n}_{axis}": d for n, x in feed.items() for axis, d in enumerate(x.shape)}
            fixed = Inferred(with_input_dims(model, lambda n, axis, f=feed: f[n].shape[axis]))
            for inferred in [fixed, *general[bool(spoiled) :]]:
                assert_agrees(inferred, outputs, dict(sizes))
        return count


def with_input_dims(model, dim_of):
    """A copy in which `dim_of(input, axis)` gives each dim of a tensor input, or its name."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for info in copy.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            given = dim_of(info.name, axis)
            setattr(dim, "dim_param" if isinstance(given, str) else "dim_value", given)
    return copy


def assert_agrees(inferred, outputs, sizes):
    """There is no error, the outputs are as inferred, and these sizes meet every condition."""
    assert not inferred.inference.failures, (inferred.inference.failures, sizes)
    for name, actual in outputs.items():
        if isinstance(actual, np.ndarray):
            check_fact(name, inferred[name], actual, sizes)
    assert_conditions_hold(inferred, sizes)


def assert_conditions_hold(inferred, sizes):
    for node, conditions in inferred.inference.conditions.items():
        for condition in conditions if node.graph is inferred.model.graph else ():
            if all(symbol.name in sizes for symbol in condition.symbols):
                assert condition.holds(sizes), (node, condition, sizes)


def assert_folds(body, *, opset=21, **arrays):
    """With these constants as inputs, inference has the value that the runtime computes."""
    model = case("", body, opset=opset).model()
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    (actual,) = open_session(model).run(["y"], {})
    found = Inferred(model)["y"].constant.numpy()
    np.testing.assert_allclose(found, actual, rtol=1e-5, atol=1e-6, strict=True)


def floats(*shape):
    return np.random.default_rng(shape).uniform(-3, 3, shape).astype(np.float32)


def assert_rejected(inputs, body, code, message, **options):
    """The model has exactly one error, with this code and these words."""
    (error,) = Inferred(case(inputs, body, **options).model()).inference.failures.values()
    assert (error.code, message in str(error)) == (code, True), (error.code, str(error))


def _spoil(feed, rng, sizes):
    """Give one axis of one input another size."""
    names = [name for name, array in feed.items() if array.ndim]
    if not names:
        return False
    array = feed[name := names[rng.integers(len(names))]]
    shape = list(array.shape)
    shape[rng.integers(array.ndim)] = int(rng.choice(sizes))
    feed[name] = np.resize(array if array.size else np.zeros(1, array.dtype), shape)
    return True
