"""ONNX's node cases, converted: python -m tests.lowering.conformance GOAL... [-k PATTERN]

A goal is an opset, or 'forbid' for the case's own operator. Each case is tried as it is, with its
settings as constants, and with those and symbolic dims.
"""

import argparse
import re
import sys
import warnings
from collections import Counter, defaultdict

import numpy as np
import onnx
import onnxruntime
from onnx import defs, numpy_helper
from onnx.reference import ReferenceEvaluator

import graphopt
from graphopt.findings import ModelError
from tests.support import node_cases, open_session

SETTINGS = re.compile(
    "axes|axis|split|pads|starts|ends|steps|scales|sizes|roi|shape|repeats|K|depth|ratio|min|max"
    "|training_mode|dft_length|frame_.*|size|constant_value|.*_shape|num_mel_bins|sample_rate|.*hertz"
)
RANDOM = re.compile("bernoulli|random|training_dropout(?!_zero)")


def variants(model, inputs):
    feed = {info.name: data for info, data in zip(model.graph.input, inputs, strict=True)}
    yield "as given", model, feed
    node = model.graph.node[0]
    if len(model.graph.node) > 1 or node.domain:
        return
    formals = defs.get_schema(node.op_type, model.opset_import[0].version).inputs
    settings = {
        name for name, f in zip(node.input, formals, strict=False) if SETTINGS.fullmatch(f.name)
    }
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    feed = dict(feed)
    for info in [info for info in fixed.graph.input if info.name in settings]:
        fixed.graph.initializer.append(numpy_helper.from_array(feed.pop(info.name), info.name))
        fixed.graph.input.remove(info)
    if fixed.graph.initializer:
        yield "constant settings", fixed, feed
    free = onnx.ModelProto()
    free.CopyFrom(fixed)
    for info in (*free.graph.input, *free.graph.output):
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_param = f"{info.name}_{axis}"
    yield "symbolic dims", free, feed


def on_runtime(model, feed):
    try:
        return open_session(model).run(None, feed)
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        return error


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def difference(expected, actual, case):
    if isinstance(expected, list | tuple):
        if not isinstance(actual, list | tuple) or len(expected) != len(actual):
            return f"got {actual!r:.200}"
        return next(filter(None, map(difference, expected, actual, [case] * len(actual))), None)
    if expected is None:
        return None if actual is None else "an empty optional has a value"
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.shape != actual.shape:
        return f"shape {actual.shape}, expected {expected.shape}"
    if "float" not in expected.dtype.name:
        return None if np.array_equal(expected, actual) else "other values"
    # The cases' own tolerance has no room for rounding after each step, or around 0.
    step = {"float16": 2**-8, "bfloat16": 2**-6}.get(expected.dtype.name, 2e-6)
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    scale = np.abs(expected[np.abs(expected) < 1e30]).max(initial=0)
    if np.allclose(actual, expected, max(case.rtol, step), max(case.atol, step * scale), True):
        return None
    return f"off by {np.nanmax(np.abs(actual - expected)):.3g}"


def verdict(case, model, feed, outputs, goal):
    """'right', 'refused', 'not run' if nothing here can run it, or 'wrong'; and why."""
    operator = model.graph.node[0].op_type
    gates = graphopt.Gates(forbid_ops=[operator] * (goal == "forbid"))
    try:
        result = graphopt.optimize(
            model, opset=None if goal == "forbid" else int(goal), gates=gates
        )
    except ModelError as error:
        errors = [str(error)]
    else:
        errors = [
            " ".join((f.message, *f.details))
            for f in result.report.findings
            if f.severity == "error"
        ]
    if errors:
        names = {node.op_type.removesuffix("Like") for node in model.graph.node}
        is_named = len(names) > 1 or any(name in error for name in names for error in errors)
        return "refused" if is_named or model.graph.node[0].attribute else "wrong", errors[0]
    converted = result.to_proto()
    try:
        onnx.checker.check_model(converted, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return "wrong" if is_valid(model) else "not run", f"invalid: {error}"
    actual = on_runtime(converted, feed)
    if not difference(outputs, actual, case):
        return "right", ""
    before = on_runtime(model, feed)
    if not isinstance(actual, Exception):
        # Where the runtime departs from the expected outputs, it is the judge.
        as_before = not isinstance(before, Exception) and not difference(before, actual, case)
        return ("right", "") if as_before else ("wrong", difference(outputs, actual, case))
    if not isinstance(before, Exception):
        return "wrong", str(actual)
    try:
        why = difference(outputs, ReferenceEvaluator(converted).run(None, feed), case)
        if why and difference(outputs, ReferenceEvaluator(model).run(None, feed), case):
            return "not run", "the reference gets the original wrong"
    except Exception as error:
        return "not run", repr(error)
    return ("wrong", f"on the reference: {why}") if why else ("right", "")


def verdicts(cases, goal):
    """(name, operator, outcome, why) for each variant of each case."""
    for case, inputs, outputs in cases:
        if RANDOM.search(case.name) or (goal == "forbid" and len(case.model.graph.node) > 1):
            continue
        for variant, model, feed in variants(case.model, inputs):
            with warnings.catch_warnings(action="ignore"):
                try:
                    outcome = verdict(case, model, feed, outputs, goal)
                except Exception as error:
                    outcome = "wrong", f"crash: {error!r}"
            yield f"{case.name}, {variant}", model.graph.node[0].op_type, *outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("goals", nargs="+")
    parser.add_argument("-k", default="", help="only the cases whose name has this pattern")
    parser.add_argument("--refusals", action="store_true", help="list the reasons by operator")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    cases = [case for case in node_cases() if re.search(args.k, case[0].name)]
    failed = False
    for goal in args.goals:
        counts, reasons = Counter(), defaultdict(dict)
        for name, operator, outcome, why in verdicts(cases, goal):
            counts[outcome] += 1
            if outcome == "wrong":
                print(f"{goal}: {name}: {why:.300}", flush=True)
            elif outcome == "refused" and "expanded" not in name:
                reasons[operator][re.sub(r".*replace it at \S+|'.*?'", "", why)] = None
        for operator, found in sorted(reasons.items()) if args.refusals else ():
            print(f"{goal} refuses {operator}: {' |'.join(found):.300}")
        print(f"{goal}: {dict(counts)}")
        failed |= bool(counts["wrong"])
    return failed


if __name__ == "__main__":
    sys.exit(main())
