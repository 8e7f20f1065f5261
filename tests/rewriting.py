"""Holding the optimizer to a structure, and to ONNX Runtime's results at several sizes."""

import numpy as np
import onnx

import graphopt.passes  # noqa: F401
from graphopt.io import read_model, to_proto
from graphopt.ir import settle_names
from graphopt.pipeline import CheckEach, Unit, run_pipeline, schedule
from graphopt.rewrite import Assumption
from tests.support import open_session, parse, runs


def optimized(model, passes=None, assume=(), enable=(), trust_names=True, **settings):
    """The model after these passes, or all, and the names of the rules that fired.

    The tests feed one size for one dim name, and say so unless `trust_names` is false.
    """
    assumed = Assumption.named([*assume, *["dim-names"] * trust_names])
    unit = Unit(read_model(model), assumed=assumed, **settings)
    run_pipeline([unit], schedule(passes, enable=enable), [CheckEach()])
    assert not [finding for finding in unit.findings if finding.code == "not-converged"]
    settle_names(unit.model)
    return to_proto(unit.model), [
        change.rule or change.pass_name for change in unit.journal.changes
    ]


def operators(graph):
    """Operator types in order, a subgraph's after their owner's, without Constant."""
    found = []
    for node in graph.node:
        found += [node.op_type] * (node.op_type != "Constant")
        for attribute in node.attribute:
            found += operators(attribute.g)
    return found


def assert_same_results(original, result, rtol=1e-4, atol=1e-5):
    """At every size tried at which the original runs, 0 and 1 among them."""
    onnx.checker.check_model(result, full_check=True)
    assert [o.name for o in result.graph.output] == [o.name for o in original.graph.output]
    session = open_session(result)
    for sizes, feed, expected in runs(original):
        for want, got in zip(expected, session.run(None, feed), strict=True):
            for a, b in zip(want, got, strict=True) if isinstance(want, list) else [(want, got)]:
                if a.dtype.kind == "f":
                    np.testing.assert_allclose(b, a, rtol, atol, err_msg=str(sizes), strict=True)
                else:
                    np.testing.assert_array_equal(b, a, err_msg=str(sizes), strict=True)


def assert_becomes(text, expected, opset=18, passes=None, rtol=1e-4, atol=1e-5, **settings):
    """The model ends with these operators, as in 'Conv Relu', and a second run changes nothing."""
    original = parse(text, opset)
    result, _ = optimized(original, passes, **settings)
    assert operators(result.graph) == expected.split()
    assert_same_results(original, result, rtol, atol)
    assert optimized(result, passes, **settings)[1] == []
    return result


def assert_unchanged(text, opset=18, passes=None, **settings):
    return assert_becomes(
        text, " ".join(operators(parse(text, opset).graph)), opset, passes, **settings
    )


def assert_never_fires(rule, text, opset=18, **tolerances):
    """Other rules may change the model, but not this one."""
    original = parse(text, opset)
    assert rule in {r.name for step in schedule() for entry in step for r in entry.rules}
    result, fired = optimized(original)
    assert rule not in fired
    assert_same_results(original, result, **tolerances)
