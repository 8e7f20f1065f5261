"""Holding one optimization to the contract, with ONNX Runtime as the judge."""

import contextlib

import numpy as np
import onnx
from onnx import numpy_helper

import graphopt
from graphopt.inference import Inference
from graphopt.io import read_model
from graphopt.pipeline import CheckEach, Instrument
from tests.fuzzing.builder import F16, FULL_TRIALS, WILD_TRIAL
from tests.fuzzing.cases import generate
from tests.fuzzing.moves import is_outside_contract
from tests.fuzzing.sizes import with_dim
from tests.support import check_fact, open_session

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
    return result.to_proto(), spy.journal.changes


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
        onnx.checker.check_model(case.model, full_check=True)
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
        if not _is_undefined(case, stored | feed | tensors):
            found[trial] = tensors
    # graphopt calls it an error if a model can't run on inputs that have elements.
    if not found or (case.is_mutated and not found.keys() & FULL_TRIALS):
        raise Void(reason)
    return found


def _is_undefined(case, tensors):
    """Whether nothing is promised for this run, for a reason that the generator can't foresee."""
    graph = case.model.graph
    literal = {node.output[0] for node in graph.node if node.op_type == "Constant"}
    literal.update(tensor.name for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type == "Concat":
            # ONNX Runtime lets an empty part have any other dims, and leaves its place unwritten.
            axis = node.attribute[0].i
            if len({with_dim(tensors[name].shape, axis) for name in node.input}) > 1:
                return True
        elif node.op_type == "Reshape" and case.is_mutated:
            x, target = (tensors[name] for name in node.input)
            computed = [node.input[1] not in literal] * target.size
            allowzero = any(attribute.i for attribute in node.attribute)
            if is_outside_contract(x.shape, target.ravel().tolist(), computed, allowzero):
                return True
    return False


def judge_seed(seed):
    """As `judge`. A model that its mutation broke is tried again without."""
    thorough = seed % 10 == 0
    try:
        return judge(generate(seed), thorough)
    except Void:
        return judge(generate(seed, may_mutate=False), thorough)


def judge(case, thorough=False):
    """The passes and rules that fired. Raises Fault if they break a promise."""
    expected = original_runs(case)
    try:
        return _judge(case, expected, thorough)
    except Fault as fault:
        fault.case = case
        raise


def _judge(case, expected, thorough):
    with _blaming("untrue inference"):
        _check_inference(case, expected)
    with _blaming("crash"):
        result, changes = _optimize(case.model, case.options, *[CheckEach()] * thorough)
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
            _check_annotations(case.model, result, case.feeds[trial], actual)
    with _blaming("crash"):
        again = {key: value for key, value in case.options.items() if key != "dims"}
        if more := _optimize(result, again)[1]:
            raise Fault("second run", [change.rule or change.pass_name for change in more])
        if thorough and _optimize(case.model, case.options)[0] != result:
            raise Fault("not reproducible", "two runs gave different bytes")
    return {name for change in changes for name in (change.pass_name, change.rule) if name}


def _input_sizes(model, feed):
    return {
        dim.dim_param or f"{info.name}_dim{axis}": feed[info.name].shape[axis]
        for info in model.graph.input
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
        if not dim.HasField("dim_value")
    }


def _check_inference(case, expected):
    model = read_model(case.model)
    # After no trips, ONNX Runtime departs from the specification in the shape of a Loop's stacked
    # output. Reports follow the specification, and the facts that rewrites use hold for both.
    has_loop = any(node.op_type == "Loop" for node in model.graph.walk())
    inference = Inference(model, for_rewriting=has_loop)
    facts = {value.name: inference.fact(value) for value in model.graph.values()}
    for trial, tensors in expected.items():
        sizes = _input_sizes(case.model, case.feeds[trial])
        for name, actual in tensors.items():
            fact = facts[name]
            if fact.constant is not None and actual.dtype.kind == "f":
                _compare(case, trial, name, tensors, fact.constant.numpy())
            else:
                check_fact(name, fact, actual, sizes)


def _check_annotations(original, model, feed, tensors):
    sizes = _input_sizes(model, feed)
    for info in (*model.graph.value_info, *model.graph.output):
        if info.name not in tensors or not info.type.tensor_type.HasField("shape"):
            continue
        if info in original.graph.output:
            continue  # It's the generator's own claim, which a mutation may have made untrue.
        shape = tensors[info.name].shape
        for dim, size in zip(info.type.tensor_type.shape.dim, shape, strict=True):
            stated = dim.dim_value if dim.HasField("dim_value") else size
            if dim.dim_param:
                try:
                    stated = eval(dim.dim_param, {}, sizes)
                except NameError:
                    stated = sizes.setdefault(dim.dim_param, size)
            assert stated == size, (info.name, str(dim), shape, sizes)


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
