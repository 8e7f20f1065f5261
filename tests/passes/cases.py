"""Cases in which a rule fires, and next to them those in which it must not.

The cases are in `guards/`, in the notation of `notation.py`. `[name]` or `[name 23]` opens those of
a rule or a pass, at opset 18 or the one given. `[name 23 finite]` makes that assumption.
One dim name is one size. Only that pass runs, so no other gets in its way.

    + nodes         it fires, and ONNX Runtime gives the same results
    - nodes         it doesn't fire
    * nodes         it doesn't fire, on a model that ONNX Runtime can't run
    - a ==> b; c ==> d   the last model that was spelled out, with these replacements
    - 9: ...        at opset 9

Each mark in a `+` case is a further case: with that one change, the rule must not fire.

    a! = ...        a is also an output
    a^ = ...        its node is protected
    a| = ...        the later nodes are in a branch
    x?  [1]?        the input's rank is unknown; the constant can be overridden
    x~  [1]~        it comes from an unknown operator
"""

import re
from typing import NamedTuple

from onnx import TensorProto, helper, numpy_helper

import graphopt.passes  # noqa: F401
from graphopt.io import read_model, to_proto
from graphopt.ir import settle_names
from graphopt.pipeline import CheckEach, Unit, run_pipeline, schedule
from graphopt.pipeline.registry import PASSES
from graphopt.rewrite import Assumption
from graphopt.runtimes import load_target
from tests.passes.notation import CONSTANT, DECLARATION, model

PASS_OF = {rule.name: entry.name for entry in PASSES.values() for rule in entry.rules}
MARKED = re.compile(rf"({DECLARATION}|{CONSTANT}|\b\w+)([!^|?~]+)")


class Case(NamedTuple):
    place: str
    name: str
    sign: str
    opset: int
    body: str
    assumed: Assumption


def read_cases(path):
    lines = re.finditer(r"^[-+*\[].*(\n .*)*", path.read_text(), re.MULTILINE)
    for line in lines:
        text = " ".join(line[0].split())
        if heading := re.fullmatch(r"\[([-\w]+) ?(\d*) ?([-a-z,]*)\]", text):
            assumed = Assumption.named(filter(None, heading[3].split(",")))
            name, default = heading[1], heading[2] or 18
            continue
        sign, opset, body = re.fullmatch(r"(.) (?:(\d+): ?)?(.*)", text).groups()
        if body and " ==> " not in f"{body} ":
            spelled, spelled_opset = unmarked(body), opset or default
        else:
            body = edited(spelled, body)
        number = line.string.count("\n", 0, line.start()) + 1
        yield Case(f"{path.stem}:{number}", name, sign, int(opset or spelled_opset), body, assumed)


def edited(body, edits):
    for edit in filter(None, edits.split(";")):
        old, new = (side.strip() for side in edit.split("==>"))
        assert old in body, edit
        body = body.replace(old, new)
    return body


def unmarked(body):
    return MARKED.sub(r"\1", body)


def variant(case, found, mark):
    """The model with the change that one mark stands for, and the name of a value to protect."""
    before, after = (
        unmarked(part) for part in (case.body[: found.start()], case.body[found.end() :])
    )
    operand, name = found[1], found[1].partition(":")[0]
    if mark in "?~":
        proto = model(f"hidden = Identity({operand}) {before}hidden{after}", case.opset)
        hide(proto, mark)
    else:
        proto = model(before + operand + after, case.opset)
    if mark == "!":
        proto.graph.output.add(name=name)
    if mark == "|":
        move_into_branch(proto.graph, name)
    return proto, name if mark == "^" else None


def hide(proto, mark):
    """Take the first node's input out of sight."""
    graph, node = proto.graph, proto.graph.node[0]
    if mark == "~":
        node.op_type, node.domain = "Unknown", "custom"
        proto.opset_import.add(domain="custom", version=1)
        return
    (source,) = node.input
    del graph.node[0]
    for tensor in [tensor for tensor in graph.initializer if tensor.name == source]:
        graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(tensor), "hidden"))
        graph.input.append(helper.make_tensor_value_info("hidden", tensor.data_type, tensor.dims))
    for info in [info for info in graph.input if info.name == source]:
        info.name = "hidden"
        info.type.tensor_type.ClearField("shape")
        graph.node.insert(0, helper.make_node("Identity", ["hidden"], [source]))


def move_into_branch(graph, name):
    start = 1 + next(i for i, node in enumerate(graph.node) if name in node.output)
    later = list(graph.node[start:])
    results = [info for info in graph.output if any(info.name in node.output for node in later)]
    types = [info.type.tensor_type for info in results]
    empty = [
        helper.make_tensor("", t.elem_type, [0] * len(t.shape.dim), [0] * (not t.shape.dim))
        for t in types
    ]
    idle = [
        helper.make_node("Constant", [], [i.name], value=t)
        for i, t in zip(results, empty, strict=True)
    ]
    branches = {
        "then_branch": helper.make_graph(later, "then", [], results),
        "else_branch": helper.make_graph(idle, "else", [], results),
    }
    for info in results:
        info.name += "_out"
    del graph.node[start:]
    graph.node.append(helper.make_node("If", ["taken"], [i.name for i in results], **branches))
    graph.input.append(helper.make_tensor_value_info("taken", TensorProto.BOOL, []))


def attempt(name, proto, protected=None, assumed=Assumption.NONE):
    """Whether the rule or pass fired, and the model if anything changed it."""
    unit = Unit(
        read_model(proto), assumed=assumed | Assumption.DIM_NAMES, target=load_target("onnxruntime")
    )
    for node in unit.model.graph.walk():
        node.protected |= any(value.name == protected for value in node.outputs)
    run_pipeline([unit], schedule([PASS_OF.get(name, name)]), [CheckEach()])
    changes = unit.journal.changes
    settle_names(unit.model)
    fired = any(name in (change.rule, change.pass_name) for change in changes)
    return fired, to_proto(unit.model) if changes else None
