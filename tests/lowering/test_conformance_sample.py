"""A brief run of what `make conformance` does at length."""

import contextlib
import random

import pytest

from tests.fuzzing.judge import Void
from tests.lowering.conformance import verdicts
from tests.lowering.round_trips import round_trip
from tests.support import node_cases


@pytest.mark.parametrize("goal", ["13", "11", "forbid"])
def test_a_sample_of_the_conformance_cases_is_right_or_refused(goal):
    cases = [case for case in node_cases() if "expanded" not in case[0].name]
    found = list(verdicts(random.Random(goal).sample(cases, 15), goal))
    assert [(name, why) for name, _, outcome, why in found if outcome == "wrong"] == []
    assert sum(outcome == "right" for _, _, outcome, _ in found) > len(found) / 3


def test_random_graphs_come_back_with_their_fused_operators():
    fused = set()
    for seed in range(40):
        with contextlib.suppress(Void):
            outcome, operators = round_trip(seed)
            fused.update(operators if outcome == "passed" else ())
    assert fused
