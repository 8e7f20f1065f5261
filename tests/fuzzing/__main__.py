"""python -m tests.fuzzing COUNT [FIRST_SEED]: random graphs through the optimizer.

Prints each failing model, shrunk, and how many graphs each rule changed.
"""

import multiprocessing
import sys
from collections import Counter

import onnx.printer

from tests.fuzzing.cases import registered_names
from tests.fuzzing.judge import RUNNING_ORIGINAL, Fault, Void, judge_seed
from tests.fuzzing.shrinking import shrink


def _outcome(seed):
    """'passed', 'void' or 'failed', and the passes and rules that fired."""
    try:
        return "passed", judge_seed(seed)
    except Void:
        return "void", set()
    except Fault as fault:
        fault = shrink(fault)
        case = fault.case
        shapes = {t: {n: a.shape for n, a in feed.items()} for t, feed in case.feeds.items()}
        print(f"seed {seed}: {fault}\noptions: {case.options}\ninputs by trial: {shapes}")
        print(onnx.printer.to_text(case.model), end="\n\n", flush=True)
        return "failed", set()


def _work(seeds, pipe):
    for seed in seeds:
        pipe.send(_outcome(seed))


def _outcomes(seeds):
    """From a worker process, which is replaced if native code takes it down."""
    while seeds:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(target=_work, args=(seeds, theirs))
        worker.daemon = True
        worker.start()
        theirs.close()
        try:
            while seeds:
                yield ours.recv()
                seeds = seeds[1:]
        except EOFError:
            worker.join()
            if not RUNNING_ORIGINAL.value:
                print(f"seed {seeds[0]}: the process ended with {worker.exitcode}\n", flush=True)
            yield "void" if RUNNING_ORIGINAL.value else "failed", set()
            seeds = seeds[1:]


def main(count, first=0):
    outcomes, fired = Counter(), Counter(dict.fromkeys(registered_names(), 0))
    for outcome, names in _outcomes(range(first, first + count)):
        outcomes[outcome] += 1
        if outcomes.total() % 1000 == 0:
            print(f"{outcomes.total():,} of {count:,}", file=sys.stderr, flush=True)
        fired.update(names & fired.keys())
    for name, graphs in fired.most_common():
        print(f"{graphs:7,} {name}")
    print(
        f"{outcomes['passed']:,} graphs passed, {outcomes['failed']:,} failed, "
        f"and {outcomes['void']:,} didn't run in the first place"
    )
    return 1 if outcomes["failed"] or not outcomes["passed"] else 0


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not all(word.isdigit() for word in sys.argv[1:]):
        sys.exit(__doc__)
    sys.exit(main(*map(int, sys.argv[1:])))
