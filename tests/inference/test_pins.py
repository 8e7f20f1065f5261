import numpy as np
import pytest

from graphopt.findings import UsageError
from graphopt.inference import Pins, apply_pins, find_variable
from graphopt.inference.pins.what_if import WhatIf, sweep
from graphopt.io import read_model, to_proto
from graphopt.prepare.pinning import bake_pins
from tests.inference.models import MASKED, sample
from tests.support import Inferred, open_session, parse

MODEL = """(float[B,S] x, float[B,4] u, int64[2] s, float[1] scale, float[] free)
  => (float[B,wide] y, float[?,?] r) {
    y = Concat<axis=1>(x, u)  r = Reshape(u, s)  found = NonZero(x)  after = Neg(found)
    twice = Concat<axis=0>(x, x)  shape = Shape(x)  loose = Neg(free) }"""


def pinned(text=MODEL, **pins):
    inferred = text if isinstance(text, Inferred) else Inferred(text)
    apply_pins(inferred.inference, Pins(**pins))
    return inferred


@pytest.mark.parametrize(
    ("pins", "name", "expected"),
    [
        ({"dims": {"B": 2}}, "y", "float32[2, S + 4]"),
        ({"shapes": {"x": [3, 5]}}, "u", "float32[3, 4]"),
        ({"shapes": {"x": [None, 5]}}, "y", "float32[B, 9]"),
        ({"shapes": {"twice": [6, "S"]}}, "u", "float32[3, 4]"),
        ({"shapes": {"free": [None, 2]}}, "loose", "float32[free_dim0, 2]"),
        ({"dims": {"free_dim0": 7}, "shapes": {"free": [None, 2]}}, "loose", "float32[7, 2]"),
        ({"dims": {"found_dim1": 3}}, "after", "int64[2, 3]"),
        ({"values": {"s": [-1, 2]}}, "r", "float32[2 * B, 2]"),
        ({"values": {"s": [2.0, 2.0]}}, "r", "float32[2, 2]"),
        ({"values": {"shape": [2, 3]}}, "y", "float32[2, 7]"),
        ({"values": {"scale": 0.667}}, "scale", "float32[1]"),
    ],
)
def test_a_pin_reaches_everything_that_follows_from_it(pins, name, expected):
    assert str(pinned(**pins)[name].type) == expected


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"dims": {"found_dim": 1}}, "did you mean 'found_dim1'"),
        ({"shapes": {"twise": [1]}}, "did you mean 'twice'"),
        ({"dims": {"B": -1}}, "0 or more"),
        ({"shapes": {"u": [1, 5]}}, r"pinned to the shape \[1, 5\], but has \[B, 4\]"),
        ({"shapes": {"u": [1]}}, r"but has \[B, 4\]"),
        ({"shapes": {"twice": [3, 1]}}, r"but has \[2 \* B, S\]"),
        ({"dims": {"B": 1}, "shapes": {"u": [2, 4]}}, r"but has \[1, 4\] with B=1"),
        ({"shapes": {"x": [1, 1], "u": [2, 4]}}, "with B=1"),
        ({"dims": {"B": 1, "S": 2, "found_dim1": 3}}, "at most 2"),
        ({"dims": {"B": 1}, "values": {"s": [3, 3]}}, "Reshape r fails"),
        ({"dims": {"B": 1}, "values": {"shape": [2, 3]}}, "a value that it can't have"),
        ({"values": {"s": [1.5, 2]}}, "1.5, which int64 can't represent"),
        ({"values": {"scale": 2**24 + 1}}, "float32 can't represent"),
        ({"values": {"scale": 1e60}}, "float32 can't represent"),
        ({"values": {"s": ["a", "b"]}}, "is text"),
        ({"values": {"s": [[1], [2, 3]]}}, "different lengths"),
        ({"values": {"s": [1, 2, 3]}}, r"but has \[2\]"),
        ({"values": {"s": None}}, "only numbers"),
    ],
)
def test_a_refused_pin_says_why_and_changes_nothing(pins, message):
    inferred = Inferred(MODEL)
    before = {name: repr(inferred[name]) for name in inferred.values}
    with pytest.raises(UsageError, match=message):
        pinned(inferred, **pins)
    assert {name: repr(inferred[name]) for name in inferred.values} == before


