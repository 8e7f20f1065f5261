"""The analysis and the passes, held against replicas that really run."""

import itertools
from collections import Counter

import numpy as np
import pytest

from graphopt.replica.rendezvous import StuckError
from tests.replica.random_graphs import COUNT, STATE, RandomProgram
from tests.replica.simulator import simulate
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
    except StuckError:
        assert analyzed.found("collective-hang"), seed
        tally["hangs"] += 1
        return
    for (when, name, label, time), seen_by in seen.items():
        value, node = analyzed.values.get(name), analyzed.nodes.get(label)
        if value is None:  # In the function, whose calls are checked by their results.
            continue
        really_equal = len(set(seen_by.values())) == 1
        if when == "defined":
            groups = analyzed[name]
            tally[groups if isinstance(groups, str) else "groups", really_equal] += 1
        if not really_equal:
            shapes = {rank: shape for rank, (shape, _) in seen_by.items()}
            assert agree(analyzed.replicas.shape(value), shapes), (seed, name, time)
            for fact in claims(analyzed.replicas, when, value, node):
                assert agree(fact, seen_by), (seed, when, name, label, time)


def claims(replicas, when, value, node):
    yield replicas.value(value)
    if when == "final":
        yield replicas.final(value)
    elif when != "defined":
        yield getattr(replicas, when)(value, node)


def agree(fact, seen_by):
    groups = fact.to_json()
    blocks = [range(COUNT)] if groups == E else [] if groups == D else groups
    return all(len({seen_by[rank] for rank in block if rank in seen_by}) <= 1 for block in blocks)


def check_outputs(seed, passes, tally):
    program = RandomProgram(seed)
    try:
        expected, _ = simulate(program.models, program.feeds, STATE, STEPS)
    except StuckError:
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
    for seed in range(100):
        check_facts(seed, tally)
    # Saying "differs" throughout would pass too, so the claims must be many and of each kind.
    assert tally[E, True] > 5000 and tally["groups", False] > 500 and tally[D, False] > 2000
    assert tally["hangs"] > 10


@pytest.mark.parametrize(("passes", "seeds"), [(["simplify-collectives"], 60), (None, 30)])
def test_every_replica_keeps_its_outputs(passes, seeds):
    tally = Counter()
    for seed in range(seeds):
        check_outputs(seed, passes, tally)
    assert tally["removed"] >= 5
