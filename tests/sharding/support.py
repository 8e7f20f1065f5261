"""An original and its ranks: proved, and run in lockstep on a runtime in this process."""

from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime

from graphopt.inference import Inference
from graphopt.io import read_model
from graphopt.lockstep.against_original import Parts
from graphopt.lockstep.running import Lockstep
from graphopt.options.sharding import Sharding
from graphopt.placement import Interface, Proof
from graphopt.placement.describing import describe_all
from graphopt.runtimes.process import RunError, Runtime
from tests.replica.support import parse

_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_OPTIONS.intra_op_num_threads = 1
_OPTIONS.log_severity_level = 4


def run_here(model, feed):
    session = onnxruntime.InferenceSession(model, _OPTIONS)
    return dict(zip((o.name for o in session.get_outputs()), session.run(None, feed), strict=True))


class InProcess(Runtime):
    def run(self, model, feed, *, fresh=False):
        try:
            return run_here(str(model), feed)
        except Exception as error:
            raise RunError(str(error), loading=False) from None


def in_lockstep(ranks, feeds):
    """Each rank's outputs."""
    files = [(read_model(parse(rank)), None) for rank in ranks]
    with closing(Lockstep(files, lambda _: feeds, list, InProcess())) as runtime:
        return runtime.run(Path(), {})


class Sharded:
    def __init__(self, original, *ranks, split=(), join=()):
        self.original = parse(original)
        whole, *own = (Inference(read_model(parse(each))) for each in (original, *ranks))
        self.interface = Interface(whole, own, Sharding(split=split, join=join))
        self.proof = Proof(self.interface)
        self.proved = self.proof.proved

    @property
    def fault(self):
        """The node at fault, and why."""
        finding = self.proof.finding("error")
        return finding and f"{finding.node}: {finding.message}"

    def placement(self, name):
        return next(each[1:] for each in describe_all(self.proof) if each.name == name)

    def feed(self, size=12):
        rng, feed = np.random.default_rng(0), {}
        for info in self.original.graph.input:
            type_ = info.type.tensor_type
            shape = [dim.dim_value or size for dim in type_.shape.dim]
            floats = rng.normal(size=shape).astype(np.float32)
            ids = np.arange(floats.size).reshape(shape) % size
            feed[info.name] = floats if type_.elem_type == 1 else ids
        return feed

    def agrees(self, feed=None):
        """Whether the ranks, in lockstep, give what the original does."""
        feed, parts = feed or self.feed(), Parts(self.interface)
        expected = run_here(self.original.SerializeToString(), feed)
        files = [(rank.model, None) for rank in self.interface.ranks]
        with closing(Lockstep(files, parts.share, parts.collect, InProcess())) as runtime:
            try:
                actual = parts.aligned(runtime.run(Path(), feed), expected)
            except RunError:
                return False
        return all(
            actual[name].shape == data.shape
            and np.allclose(actual[name], data, 1e-3, 1e-4 * np.abs(data).max(initial=1), True)
            for name, data in expected.items()
        )
