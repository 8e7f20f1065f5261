"""Small models with seeded weights, lowered, and measured on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

import graphopt
from tests.rewriting import operators
from tests.support import open_session, parse

MLP = """(float[N,64] x) => (float[N,64] y) {
    [first] a = MatMul(x, w)  [bias] b = Add(a, c)  h = Relu(b)  [second] y = MatMul(h, v) }"""
MLP_WEIGHTS = {"w": (64, 96), "c": (96,), "v": (96, 64)}


def weighted(text, opset=18, seed=0, **weights):
    """A tuple is the shape of a random weight."""
    model, rng = parse(text, opset), np.random.default_rng(seed)
    for name, data in weights.items():
        if isinstance(data, tuple):
            data = rng.normal(0, 0.2, data).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(data), name))
    return model


def normal(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


class Lowered:
    def __init__(self, original, precision, **options):
        result = graphopt.optimize(original, precision=precision, **options)
        self.original, self.report, self.model = original, result.report, result.to_proto()
        onnx.checker.check_model(self.model, full_check=True)
        self.operators = operators(self.model.graph)
        self.layers = self.report.precision.layers
        self.kept = {layer.node: layer for layer in self.report.precision.kept}

    def results(self, **feed):
        """Those of the original, then ours without the runtime's optimizations, then with them."""
        fused = ort.InferenceSession(self.model.SerializeToString(), _quiet())
        sessions = open_session(self.original), open_session(self.model), fused
        return [session.run(None, feed) for session in sessions]

    def error(self, **feed):
        expected, *runs = self.results(**feed)
        pairs = [pair for actual in runs for pair in zip(expected, actual, strict=True)]
        assert all(a.shape == b.shape and a.dtype == b.dtype for a, b in pairs)
        wide = [(a.astype(float), b.astype(float)) for a, b in pairs]
        return np.max([np.linalg.norm(a - b) / np.linalg.norm(a) for a, b in wide])

    def as_run(self, folder):
        """The operators that are left once the runtime has fused and folded."""
        options = _quiet()
        options.optimized_model_filepath = str(folder / "fused.onnx")
        ort.InferenceSession(self.model.SerializeToString(), options)
        return operators(onnx.load(options.optimized_model_filepath).graph)

    def stored(self, dtype):
        tensors = self.model.graph.initializer
        return [numpy_helper.to_array(tensor) for tensor in tensors if tensor.data_type == dtype]


def _quiet():
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    return options
