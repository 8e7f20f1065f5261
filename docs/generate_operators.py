"""Write docs/operators.md from the table of operators: python docs/generate_operators.py

With --measure, it also finds the lowest opsets anew, which takes a while.
"""

from __future__ import annotations

import sys
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import graphopt
from graphopt.ops import OPERATORS, Effect, Operator
from graphopt.ops.core.signatures import first_opset
from graphopt.ops.core.table import OLDEST_OPSET
from graphopt.rewrite.building.lowering import LOWERINGS

PAGE = Path(__file__).with_name("operators.md")

INTRODUCTION = """\
# Operators

<!-- Written by docs/generate_operators.py. Change that script, not this page. -->

Each operator below has a shape rule, which in `ai.onnx` serves every opset from 7 on. If, Loop,
Scan, SequenceMap and calls of functions are inferred through their bodies. A standard operator
that is newer than these tables falls back on ONNX's own inference, which does no arithmetic on
dims. Any other operator is reported as unknown.

| Mark | Meaning |
|---|---|
| **Bold** | Computed when its inputs are constant |
| `s` | Also followed on values that are expressions of dims |
| `m` | Its multiply-adds are counted |
| `e` | Has or may have an effect (randomness, communication, writing), and is then never folded |

A name that ONNX Runtime adds to the default domain is listed under `ai.onnx`.
"""

LOWEST = """\
## Lowest opsets

The lowest opset to which [`--opset`](targets.md#opsets) brings each operator that is newer than
opset 7, measured on its first conformance cases with all inputs but the first as constants. The
other operators go down to 7. A newer attribute or element type may need more, and the error then
says how much.

| Lowest opset | Operators |
|---|---|
"""

REPLACED = """\
## Operators that can be replaced

[`--forbid-op`](targets.md#forbidden-operators) and targets can say these in other operators, in
all or in some of their forms. Any operator can be replaced by its result, where that is a constant.

| Domain | Operators |
|---|---|
"""

NOTES = """\
## Where ONNX Runtime and the spec differ

| Case | What graphopt says |
|---|---|
| A pooling window overhangs the padded input by less than a stride | One position, as in the \
runtime. So halving reads `max(1, height // 2)` |
| Pooling with `ceil_mode`, in any opset | A last window that starts in the padding is dropped |
| Pooling with `auto_pad=SAME_*` and dilations | Unknown: the runtime ignores the dilation |
| ConvTranspose with `auto_pad=SAME_*` and a stride above the kernel | The runtime's size, which \
is below `size * stride` |
| Resize by a scale that float32 rounds, such as 0.7 | The float32 product for a number. For an \
expression, unknown unless rounding provably can't matter |
| SplitToSequence with a scalar `split` and `keepdims=0` | Unknown rank |

## Conformance

`pytest tests/ops/test_conformance.py` runs the node cases that come with ONNX, once with their
inputs as constants and once with a symbol for each input dim. It fails on any wrong shape, type,
value, error or condition. A case is exact if the types and shapes of all its outputs are known.
With onnx 1.24, 2202 of the 2228 cases have only tensors as inputs and outputs.

| Inputs | Wrong, of 2228 | Exact, of 2202 |
|---|---|---|
| Constants | 0 | 2161 (98.1%) |
| Symbolic dims, unknown values | 0 | 1798 (81.7%) |
"""


def entry(name: str, operator: Operator) -> str:
    flags = {"s": operator.symbolic_kernel, "m": operator.cost, "e": operator.effect != Effect.PURE}
    marks = "".join(mark for mark, applies in flags.items() if applies)
    return (f"**{name}**" if operator.kernel else name) + (f"&nbsp;`{marks}`" if marks else "")


def lowest_opset(model: onnx.ModelProto, inputs: list[object]) -> int:
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for info, data in list(zip(model.graph.input, inputs, strict=True))[1:]:
        if isinstance(data, np.ndarray | np.generic):
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(np.asarray(data), info.name)
            )
            model.graph.input.remove(info)
    own = model.opset_import[0].version
    lower = range(OLDEST_OPSET, own)
    return next((n for n in lower if not graphopt.optimize(model, opset=n).report.exit_code), own)


def measured_rows() -> str:
    found: dict[str, list[int]] = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):  # The cases overflow on purpose.
        cases = load_model_tests(kind="node")
    for case in cases:
        assert case.model and case.data_sets
        node, *others = case.model.graph.node
        is_new = not node.domain and (first_opset(node.op_type) or 0) > OLDEST_OPSET
        if is_new and not others and len(found[node.op_type]) < 3:
            found[node.op_type].append(lowest_opset(case.model, list(case.data_sets[0][0])))
    names: dict[int, list[str]] = defaultdict(list)
    for name in sorted(key for key in OPERATORS if (first_opset(key) or 0) > OLDEST_OPSET):
        names[min([*found[name], first_opset(name) or 0])].append(name)
    return "".join(f"| {opset} | {', '.join(names[opset])} |\n" for opset in sorted(names))


def stated_rows() -> str:
    return PAGE.read_text("utf-8").partition(LOWEST)[2].partition("\n\n")[0] + "\n"


def replaced_rows() -> str:
    names: dict[str, list[str]] = defaultdict(list)
    for domain, _, name in (key.rpartition("::") for key in sorted(LOWERINGS.keys() - {"*"})):
        names[domain or "ai.onnx"].append(name)
    return "".join(f"| {domain} | {', '.join(each)} |\n" for domain, each in sorted(names.items()))


def page(measure: bool = False) -> str:
    """Unless it measures, the installed onnx doesn't change it."""
    domains: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key, operator in sorted(OPERATORS.items()):
        module = operator.shape_rule.function.__module__ if operator.shape_rule else ""
        if module.startswith("graphopt.ops."):
            domain, _, name = key.rpartition("::")
            family = module.rpartition(".")[2].replace("_", " ").capitalize()
            domains[domain][family].append(entry(name, operator))
    sections = [INTRODUCTION]
    for domain, families in sorted(domains.items()):
        rows = [
            f"| {family} | {', '.join(names)} |\n" for family, names in sorted(families.items())
        ]
        heading = f"## {domain or 'ai.onnx'}\n\n| Family | Operators |\n|---|---|\n"
        sections.append(heading + "".join(rows))
    lowest = LOWEST + (measured_rows() if measure else stated_rows())
    return "\n".join([*sections, lowest, REPLACED + replaced_rows(), NOTES])


if __name__ == "__main__":
    PAGE.write_text(page("--measure" in sys.argv), encoding="utf-8")
