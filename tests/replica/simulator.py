"""N replicas in lockstep, a node at a time on NumPy, so that every value and every write is seen.

The collectives, and the turns that the replicas take, are graphopt's own.
"""

from collections import ChainMap, defaultdict

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from graphopt.ir import Node
from graphopt.lockstep.collectives import exchange_arrays
from graphopt.replica.pairing import collective_of
from graphopt.replica.rendezvous import call_of, run_together

_PLAIN = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Abs": np.abs,
    "Floor": np.floor,
    "Greater": np.greater,
    "Gather": np.take,
    "Identity": lambda x: x,
    "Size": lambda x: np.int64(x.size),
    "NonZero": lambda x: np.array(np.nonzero(x)),
}


def simulate(models, feeds, state=(), steps=1):
    """One model and one feed a replica. Gives each one's outputs by step, and what all saw.

    `seen[when, variable, node, time][replica]` is a shape and bytes; `when` is 'defined', 'before',
    'at' or 'final', and `time` is the step with the trip of each loop around the node.
    """
    seen = defaultdict(dict)
    replicas = [_Replica(model, rank, len(models), seen) for rank, model in enumerate(models)]
    run_together([r.run(dict(feeds[r.rank]), state, steps) for r in replicas], exchange_arrays)
    return [replica.outputs for replica in replicas], seen


class _Replica:
    def __init__(self, model, rank, count, seen):
        self.model, self.rank, self.count, self.seen = model, rank, count, seen
        self.functions = {function.name: function for function in model.functions}
        self.generators = {}
        self.outputs = []

    def run(self, feed, state, steps):
        graph = self.model.graph
        kept = _initializers(graph) | {name: np.array(data) for name, data in feed.items()}
        for step in range(steps):
            scope = ChainMap({}, kept)
            self.note("defined", kept, "", (step,), scope)
            yield from self.nodes(graph.node, scope, (step,))
            self.note("final", scope, "", (step,), scope)
            self.outputs.append([scope[info.name].copy() for info in graph.output])
            kept |= {target: scope[source].copy() for source, target in state}

    def note(self, when, names, node, time, scope):
        for name in filter(None, names):
            array = scope[name]
            self.seen[when, name, node, time][self.rank] = array.shape, array.tobytes()

    def nodes(self, nodes, scope, time):
        for node in nodes:
            label = node.name or node.output[0]
            self.note("before", node.input, label, time, scope)
            inputs = [scope[name] if name else None for name in node.input]
            results = yield from self.node(node, inputs, scope, (*time, label))
            scope.update(zip(node.output, map(np.asarray, results), strict=False))
            self.note("defined", node.output, label, time, scope)
            self.note("at", node.input, label, time, scope)

    def graph(self, graph, inputs, outer, time):
        formals = dict(zip((info.name for info in graph.input), inputs, strict=True))
        scope = outer.new_child(_initializers(graph) | formals)
        self.note("defined", formals, "", time, scope)
        yield from self.nodes(graph.node, scope, time)
        return [scope[info.name] for info in graph.output]

    def node(self, node, inputs, scope, time):
        settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "If":
            branch = settings["then_branch" if inputs[0] else "else_branch"]
            return (yield from self.graph(branch, [], scope, time))
        if node.op_type == "Loop":
            trip, (limit, going, *carried) = 0, inputs
            while trip < limit and going:
                given = [np.int64(trip), going, *carried]
                going, *carried = yield from self.graph(
                    settings["body"], given, scope, (*time, trip)
                )
                trip += 1
            return carried
        if node.op_type == "Scan":
            *carried, items = inputs
            for trip, item in enumerate(items.copy()):
                given = [*carried, np.asarray(item)]
                carried = yield from self.graph(settings["body"], given, scope, (*time, trip))
            return carried
        if node.domain == "local":
            function = self.functions[node.op_type]
            inner = ChainMap(dict(zip(function.input, inputs, strict=True)))
            yield from self.nodes(function.node, inner, time)
            return [inner[name] for name in function.output]
        call = self.call(node, settings, [inputs[0].copy()] if inputs else [])
        if call is None:
            return self.compute(node, inputs, settings, time)
        (result,) = yield call._replace(tag=time)
        result = result.copy()
        if node.op_type == "NcclAllReduce":
            inputs[0][...] = result
            return inputs
        return [result]

    def call(self, node, settings, operands):
        attributes = {
            name: x.decode() if isinstance(x, bytes) else tuple(x) if isinstance(x, list) else x
            for name, x in settings.items()
        }
        own = Node(node.op_type, (), (), attributes, opset=18, domain=node.domain)
        exchange = collective_of(own)
        return exchange and call_of(own, exchange, self.rank, self.count, operands)

    def compute(self, node, inputs, settings, time):
        name = node.op_type
        if name in _PLAIN:
            return [_PLAIN[name](*inputs)]
        if name == "Constant" and "value_ints" in settings:
            return [np.array(settings["value_ints"])]
        if name == "Max":
            return [np.max(np.broadcast_arrays(*inputs), axis=0)]
        if name == "Cast":
            return [inputs[0].astype(helper.tensor_dtype_to_np_dtype(settings["to"]))]
        if name == "Concat":
            return [np.concatenate(inputs, settings["axis"])]
        if name == "Reshape" and inputs[1].all():
            return [inputs[0].reshape(inputs[1])]
        if name == "InPlaceAccumulator":
            inputs[0] += inputs[1]
            return inputs[:1]
        if name == "ZeroGradient":
            inputs[0][...] = 0
            return inputs[:1]
        if name == "RandomUniformLike":
            seed = [int(settings["seed"])] if "seed" in settings else [1, self.rank]
            rng = self.generators.setdefault(node.name, np.random.default_rng(seed))
            return [rng.uniform(0, settings["high"], inputs[0].shape).astype(np.float32)]
        feed = {key: data for key, data in zip(node.input, inputs, strict=True) if key}
        results = ReferenceEvaluator(node, opsets={"": 18}).run(None, feed)
        return [np.array(result) for result in results]


def _initializers(graph):
    return {tensor.name: numpy_helper.to_array(tensor).copy() for tensor in graph.initializer}
