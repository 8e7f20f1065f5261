"""python -m tests.lowering.round_trips COUNT [FIRST_SEED]: random graphs, down and up again.

Each is fused at a new opset, lowered and upgraded again. Both results must compute what the
original does, and nearly all fused operators must come back. A few may not, where another rule
gets to their parts first.
"""

import sys
from collections import Counter, defaultdict

import onnx

import graphopt
from tests.fuzzing.cases import generate
from tests.fuzzing.judge import Fault, Void, _blaming, _compare, _keeps_to_spec, original_runs
from tests.rewriting import operators
from tests.support import open_session

NEW, OLD = 23, (13, 11, 11, 9)
FUSED = {
    *("Attention", "Gelu", "HardSwish", "Mish", "RotaryEmbedding"),
    *("LayerNormalization", "RMSNormalization"),
}


def round_trip(seed):
    """'passed', 'spelled out' or 'refused', and the operators of which that is said."""
    case = generate(seed, may_mutate=False)
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in case.model.graph.initializer}
    expected = {
        trial: tensors
        for trial, tensors in original_runs(case).items()
        if _keeps_to_spec(case, stored | case.feeds[trial] | tensors)
    }
    assume = case.options.get("assume", ())

    def converted(model, opset):
        with _blaming("crash"):
            return graphopt.optimize(model, opset=opset, assume=assume)

    def check(model):
        with _blaming("result fails"):
            onnx.checker.check_model(model, full_check=True)
            session = open_session(model)
            results = {trial: session.run(None, case.feeds[trial]) for trial in expected}
        for trial, arrays in results.items():
            for info, array in zip(model.graph.output, arrays, strict=True):
                _compare(case, trial, info.name, expected[trial], array)
        return model

    fused = converted(case.model, max(NEW, case.model.opset_import[0].version)).to_proto()
    low = converted(fused, opset := OLD[seed % len(OLD)])
    if errors := [
        f"{f.operator} in {opset}" for f in low.report.findings if f.code == "lowering-failed"
    ]:
        return "refused", Counter(errors)
    back = check(converted(check(low.to_proto()), NEW).to_proto())
    before, after = (Counter(op for op in operators(m.graph) if op in FUSED) for m in (fused, back))
    # One that the graph had from the start may be in a form that no rule fuses.
    if lost := before - after - Counter(operators(case.model.graph)):
        return "spelled out", lost
    return "passed", before


def main(count, first=0):
    outcomes, seen = Counter(), defaultdict(Counter)
    for seed in range(first, first + count):
        try:
            outcome, found = round_trip(seed)
            seen[outcome] += found
        except Void:
            outcome = "void"
        except Fault as fault:
            outcome = "failed"
            print(f"seed {seed}, opset {OLD[seed % len(OLD)]}: {fault}", flush=True)
        outcomes[outcome] += 1
    for outcome, graphs in outcomes.most_common():
        print(f"{graphs:6,} {outcome}: {dict(seen[outcome])}")
    return bool(outcomes["failed"]) or seen["spelled out"].total() > seen["passed"].total() / 10


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
