"""Replica facts by variable name, for models in ONNX text or in files."""

from pathlib import Path

import onnx
import onnx.parser

import graphopt.passes  # noqa: F401
from graphopt.inference import Inference
from graphopt.io import read_model, to_proto
from graphopt.ir import settle_names
from graphopt.pipeline import CheckEach, Unit, run_pipeline, schedule
from graphopt.replica import ReplicaOptions, analyze_replicas, protect_shards

DATA = Path(__file__).parents[1] / "data" / "replica"
SAMPLES = Path(__file__).parents[2] / "sample_models" / "tensor_parallel"

E, D = "equal", "differs"
PAIRS, ALTERNATE = [[0, 1], [2, 3]], [[0, 2], [1, 3]]

_DOMAINS = ("com.microsoft", "ai.graphcore", "ai.onnx.preview.training", "local", "custom")
IMPORTS = '"": 18, ' + ", ".join(f'"{domain}": 1' for domain in _DOMAINS)
FUNCTION = f'<domain: "local", opset_import: [{IMPORTS}]>'


def parse(source):
    if isinstance(source, Path):
        return onnx.load(source)
    if isinstance(source, str):
        return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{IMPORTS}]> g {source}")
    return source


def model(nodes, inputs="", weights="", outputs="float[4] y", functions=""):
    """A model that has the input x and the weight w, besides those given."""
    inputs = ", ".join(filter(None, ["float[4] x", inputs]))
    weights = ", ".join(filter(None, ["float[4] w = {1, 2, 3, 4}", weights]))
    return parse(f"({inputs}) => ({outputs}) <{weights}> {{ {nodes} }} {functions}")


def trained(proto, algorithm, **bindings):
    """The model with a training step, '(outputs) { nodes }', that binds initializers to results."""
    info = proto.training_info.add()
    info.algorithm.CopyFrom(onnx.parser.parse_graph(f"step () => {algorithm}"))
    for key, value in bindings.items():
        info.update_binding.add(key=key, value=value)
    return proto


def graphcore(name, grouping, operator=0):
    settings = f"__collectiveReplicaGrouping = {grouping}, __collectiveOperator = {operator}"
    return f"ai.graphcore.Replicated{name}<{settings}>"


def tensorrt(operation, reduction="none", extra="", ranks=4):
    settings = f'collective_operation = "{operation}", reduce_op = "{reduction}", nb_rank = {ranks}'
    return f"DistCollective<{', '.join(filter(None, [settings, extra]))}>"


def options_of(replicas=None, equal="", differs="", expect_equal="", state=""):
    pairs = tuple(tuple(pair.split("=")) for pair in state.split())
    names = (tuple(text.split()) for text in (equal, differs, expect_equal))
    return ReplicaOptions(replicas, *names, pairs)


class Analyzed:
    def __init__(self, *sources, **options):
        self.ranks = [Inference(read_model(parse(source))) for source in sources]
        self.replicas = analyze_replicas(self.ranks, options_of(**options))
        graph = self.ranks[0].model.graph
        self.values = {value.name: value for inner in graph.graphs() for value in inner.values()}
        self.nodes = {node.label: node for node in graph.walk()}

    def __getitem__(self, names):
        """The fact of one variable, or the one that several share."""
        first, *rest = (self.replicas.value(self.values[n]).to_json() for n in names.split())
        assert all(fact == first for fact in rest), (names, first, rest)
        return first

    def shape(self, name):
        return self.replicas.shape(self.values[name]).to_json()

    def type(self, name):
        return str(self.ranks[0].fact(self.values[name]).type)

    def explain(self, name):
        return self.replicas.explain(self.values[name])

    def source(self, name):
        return self.replicas.value(self.values[name]).chain()[0].variable.name

    def found(self, code):
        return [finding for finding in self.replicas.findings if finding.code == code]

    @property
    def drifts(self):
        """The step from which each variable may differ."""
        findings = self.found("state-drift")
        return {f.variable: int(f.message.split("step ")[1].split()[0]) for f in findings}


def optimized(*sources, passes=None, **options):
    """Each rank after the passes."""
    models, settings = [read_model(parse(source)) for source in sources], options_of(**options)
    protect_shards(models, settings)
    units = [Unit(each, options=[settings]) for each in models]
    run_pipeline(units, schedule(passes), [CheckEach()])
    for each in models:
        settle_names(each)
    return [to_proto(each) for each in models]


def operators(proto):
    return " ".join(_operators(proto.graph))


def _operators(graph):
    for node in graph.node:
        yield from [node.op_type] * (node.op_type != "Constant")
        for attribute in node.attribute:
            yield from _operators(attribute.g)
