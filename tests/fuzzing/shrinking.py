"""Making a failing case smaller, for as long as it fails in the same way."""

import onnx
from onnx import helper

from tests.fuzzing.builder import code
from tests.fuzzing.cases import described
from tests.fuzzing.judge import Fault, Void, judge, original_runs


def shrink(fault):
    """The fault of the smallest case found."""
    while True:
        for smaller in _candidates(fault.case):
            try:
                judge(smaller, thorough=True)
            except Void:
                continue
            except Fault as found:
                if found.kind == fault.kind:
                    fault = found
                    break
        else:
            return fault


def _candidates(case):
    graph, size = case.model.graph, _size(case)
    runs = original_runs(case)
    inner = list(next(iter(runs.values())))
    outputs = [info.name for info in graph.output]
    choices = [[name] for name in inner]
    choices += [[name for name in outputs if name != dropped] for dropped in outputs]
    for names in filter(None, choices):
        if _size(smaller := _part(case, names)) < size:
            yield smaller
    for name in reversed(inner):
        if name not in outputs:
            values = {trial: tensors[name] for trial, tensors in runs.items()}
            if _size(smaller := _part(case, outputs, name, values)) < size:
                yield smaller
    for key in case.options.keys() - {"dims"}:
        yield case._replace(options={k: v for k, v in case.options.items() if k != key})


def _size(case):
    graph = case.model.graph
    return len(graph.node) + len(graph.output) + len(graph.initializer)


def _reads(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def _part(case, outputs, cut=None, values=None):
    """What these outputs need. The tensor `cut` becomes an input, with `values` by trial."""
    graph, needed, nodes = case.model.graph, set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output) - {cut}:
            nodes.insert(0, node)
            needed.update(_reads(node))
    inputs, feeds = [info for info in graph.input if info.name in needed], case.feeds
    if cut in needed and not any(cut in node.output for node in nodes):
        columns = zip(*(array.shape for array in values.values()), strict=True)
        dims = [sizes[0] if len(set(sizes)) == 1 else None for sizes in columns]
        inputs.append(helper.make_tensor_value_info(cut, code(case.tensors[cut].dtype), dims))
        feeds = {trial: feeds[trial] | {cut: array} for trial, array in values.items()}
    stored = [tensor for tensor in graph.initializer if tensor.name in needed]
    results = [described(case.tensors[name]) for name in outputs]
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.graph.CopyFrom(helper.make_graph(nodes, "g", inputs, results, stored))
    names = {info.name for info in inputs}
    feeds = {trial: {n: a for n, a in feed.items() if n in names} for trial, feed in feeds.items()}
    return case._replace(model=model, feeds=feeds)
