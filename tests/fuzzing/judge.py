"""Holding one optimization to the contract, with ONNX Runtime as the judge."""

import contextlib
import copy
import multiprocessing

import numpy as np
import onnx
from onnx import numpy_helper

import graphopt
from graphopt.pipeline import CheckEach, Instrument
from tests.fuzzing.builder import F16, FULL_TRIALS, WILD_TRIAL
from tests.fuzzing.cases import generate
from tests.fuzzing.claims import Facts, check_annotations, keeps_to_names
from tests.fuzzing.sizes import with_dim
from tests.support import open_session

_TOLERANCE = {2: 2e-2, 4: 1e-4, 8: 1e-4}  # By the bytes of a float, of a tensor's largest element.


class Void(Exception):
    """The original doesn't load, or runs in no trial, so nothing is promised."""


class Fault(Exception):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


@contextlib.contextmanager
def _blaming(kind):
    try:
        yield
    except Fault:
        raise
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        raise Fault(kind, f"{type(error).__name__}: {error}") from error


class _Spy(Instrument):
    def before_step(self, step, unit):
        self.journal = unit.journal


def _optimize(model, options, *instruments):
    spy = _Spy()
    result = graphopt.optimize(model, instruments=[spy, *instruments], **options)
    for finding in result.report.findings:
        if finding.severity == "error" or finding.code == "not-converged":
            raise Fault("false finding", f"{finding.code}: {finding.message}")
    declined = result.report.optimization.declined
    deferred = {each.rule for each in declined if "may load the input" in each.reason}
    return result.to_proto(), spy.journal.changes, deferred


class _Probe:
    """A model with each of these variables as an output."""

    def __init__(self, model, names):
        probe = onnx.ModelProto()
        probe.CopyFrom(model)
        given = [info.name for info in model.graph.output]
        more = [name for name in names if name not in given]
        probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in more)
        self.names, self.session = given + more, open_session(probe)

    def __call__(self, feed):
        return dict(zip(self.names, self.session.run(None, feed), strict=True))


def _tensors_of(model, case):
    names = [name for node in model.graph.node for name in node.output]
    return [name for name in names if name in case.tensors and case.tensors[name].shape is not None]


def original_runs(case):
    """Every tensor of the original, for each trial in which it runs."""
    found, reason = {}, "all trials are exempt"
    try:
        onnx.checker.check_model(_pinned(case), full_check=True)
        probe = _Probe(case.model, _tensors_of(case.model, case))
    except Exception as error:
        raise Void(str(error)) from None
    stored = {t.name: numpy_helper.to_array(t) for t in case.model.graph.initializer}
    for trial, feed in case.feeds.items():
        try:
            tensors = probe(feed)
        except Exception as error:
            reason = str(error)
            continue
        everything = stored | feed | tensors
        if _is_as_assumed(case, feed, everything) and not _is_undefined(case, everything):
            found[trial] = tensors
    # graphopt calls it an error if a model can't run on inputs that have elements.
    if not found or (case.is_mutated and not found.keys() & FULL_TRIALS):
        raise Void(reason)
    return found


def _pinned(case):
    """Before opset 11, a pin can make a model invalid: an If's branches then differ in shape."""
    model, pins = copy.deepcopy(case.model), case.options.get("dims", {})
    for info in model.graph.input:
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param in pins:
                dim.dim_value = pins[dim.dim_param]
    return model


def _is_as_assumed(case, feed, tensors):
    assumed = case.options.get("assume", ())
    floats = (array for array in tensors.values() if array.dtype.kind == "f")
    return (
        ("dim-names" not in assumed or keeps_to_names(case.model, feed))
        and ("nonempty" not in assumed or all(array.size for array in feed.values()))
        and ("finite" not in assumed or all(np.isfinite(array).all() for array in floats))
    )


def _misfits(case, tensors):
    """For each part of a Concat that ONNX Runtime excuses, as it is empty: the room it takes."""
    for node in case.model.graph.node:
        if node.op_type == "Concat":
            axis, whole = node.attribute[0].i, tensors[node.output[0]]
            for part in (tensors[name].shape for name in node.input):
                if with_dim(part, axis) != with_dim(whole.shape, axis):
                    yield part[axis] if whole.size else 0


def _is_undefined(case, tensors):
    """Whether the runtime left part of a result unwritten."""
    return any(_misfits(case, tensors))


def _keeps_to_spec(case, tensors):
    """Reports hold for such runs. The facts that rewrites use hold for all."""
    for node in case.model.graph.node:
        if node.op_type == "Reshape" and any(attribute.i for attribute in node.attribute):
            if {0, -1} <= set(tensors[node.input[1]].flat):
                return False
        elif node.op_type in ("If", "Loop", "Scan") and not all(t.size for t in tensors.values()):
            return False  # The same may happen inside, or a Loop may stack no trips.
    return not list(_misfits(case, tensors))


