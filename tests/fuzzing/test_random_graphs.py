"""A brief run of what `make fuzz` does at length."""

import pytest

from graphopt.pipeline import rewrite
from graphopt.pipeline.registry import PASSES
from tests.fuzzing.cases import generate
from tests.fuzzing.judge import Fault, Void, judge_seed
from tests.fuzzing.shrinking import shrink


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_random_graphs_keep_their_results(first):
    void = 0
    for seed in range(first, first + 100):
        try:
            judge_seed(seed)
        except Void:
            void += 1
        except Fault as fault:
            pytest.fail(f"{fault}\nFor the model, run: python -m tests.fuzzing 1 {seed}")
    assert void <= 5


def test_a_seed_always_gives_the_same_model():
    assert generate(7).model == generate(7).model != generate(8).model


@pytest.fixture
def wrong_rule():
    @rewrite("Neg")
    def forget_the_sign(node, edit):
        return node.inputs[0]

    yield
    del PASSES["forget-the-sign"]


def test_a_wrong_rule_is_caught_and_its_model_shrunk(wrong_rule):
    for seed in range(100):
        try:
            judge_seed(seed)
        except Void:
            continue
        except Fault as fault:
            smallest = shrink(fault).case
            assert [node.op_type for node in smallest.model.graph.node] == ["Neg"]
            return
    pytest.fail("nothing was noticed")