def test_a_pin_that_breaks_a_constraint_is_refused_with_it():
    with pytest.raises(UsageError, match="sequence=65: Add /Add needs sequence <= 64"):
        pinned(sample("transformer"), shapes={"input_ids": [1, 65]})


def test_a_constraint_for_non_empty_inputs_lets_empty_ones_pass():
    sizes = {"total": 1, "past": 2000, "sequence": 1}
    assert str(pinned(MASKED, dims=sizes | {"batch": 0})["y"].type) == "float32[0, 2001]"
    with pytest.raises(UsageError, match=r"total >= past \+ sequence"):
        pinned(MASKED, dims=sizes)
    with pytest.raises(UsageError, match="GatherND"):
        pinned(MASKED, dims={"total": 1, "past": 2000})


def test_an_error_that_was_there_before_is_not_blamed_on_a_pin():
    assert str(pinned(sample("broken"), dims={"batch": 2})["hidden"]) == "float32[2, 48]"


def test_variables_inside_subgraphs_can_be_found():
    inferred = sample("control_flow")
    inner = next(v for v in inferred.values.values() if v.graph.owner is not None)
    assert find_variable(inferred.inference, inner.name) is inner


def dims(info):
    return [d.dim_param or d.dim_value for d in info.type.tensor_type.shape.dim]


def test_baked_pins_change_the_interface():
    model = read_model(parse(MODEL))
    bake_pins(model, Pins({"B": 2}, {"free": [3]}, {"s": [4, 2]}))
    proto = to_proto(model)
    inputs = {info.name: dims(info) for info in proto.graph.input}
    assert inputs == {"x": [2, "S"], "u": [2, 4], "scale": [1], "free": [3]}
    assert [dims(info) for info in proto.graph.output] == [[2, "wide"], [4, 2]]
    feed = {name: np.ones([1 if d == "S" else d for d in s], "f") for name, s in inputs.items()}
    assert open_session(proto).run(["r"], feed)[0].shape == (4, 2)


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        (Pins(shapes={"y": [1, 5]}), "only model inputs"),
        (Pins({"found_dim1": 1}), "only model inputs"),
        (Pins(values={"scal": 1}), "did you mean 'scale'"),
        (Pins({"B": 1}, values={"s": [3, 3]}), "Reshape r fails"),
    ],
)
def test_refused_baking_leaves_the_model_alone(pins, message):
    model = read_model(parse(MODEL))
    with pytest.raises(UsageError, match=message):
        bake_pins(model, pins)
    assert to_proto(model) == parse(MODEL)


def test_a_sweep_tabulates_validity_shapes_and_costs():
    inferred = sample("transformer")
    small, invalid, large, _ = sweep(inferred.inference, {"batch": [1, 4], "sequence": [8, 65]})
    assert str(large.outputs["last_hidden_state"]) == "float32[4, 8, 16]"
    assert large.multiply_adds == 4 * small.multiply_adds > 0
    assert large.peak_bytes > small.peak_bytes
    assert (small.problem, "sequence <= 64" in invalid.problem) == (None, True)
    assert str(inferred["last_hidden_state"]) == "float32[batch, sequence, 16]"
    with pytest.raises(UsageError, match="did you mean 'batch'"):
        sweep(inferred.inference, {"bach": [1]})


def test_what_if_lists_sources_and_tells_what_changed():
    what_if = WhatIf(Inferred(MODEL).inference)
    assert what_if.sources("y") == (("B", "S"), (), ())
    assert set(what_if.change(dims={"S": 1})) == {"x", "y", "twice"}
    assert what_if.change(dims={"S": 1}) == {}
    assert what_if.change(values={"scale": 2}) == {}
    assert what_if.change(values={"s": [2, 2]}) == {"r": (2, 2)}
    assert what_if.sources("r", "loose")[1:] == (("free",), ("s",))
    with pytest.raises(UsageError):
        what_if.change(dims={"B": 5})
    assert set(what_if.change(values={"s": None})) == {"r"}