RUNNING_ORIGINAL = multiprocessing.RawValue("b")
"""Tells a parent process whose model it was that took ONNX Runtime down."""


def judge_seed(seed):
    """As `judge`. A model that its mutation broke is tried again without."""
    thorough = seed % 10 == 0
    try:
        return judge(generate(seed), thorough)
    except Void:
        return judge(generate(seed, may_mutate=False), thorough)


def judge(case, thorough=False):
    """The passes and rules that fired. Raises Fault if they break a promise."""
    RUNNING_ORIGINAL.value = True
    try:
        expected = original_runs(case)
    finally:
        RUNNING_ORIGINAL.value = False
    try:
        return _judge(case, expected, thorough)
    except Fault as fault:
        fault.case = case
        raise


def _judge(case, expected, thorough):
    with _blaming("untrue inference"):
        _check_inference(case, expected)
    with _blaming("crash"):
        result, changes, deferred = _optimize(case.model, case.options, *[CheckEach()] * thorough)
    with _blaming("invalid result"):
        onnx.checker.check_model(result, full_check=True)
        for side in ("input", "output"):
            before, after = ([v.name for v in getattr(m.graph, side)] for m in (case.model, result))
            assert before == after, (before, after)
        stored = [tensor.name for tensor in result.graph.initializer]
        known = next(iter(expected.values()))
        probe = _Probe(result, [n for n in _tensors_of(result, case) + stored if n in known])
    for trial, wanted in expected.items():
        with _blaming("result fails"):
            actual = probe(case.feeds[trial])
        for name in wanted.keys() & actual.keys():
            _compare(case, trial, name, wanted, actual[name])
        with _blaming("untrue annotation"):
            check_annotations(case.model, result, case.feeds[trial], actual)
    with _blaming("crash"):
        again = {key: value for key, value in case.options.items() if key != "dims"}
        # The first run kept to runtimes that may load the original. The second knows no original.
        # A constant that is kept apart for OpenCV is merged and set apart again.
        second, more, _ = _optimize(result, again)
        if more and more[0].rule not in deferred and second != result:
            raise Fault("second run", [change.rule or change.pass_name for change in more])
        if thorough and _optimize(case.model, case.options)[0] != result:
            raise Fault("not reproducible", "two runs gave different bytes")
    return {name for change in changes for name in (change.pass_name, change.rule) if name}


def _check_inference(case, expected):
    stored = {t.name: numpy_helper.to_array(t) for t in case.model.graph.initializer}
    reported, for_rewriting = Facts(case.model, False), Facts(case.model, True)
    for trial, tensors in expected.items():
        feed = case.feeds[trial]
        is_plain = keeps_to_names(case.model, feed) and _keeps_to_spec(
            case, stored | feed | tensors
        )
        for facts in [for_rewriting, *[reported] * is_plain]:
            for name, constant in facts.check(feed, tensors):
                _compare(case, trial, name, tensors, constant)


def _compare(case, trial, name, tensors, actual):
    wanted = tensors[name]
    if (wanted.dtype, wanted.shape) != (actual.dtype, actual.shape):
        detail = f"{actual.dtype}{actual.shape} for {wanted.dtype}{wanted.shape}"
        raise Fault("other type", f"{name} in trial {trial}: {detail}")
    if wanted.tobytes() == actual.tobytes():
        return
    tolerance = 0
    if not case.tensors[name].exact:
        if trial == WILD_TRIAL:
            return
        width = 2 if any(t.dtype == F16 for t in case.tensors.values()) else wanted.itemsize
        tolerance = _TOLERANCE[width] * _magnitude(case, name, tensors)
    if wanted.dtype.kind == "f":
        with np.errstate(all="ignore"):
            same = np.isclose(actual, wanted, 0, tolerance, equal_nan=True)
    else:
        same = actual == wanted
    if not same.all():
        detail = f"{actual[~same][:4]} for {wanted[~same][:4]}"
        raise Fault("other values", f"{name} in trial {trial}: {detail}")


def _magnitude(case, name, tensors):
    """The largest ordinary float that went into a tensor: a difference keeps its terms' errors."""
    upstream, largest = {name}, 1.0
    for node in reversed(case.model.graph.node):
        if not upstream.isdisjoint(node.output):
            upstream.update(node.input)
    for each in upstream & tensors.keys():
        if tensors[each].dtype.kind == "f" and (each == name or case.tensors[each].finite):
            sizes = np.abs(tensors[each].astype(float))
            largest = max(largest, sizes[sizes < 1e30].max(initial=0))
    return largest
