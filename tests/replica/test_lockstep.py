"""The analysis and the passes, held against replicas that really run."""

import itertools
from collections import Counter

import numpy as np
import pytest

from tests.replica.random_graphs import COUNT, STATE, RandomProgram
from tests.replica.simulator import HangError, simulate
from tests.replica.support import Analyzed, D, E, operators, optimized

OPTIONS = {"replicas": COUNT, "equal": "e state", "state": "next_state=state"}
STEPS = 3
COLLECTIVES = ("Replicated", "DistCollective", "AllReduce")


def files_of(program):
    return program.models if program.sharded else program.models[:1]


def check_facts(seed, tally):
    program = RandomProgram(seed)
    analyzed = Analyzed(*files_of(program), **OPTIONS)
    assert not analyzed.ranks[0].failures
    try:
        _, seen = simulate(program.models, program.feeds, STATE, STEPS)
    except HangError:
        assert analyzed.found("collective-hang"), seed
        tally["hangs"] += 1
        return
    replicas = analyzed.replicas
    for (when, name, label, time), arrays in seen.items():
        value, node = analyzed.values.get(name), analyzed.nodes.get(label)
        if value is None:  # In the function, whose calls are checked by their results.
            continue
        facts = [replicas.value(value)]
        if when != "defined":
            facts += [
                replicas.final(value) if when == "final" else getattr(replicas, when)(value, node)
            ]
        views = [(fact, np.ndarray.tolist) for fact in facts] + [(replicas.shape(value), np.shape)]
        for fact, view in views:
            groups = fact.to_json()
            blocks = [range(COUNT)] if groups == E else [] if groups == D else groups
            for block in blocks:
                found = [view(arrays[rank]) for rank in block if rank in arrays]
                assert all(each == found[0] for each in found), (seed, when, name, label, time)
        if when == "defined" and len(arrays) == COUNT:
            really = all(np.array_equal(arrays[0], array) for array in arrays.values())
            groups = facts[0].to_json()
            tally[groups if isinstance(groups, str) else "groups", really] += 1


def check_outputs(seed, passes, tally):
    program = RandomProgram(seed)
    try:
        expected, _ = simulate(program.models, program.feeds, STATE, STEPS)
    except HangError:
        return
    options = OPTIONS if program.sharded else OPTIONS | {"equal": "e state w?"}
    results = optimized(*files_of(program), passes=passes, **options)
    assert len(set(map(operators, results))) == 1, seed
    ranks = list(itertools.islice(itertools.cycle(results), COUNT))
    actual, _ = simulate(ranks, program.feeds, STATE, STEPS)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, err_msg=str(seed))
    for model, sign in ((program.models[0], 1), (results[0], -1)):
        names = operators(model).split()
        tally["removed"] += sign * sum(any(part in n for part in COLLECTIVES) for n in names)


def test_nothing_reported_equal_ever_differs():
    tally = Counter()
    for seed in range(150):
        check_facts(seed, tally)
    # Saying "differs" throughout would pass too, so the claims must be many and of each kind.
    assert tally[E, True] > 5000 and tally["groups", False] > 500 and tally[D, False] > 2000
    assert tally["hangs"] > 10


@pytest.mark.parametrize(("passes", "seeds"), [(["simplify-collectives"], 80), (None, 60)])
def test_every_replica_keeps_its_outputs(passes, seeds):
    tally = Counter()
    for seed in range(seeds):
        check_outputs(seed, passes, tally)
    assert tally["removed"] >= 10
