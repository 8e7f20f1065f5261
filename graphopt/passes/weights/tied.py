"""An embedding that is stored a second time, transposed, as the weight of the last MatMul."""

from __future__ import annotations

from graphopt.ir import Node, TensorKey, Value
from graphopt.ir.views import TransposedTensor, has_plain_layout
from graphopt.pipeline import RulePass
from graphopt.rewrite import Rewriter

rewrite = RulePass(
    "merge-tied-weights",
    "With `--target onnxruntime`, store an embedding and its transpose once.",
    trade=("--target onnxruntime", "a tied embedding is transposed when the model loads"),
)

# Less isn't worth a node. More, and ONNX Runtime would transpose it in every run.
_TIED_BYTES = range(1 << 20, 1 << 30)


@rewrite("MatMul")
def look_up_in_transposed_weight(node: Node, edit: Rewriter) -> None:
    """Gather(table), x @ weight -> Gather(Transpose(weight)), x @ weight, if the two are tied

    The MatMul keeps its initializer, which is where quantizers look for it.
    """
    weight = node.inputs[1].constant
    if edit.target.runtime != "onnxruntime" or weight is None or len(weight.shape) != 2:
        return
    if weight.nbytes not in _TIED_BYTES or not (weight.available and has_plain_layout(weight)):
        return
    flipped = TransposedTensor(weight, (1, 0))
    for value in filter(_is_table, edit.model.graph.initializers if flipped.fits else ()):
        table = value.constant
        if table is None or (table.shape, table.dtype) != (flipped.shape, flipped.dtype):
            continue
        is_local = all(each.graph is node.graph for each in value.users)
        if is_local and table.available and TensorKey(table) == TensorKey(flipped):
            edit.anchor = min(value.users, key=lambda user: user.position)
            edit.replace(value, edit.add("Transpose", node.inputs[1], perm=(1, 0)))
            return


def _is_table(value: Value) -> bool:
    return bool(value.uses) and all(user.key == "Gather" for user, _ in value.uses)
