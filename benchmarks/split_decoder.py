"""Split an exported Llama-style decoder over ranks, as tensor parallelism does.

    python -m benchmarks.split_decoder CORPUS/smollm_kv_dynamo/model.onnx FOLDER [RANKS]

Each rank gets its share of the heads, the hidden units, the cache and the vocabulary.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper

from graphopt.inference import Inference
from graphopt.io import read_model

# The axis along which each weight is cut. They are stored as [outputs, inputs].
_CUTS = {r"(q|k|v|gate|up)_proj|lm_head|embed_tokens": 0, r"(o|down)_proj": 1}
_HEAD_AXIS = 1
_DOMAIN = "com.microsoft"


def head_counts(path: Path) -> dict[str, int]:
    """The shapes that spell out a number of heads, each by the Concat that makes it."""
    inference = Inference(read_model(path))
    found = {}
    for node in inference.model.graph:
        if node.key == "Concat" and len(node.inputs) >= 4:
            heads = inference.fact(node.inputs[_HEAD_AXIS]).constant
            sizes = inference.fact(node.output).symbolic
            if heads is not None and sizes is not None and heads.numpy().item() > 1:
                found[node.output.name] = heads.numpy().item()
    return found


class Splitter:
    def __init__(self, path: Path, rank: int, ranks: int) -> None:
        self.model = onnx.load(path, load_external_data=False)
        self.folder, self.rank, self.ranks = path.parent, rank, ranks
        self.heads = head_counts(path)
        self.axes: dict[str, int] = {}  # Of each weight that is cut, and of its transpose.

    def split(self) -> ModelProto:
        graph = self.model.graph
        for tensor in graph.initializer:
            data = numpy_helper.to_array(tensor, str(self.folder))
            for pattern, axis in _CUTS.items():
                if re.search(pattern, tensor.name):
                    data, self.axes[tensor.name] = np.split(data, self.ranks, axis)[self.rank], axis
            tensor.CopyFrom(numpy_helper.from_array(data, tensor.name))
        for info in (*graph.input, *graph.output):
            if info.name.startswith(("past", "present")):
                info.type.tensor_type.shape.dim[_HEAD_AXIS].dim_value //= self.ranks
        nodes = onnx.GraphProto(node=[new for node in graph.node for new in self._rewritten(node)])
        del graph.node[:], graph.value_info[:]
        graph.node.extend(nodes.node)
        self.model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
        return self.model

    def _rewritten(self, node: NodeProto) -> list[NodeProto]:
        result = node.output[0]
        if result in self.heads:
            node.input[_HEAD_AXIS] = self._number(
                f"{result}_heads", [self.heads[result] // self.ranks]
            )
        elif node.op_type == "Transpose" and node.input[0] in self.axes:
            self.axes[result] = self.axes[node.input[0]]
        elif node.op_type == "Gather" and node.input[0] in self.axes:
            return self._lookup(*node.input[:2], result=result)
        elif node.op_type == "MatMul" and self.axes.get(node.input[1]) == 1:
            return [node, _after(node, "AllReduce")]
        elif result == "logits":
            return [node, _after(node, "AllGather", axis=2, group_size=self.ranks)]
        return [node]

    def _lookup(self, *names: str, result: str) -> list[NodeProto]:
        """Zeros for the ids whose rows another rank has."""
        table, ids = names
        rows = next(each.dims[0] for each in self.model.graph.initializer if each.name == table)
        first, count = self._number("first_id", self.rank * rows), self._number("id_count", rows)
        zero, last_axis = self._number("zero_id", 0), self._number("last_axis", [-1])
        steps = [
            ("Sub", [ids, first], "own_id"),
            ("Less", ["own_id", zero], "below"),
            ("GreaterOrEqual", ["own_id", count], "above"),
            ("Or", ["below", "above"], "elsewhere"),
            ("Where", ["elsewhere", zero, "own_id"], "row"),
            ("Gather", [table, "row"], "looked_up"),
            ("Unsqueeze", ["elsewhere", last_axis], "masked"),
            ("Where", ["masked", self._number("nothing", np.float32(0)), "looked_up"], result),
        ]
        nodes = [helper.make_node(op, inputs, [output]) for op, inputs, output in steps]
        return [*nodes, _after(nodes[-1], "AllReduce")]

    def _number(self, name: str, value: int | list[int] | np.float32) -> str:
        self.model.graph.initializer.append(numpy_helper.from_array(np.array(value), name))
        return name


def _after(node: NodeProto, collective: str, **attributes: int) -> NodeProto:
    """A collective that takes over the node's result."""
    result, node.output[0] = node.output[0], f"{node.output[0]}_part"
    made = helper.make_node(collective, node.output, [result], domain=_DOMAIN)
    made.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
    return made


def main(model: str, folder: str, ranks: str = "3") -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for rank in range(int(ranks)):
        path = Path(folder, f"rank{rank}.onnx")
        data = path.with_suffix(".onnx.data")
        data.unlink(missing_ok=True)  # onnx would append to it.
        split = Splitter(Path(model), rank, int(ranks)).split()
        onnx.save(split, path, save_as_external_data=True, location=data.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
