"""Write docs/operators.md from the table of operators: python docs/generate_operators.py"""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from graphopt.ops import OPERATORS, Effect, Operator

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


def page() -> str:
    """It rests on graphopt's table alone, so the installed onnx doesn't change it."""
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
    return "\n".join([*sections, NOTES])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
