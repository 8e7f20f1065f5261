"""ONNX's own node cases, with their inputs as constants and with symbolic input dims."""

import numpy as np
import onnx
import pytest
from onnx import defs, numpy_helper

from graphopt.ir import DType, OptionalType, SequenceType, TensorType
from graphopt.ops import OPERATORS, Fact
from tests.ops.probing import assert_conditions_hold, with_input_dims
from tests.support import Inferred, as_array, check_fact, node_cases

OWNS_SUBGRAPHS = {"If", "Loop", "Scan", "SequenceMap"}
NEWEST_KNOWN = {"": 29, "ai.onnx.ml": 5}


@pytest.fixture(scope="module")
def cases():
    return node_cases()


def with_constant_inputs(model, inputs):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.input[:]
    for info, data in zip(model.graph.input, inputs, strict=True):
        if info.type.HasField("tensor_type"):
            copy.graph.initializer.append(numpy_helper.from_array(data, info.name))
        else:
            copy.graph.input.append(info)
    return copy


def check_type(name, type_, actual, sizes):
    """The same as `check_fact`, for the items of containers."""
    if isinstance(type_, OptionalType):
        assert type_.present in (None, actual is not None), name
        if actual is not None:
            check_type(name, type_.element, actual, sizes)
    elif isinstance(type_, SequenceType):
        assert type_.items is None or len(type_.items) == len(actual), name
        for index, item in enumerate(actual):
            check_type(name, type_.element, item, dict(sizes))
            if type_.items is not None:
                check_type(name, type_.items[index], item, sizes)
    elif isinstance(type_, TensorType) and type_.dtype:
        check_fact(name, Fact(type_), as_array(actual), sizes)


def check_case(case, model, outputs, sizes):
    """Returns whether each output's type and shape follow from the input dims alone."""
    inferred = Inferred(model)
    inference = inferred.inference
    assert not [e for node, e in inference.failures.items() if node.graph is inferred.model.graph]
    exact = True
    for value, actual in zip(inferred.model.graph.outputs, outputs, strict=True):
        fact = inference.fact(value)
        check_type(value.name, fact.type, actual, sizes)
        if fact.constant is not None and fact.dtype.is_float:
            ours, theirs = (x.astype(np.float64) for x in (fact.constant.numpy(), actual))
            # The expected values don't round after each step, as a chain of 16-bit nodes does.
            step = {DType.FLOAT16: 2.0**-10, DType.BFLOAT16: 2.0**-7}.get(fact.dtype, 1e-6)
            np.testing.assert_allclose(ours, theirs, max(case.rtol, step), max(case.atol, step))
        elif isinstance(actual, np.ndarray):
            check_fact(value.name, fact, actual, sizes)
        exact &= bool(fact.dtype) and not inference.causes(value)
    assert_conditions_hold(inferred, sizes)
    return exact


def tally(cases, prepare):
    """The cases that are wrong, and for each case on tensors alone whether it is exact."""
    wrong, exact = {}, {}
    for case, inputs, outputs in cases:
        try:
            result = check_case(case, *prepare(case.model, inputs, outputs))
        except AssertionError as error:
            wrong[case.name], result = str(error)[:300], False
        if all(isinstance(x, np.ndarray) for x in inputs + outputs):
            exact[case.name] = result
    return wrong, exact


def as_constants(model, inputs, outputs):
    return with_constant_inputs(model, inputs), outputs, {}


def as_symbols(model, inputs, outputs):
    names = [info.name for info in model.graph.input]
    sizes = {
        f"in{index}_{axis}": size
        for index, data in enumerate(inputs)
        for axis, size in enumerate(getattr(data, "shape", ()))
    }
    return with_input_dims(model, lambda n, axis: f"in{names.index(n)}_{axis}"), outputs, sizes


def test_constant_inputs(cases):
    wrong, exact = tally(cases, as_constants)
    assert not wrong
    assert sum(exact.values()) >= 0.95 * len(exact)


def test_symbolic_input_dims(cases):
    wrong, exact = tally(cases, as_symbols)
    assert not wrong
    assert sum(exact.values()) >= 0.75 * len(exact)


def test_every_standard_operator_has_a_rule():
    keys = {
        f"{schema.domain}::{schema.name}".removeprefix("::")
        for schema in defs.get_all_schemas_with_history()
        if schema.since_version <= NEWEST_KNOWN.get(schema.domain, 0)
    }
    ruled = {key for key, operator in OPERATORS.items() if operator.shape_rule}
    assert keys - ruled == OWNS_SUBGRAPHS
