"""python -m tests.fuzzing.batches COUNT [FIRST_SEED]: freeing an axis of random graphs.

A graph is made static, and one of its axes is then taken for a batch, whether or not it is one.
The result must give for each row what the original does, or else be refused with a node named.
"""

import random
import re
import sys
from collections import Counter

import numpy as np
import onnx
import onnx.printer

import graphopt
from graphopt.findings import GraphoptError, UsageError
from tests.fuzzing.cases import generate
from tests.fuzzing.judge import Void, original_runs
from tests.support import open_session

_RUNS = 3


class Wrong(Exception):
    pass


def outcome_of(seed):
    """'right', 'refused', or 'void' for a graph that doesn't run. Raises Wrong."""
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    case = generate(seed)
    feed = case.feeds.get(trial := choose.choice([1, 1, 1, 0]))
    first = case.model.graph.input[0]
    if feed is None or not feed[first.name].size or not feed[first.name].ndim:
        return "void"
    model, axes = _fixed(case.model, feed, choose)
    old = feed[first.name].shape[axes[first.name]]
    feeds = [
        {name: _varied(x, numbers) if name in axes else x for name, x in feed.items()}
        for _ in range(_RUNS)
    ]
    try:
        if choose.random() < 0.5:  # Folding hides where the constants came from.
            model = graphopt.optimize(model).to_proto()
        session = open_session(model)
        runs = [session.run(None, each) for each in feeds]
    except Exception:  # ONNX Runtime's errors have no common base class.
        return "void"
    # After no trips, ONNX Runtime gives a Loop's stack a size of 0 for each dynamic dim.
    stacks = {name for node in model.graph.node if node.op_type == "Loop" for name in node.output}
    if any(
        x.size == 0 for o, x in zip(model.graph.output, runs[0], strict=True) if o.name in stacks
    ):
        return "void"
    picked = numbers.permutation(_RUNS * old)[: choose.choice([1, 2, 3, 3, 5])]
    size = choose.choice(["batch", "batch", len(picked)])
    shapes = {
        name: ["batch" if a == axis else None for a in range(feed[name].ndim)]
        for name, axis in axes.items()
    }
    if size == old:
        return "void"
    try:
        dims = {} if size == "batch" else {"batch": size}
        passes = choose.choice([None, ["remove-dead-code"]])
        freed = graphopt.optimize(model, shapes=shapes, dims=dims, passes=passes).to_proto()
    except UsageError as error:
        if re.search(
            r"can't change from \d+ to \w+: \w+ \S+ |must fit the input's default", str(error)
        ):
            return "refused"
        raise Wrong(f"no node is named: {error}", model, shapes) from error
    except GraphoptError as error:
        raise Wrong(repr(error), model, shapes) from error
    batch = {
        name: _rows([each[name] for each in feeds], axes[name], 1, old, picked)
        if name in axes
        else x
        for name, x in feed.items()
    }
    try:
        onnx.checker.check_model(freed, full_check=True)
        results = open_session(freed).run(None, batch)
    except Exception as error:
        raise Wrong(f"the result doesn't run: {error}", model, shapes) from error
    for output, actual, expected in zip(
        freed.graph.output, results, zip(*runs, strict=True), strict=True
    ):
        if not any(_agree(actual, each) for each in _arrangements(expected, old, picked)):
            if not _is_defined(seed, trial):
                return "void"
            raise Wrong(f"'{output.name}' differs for the rows {picked}", model, shapes)
    return "right"


def _is_defined(seed, trial):
    """Not if the runtime leaves a part of some tensor unwritten. That is slow to find out."""
    try:
        return trial in original_runs(generate(seed))
    except Void:
        return False


def _fixed(model, feed, choose):
    """The model with most dims fixed at the feed's, and the axis of each input that has rows."""
    first = model.graph.input[0]
    shape = feed[first.name].shape
    axis = choose.choices(range(len(shape)), [4 if size == 1 else 1 for size in shape])[0]
    name, axes = first.type.tensor_type.shape.dim[axis].dim_param, {first.name: axis}
    stays_dynamic = choose.random() < 0.3
    for value in model.graph.input:
        for index, dim in enumerate(value.type.tensor_type.shape.dim if value.name in feed else ()):
            is_named = (
                name and dim.dim_param == name and feed[value.name].shape[index] == shape[axis]
            )
            if is_named:
                axes.setdefault(value.name, index)
            if is_named or axes.get(value.name) == index or not stays_dynamic:
                dim.dim_value = feed[value.name].shape[index]
    return model, axes


def _varied(x, numbers):
    if x.dtype.kind == "f":
        return numbers.uniform(-3, 3, x.shape).astype(x.dtype)
    return numbers.permutation(x.ravel()).reshape(x.shape)


def _rows(arrays, axis, outer, old, picked):
    head, (size, *tail) = arrays[0].shape[:axis], arrays[0].shape[axis:]
    split = [x.reshape(*head, outer, old, size // (outer * old), *tail) for x in arrays]
    rows = np.concatenate(split, axis + 1).take(picked, axis + 1)
    return rows.reshape(*head, size // old * len(picked), *tail)


def _arrangements(arrays, old, picked):
    """Every way to hold these runs' rows in one tensor."""
    if all(_agree(arrays[0], other) for other in arrays):
        yield arrays[0]
    for axis, size in enumerate(arrays[0].shape):
        for outer in range(1, max(size, 1) + 1):
            if size % (outer * old) == 0:
                yield _rows(arrays, axis, outer, old, picked)


def _agree(a, b):
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.dtype.kind != "f":
        return np.array_equal(a, b)
    tolerance = 2e-2 if a.dtype == np.float16 else 1e-3
    return np.allclose(a, b, tolerance, tolerance, equal_nan=True)


def main(count, first=0):
    outcomes = Counter()
    for seed in range(first, first + count):
        try:
            outcomes[outcome_of(seed)] += 1
        except Wrong as wrong:
            outcomes["wrong"] += 1
            reason, model, shapes = wrong.args
            print(f"seed {seed}: {reason}\nshapes: {shapes}\n{onnx.printer.to_text(model)}\n")
    print(", ".join(f"{outcomes[name]:,} {name}" for name in ("right", "refused", "wrong", "void")))
    return 1 if outcomes["wrong"] or not outcomes["right"] else 0


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not all(word.isdigit() for word in sys.argv[1:]):
        sys.exit(__doc__)
    sys.exit(main(*map(int, sys.argv[1:])))
