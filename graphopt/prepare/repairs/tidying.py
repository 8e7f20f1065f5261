"""What ONNX's checker refuses, but can mean only one thing. ONNX Runtime runs most of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import GraphProto, NodeProto, defs, helper

from graphopt.findings import Code, Finding
from graphopt.io import Source, read_model
from graphopt.io.decoding import domain_of, lists_constants
from graphopt.io.stored import loosely_written
from graphopt.ir import Function, Graph, Model, Node
from graphopt.ops.core.signatures import find_schema, schema_of
from graphopt.ops.core.validity import form_fault, keeps_meaning

_RECENT_OPSET = 21  # No operator has changed its meaning since.


def read_tidied(source: Source, *, needs_opset: bool = True) -> Model:
    model = read_model(source, needs_opset=needs_opset)
    tidy(model)
    return model


def tidy(model: Model) -> None:
    """Each kind of change joins the model's findings."""
    notes = [*_header(model), *_spellings(loosely_written(model))]
    bodies = ((function.body, function.opsets) for function in model.functions)
    for graph, opsets in ((model.graph, model.opsets), *bodies):
        notes += _graph(model, graph, opsets)
    for function in model.functions:
        notes += _function_opset(model, function)
    model.findings += _untyped_inputs(model)
    if any(finding.code is Code.DUPLICATE_NAME for finding in model.findings):
        from graphopt.prepare.repairs.names import tidy_repeated_constants

        notes += tidy_repeated_constants(model)
    model.findings += [Finding(Code.TIDIED, "note", note) for note in dict.fromkeys(notes)]


def _header(model: Model) -> Iterator[str]:
    source = model.source
    if model.ir_version < 3 and model.opsets:
        yield f"IR version {model.ir_version} has no opsets, so it was raised"
        standard = [helper.make_opsetid("", max(model.opset, 9))]
        model.ir_version = helper.find_min_ir_version_for(standard)
    if len(model.opsets) < len(source.opset_import):
        yield "a domain was imported twice; the last import counts"
        kept = {domain_of(e.domain): (e.domain, e.version) for e in source.opset_import}
        source.ClearField("opset_import")
        source.opset_import.extend(helper.make_opsetid(*entry) for entry in kept.values())
    last = {entry.key: index for index, entry in enumerate(source.metadata_props)}
    for index, key in reversed(list(enumerate(entry.key for entry in source.metadata_props))):
        if index != last[key]:
            yield f"the metadata key {key!r} was given twice; the last value counts"
            del source.metadata_props[index]


def _spellings(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        assert node.origin is not None
        origin, schema = node.origin, schema_of(node)
        faults = {
            "a node spelled out the domain ai.onnx": origin.domain != node.domain,
            "an attribute didn't state its type": not all(a.type for a in origin.attribute),
            "a node had too many empty inputs": schema and len(origin.input) > schema.max_input,
        }
        if found := [f"{fault}; that was corrected" for fault, is_ in faults.items() if is_]:
            yield from found
            node.source, node.origin = None, NodeProto()  # It is encoded anew.
            node.origin.CopyFrom(origin)
            node.origin.domain = node.domain


def _graph(model: Model, root: Graph, opsets: dict[str, int]) -> Iterator[str]:
    unimported: dict[str, list[Node]] = {}
    graphs = [root]
    for graph in graphs:
        if graph.source is not None:
            yield from _declarations(model, graph.source)
        for node in graph:
            if node.domain not in opsets:
                unimported.setdefault(node.domain, []).append(node)
            if node.subgraphs:
                graphs += node.subgraphs
                yield from _subgraph_inputs(node)
            elif node.key == "BatchNormalization" and _is_per_channel_after_all(node):
                yield "BatchNormalization had spatial=0, but parameters for each channel"
                node.attributes = {k: v for k, v in node.attributes.items() if k != "spatial"}
                node.source = None
    # A file without any import has lost them, and no runtime loads it.
    for domain, nodes in unimported.items() if model.opsets else ():
        version = opsets[domain] = model.opsets.get(domain) or _version_for(domain, nodes)
        yield f"the domain {domain or 'ai.onnx'} wasn't imported; version {version} was added"
        for node in nodes:
            node.opset = version


def _function_opset(model: Model, function: Function) -> Iterator[str]:
    """A function may import another opset than the model, but not for other operator versions."""
    own, opset = function.opsets.get("", 0), model.opset
    if not own or not opset or own == opset:
        return
    nodes = [node for node in function.body.walk() if not node.domain]
    versions = ({_version_of(node, own), _version_of(node, opset)} for node in nodes)
    if all(len(found) == 1 for found in versions):
        return
    if all(keeps_meaning(node, own, opset) and not form_fault(node, opset) for node in nodes):
        yield f"a function imported opset {own}, and was given the model's"
        function.opsets[""] = opset
        for node in nodes:
            node.opset = opset


def _version_of(node: Node, opset: int) -> int | None:
    schema = find_schema(node.op_type, opset)
    return None if schema is None else schema.since_version


def _untyped_inputs(model: Model) -> Iterator[Finding]:
    for value in model.graph.inputs:
        if value.info is not None and value.info.type.WhichOneof("value") is None:
            if (default := value.initializer) is not None:
                value.info = helper.make_tensor_value_info(value.name, default.dtype, default.shape)
            else:
                message, hint = f"the input '{value.name}' has no type", "export the model again"
                yield Finding(Code.TYPE_MISMATCH, "error", message, variable=value.name, hint=hint)


def _declarations(model: Model, graph: GraphProto) -> Iterator[str]:
    if not graph.name:
        yield "a graph had no name, and was given one"
        graph.name = "graph"
    if lists_constants(model.ir_version):
        listed = {info.name for info in graph.input}
        for tensor in graph.initializer:
            if tensor.name not in listed:
                yield "initializers were added to the inputs, as IR version 3 requires"
                declared = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                graph.input.append(declared)


def _subgraph_inputs(node: Node) -> Iterator[str]:
    """ONNX Runtime feeds all of a subgraph's inputs, or else only those without an initializer."""
    given = len(node.inputs)
    fed = {"If": 0, "Loop": max(given, 2), "Scan": given, "SequenceMap": given}.get(node.key)
    for graph in (
        node.subgraphs if fed is not None and (node.key, node.opset) != ("Scan", 8) else ()
    ):
        overridden = len(graph.inputs) == fed
        for value in [value for value in graph.inputs if value.initializer is not None]:
            yield f"a subgraph of {node.title} listed an initializer among its inputs"
            (graph.remove_initializer if overridden else graph.remove_input)(value)


def _is_per_channel_after_all(node: Node) -> bool:
    """Without `spatial`, flat parameters suit only a matrix, for which it makes no difference."""
    if node.attributes.get("spatial") != 0 or (scale := node.optional(1)) is None:
        return False
    constant = scale.produced_by("Constant")
    tensor = constant.attributes.get("value") if constant else scale.initializer
    return len(getattr(tensor, "shape", ())) == 1


def _version_for(domain: str, nodes: Sequence[Node]) -> int:
    """ONNX Runtime takes the newest. This is the oldest that means the same."""
    oldest, newest = defs.C.schema_version_map().get(domain, (1, 1))
    versions = range(oldest if domain else _RECENT_OPSET, newest + 1)
    return next((v for v in versions if not any(form_fault(n, v) for n in nodes)), versions[0])
