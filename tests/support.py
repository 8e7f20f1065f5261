"""Models from ONNX text, and ONNX Runtime as the judge of what is said about them."""

import warnings
from functools import cache

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from graphopt.inference import Inference
from graphopt.io import read_model
from graphopt.ir.printing import Printer
from graphopt.symbolic import Symbol, evaluate

SIZES = (3, 5, 2, 1, 0, 7, 4)


def parse(text, opset=18, ir_version=10):
    """A model from '(inputs) => (outputs) <initializers> { nodes }', with any functions after."""
    if isinstance(text, onnx.ModelProto):
        return text
    domains = [d for d in ("com.microsoft", "ai.onnx.ml", "local", "custom") if f"{d}." in text]
    versions = {"": opset} | {domain: 3 if domain == "ai.onnx.ml" else 1 for domain in domains}
    imports = ", ".join(f'"{domain}": {version}' for domain, version in versions.items())
    return onnx.parser.parse_model(
        f"<ir_version: {ir_version}, opset_import: [{imports}]> g {text}"
    )


def open_session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_mem_reuse = False
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def random_feed(model, sizes, rng):
    """Inputs for which each dim name has a size; `sizes` gains those that it lacks."""
    feed = {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        shape = [
            dim.dim_value
            if dim.HasField("dim_value")
            else sizes.setdefault(dim.dim_param or f"{info.name}_dim{axis}", int(rng.choice(SIZES)))
            for axis, dim in enumerate(tensor.shape.dim)
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        data = rng.uniform(-3, 3, shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
        feed[info.name] = np.asarray(data).astype(str if dtype.kind == "O" else dtype).astype(dtype)
    return feed


def runs(model, count=12, seed=0):
    """(sizes, feed, outputs) for those of `count` random sizes at which the model runs."""
    rng, session, found = np.random.default_rng(seed), open_session(model), []
    for attempt in range(count):
        # First all dims at one size, since many models demand that some agree.
        names = (d.dim_param for i in model.graph.input for d in i.type.tensor_type.shape.dim)
        sizes = dict.fromkeys(names, SIZES[attempt]) if attempt < 5 else {}
        feed = random_feed(model, sizes, rng)
        try:
            found.append((sizes, feed, session.run(None, feed)))
        except Exception:  # ONNX Runtime's errors have no common base class.
            continue
    assert found, "the model runs at none of the sizes tried"
    return found


@cache
def node_cases():
    """ONNX's conformance cases, each with its inputs and its expected outputs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The cases overflow on purpose as they are computed.
        found = load_model_tests(kind="node")
    return [(case, *([as_array(x) for x in side] for side in case.data_sets[0])) for case in found]


def as_array(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    if isinstance(data, np.ndarray | np.generic):
        return np.asarray(data, object if data.dtype.kind == "U" else None)
    return data


class Inferred:
    """A model and its inference, by variable name."""

    def __init__(self, text, opset=18, **settings):
        self.proto = parse(text, opset)
        self.model = read_model(self.proto)
        self.inference = Inference(self.model, **settings)
        self.inference.settle()
        self.values = {v.name: v for graph in self.model.graph.graphs() for v in graph.values()}

    def __getitem__(self, name):
        return self.inference.fact(self.values[name])

    def missing(self, name):
        return {(n.variable.name, n.what) for n in self.inference.missing(self.values[name])}

    @property
    def errors(self):
        return {node.label: error.code for node, error in self.inference.failures.items()}


def assert_infers(text, opset=18, **expected):
    """Each named variable has that type, as in y='float32[N, 3]', and the runtime agrees."""
    inferred = Inferred(text, opset)
    assert not inferred.inference.failures
    assert {name: str(inferred[name].type) for name in expected} == expected
    probe = onnx.ModelProto()
    probe.CopyFrom(inferred.proto)
    names = [name for node in probe.graph.node for name in node.output if name]
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    for sizes, _, outputs in runs(probe):
        for name, actual in zip(names, outputs, strict=True):
            if isinstance(actual, np.ndarray):
                check_fact(name, inferred[name], actual, sizes)
        for conditions in inferred.inference.conditions.items():
            node, demanded = conditions
            if node.graph is inferred.model.graph:
                decidable = [c for c in demanded if all(s.name in sizes for s in c.symbols)]
                assert all(c.holds(sizes) for c in decidable), (node, demanded, sizes)
    return inferred


def check_fact(name, fact, actual, sizes):
    """`sizes` gains the size of each opaque symbol, so that it can't stand for two."""
    if fact.dtype:
        assert fact.dtype.numpy == actual.dtype, name
    if fact.shape is not None:
        assert len(fact.shape) == actual.ndim, (name, fact, actual.shape)
        for dim, size in zip(fact.shape, actual.shape, strict=True):
            _check_element(name, dim, size, sizes)
    if fact.constant is not None and fact.dtype.is_float:
        np.testing.assert_allclose(
            fact.constant.numpy(), actual, rtol=1e-5, atol=1e-7, err_msg=name
        )
    elif fact.constant is not None:
        np.testing.assert_array_equal(fact.constant.numpy(), actual, err_msg=name)
    elif fact.symbolic is not None and not fact.dtype.is_float:
        for element, value in zip(fact.symbolic.flat, actual.flat, strict=True):
            _check_element(name, element, int(value), sizes)


def _check_element(name, dim, actual, sizes):
    if isinstance(dim, Symbol):
        assert dim.lo <= sizes.setdefault(dim.name, actual) <= dim.hi, (name, dim, sizes)
    if isinstance(dim, int) or all(symbol.name in sizes for symbol in dim.symbols):
        assert evaluate(dim, sizes) == actual, (name, dim, actual, sizes)


def format_node(node):
    return Printer(None).node(node)
