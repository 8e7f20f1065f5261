"""Collectives and writers that a user declares in an --ops file."""

import pytest

from graphopt.findings import UsageError
from graphopt.ops.declared.operators import declared_operators
from tests.replica.support import ALTERNATE, PAIRS, Analyzed, D, E, model, operators, optimized


@pytest.fixture
def declare(tmp_path):
    def context(settings):
        path = tmp_path / "ops.toml"
        path.write_text(f'[operators."custom::Op"]\n{settings}\n')
        return declared_operators([path])

    return context


@pytest.mark.parametrize(
    ("collective", "shape", "fact"),
    [
        ('"all_reduce"', "[4]", E),
        ('{ kind = "all_gather", group_size = 2 }', "[8]", PAIRS),
        ('{ kind = "all_reduce", group_size = 2, stride = 2 }', "[4]", ALTERNATE),
        ('{ kind = "reduce_scatter", reduction = "sum", group_size = 4 }', "[1]", D),
        ('"recv"', None, D),
    ],
)
def test_a_declared_collective(declare, collective, shape, fact):
    source = model("a = custom.Op(x) y = Neg(x)")
    with declare(f"collective = {collective}"):
        facts = Analyzed(source, replicas=4)
        assert (facts["a"], facts.replicas.distributed) == (fact, True)
        assert facts.type("a") == (f"float32{shape}" if shape else "?[...]")
        assert operators(optimized(source)[0]) == "Op Neg"


@pytest.mark.parametrize(("reduction", "left"), [(', reduction = "sum"', "Mul"), ("", "Op")])
def test_only_a_stated_reduction_is_simplified(declare, reduction, left):
    with declare(f'collective = {{ kind = "all_reduce"{reduction} }}'):
        assert operators(optimized(model("y = custom.Op(x)"), replicas=2, equal="x")[0]) == left


@pytest.mark.parametrize(("pure", "from_equal"), [("true", E), ("false", D)])
def test_a_declared_writer(declare, pure, from_equal):
    source = model("p = Neg(w) done = custom.Op(x, w) q = Neg(w) y = Sub(p, q)")
    with declare(f'inputs = ["value", "buffer"]\nwrites = ["buffer"]\npure = {pure}'):
        assert Analyzed(source).drifts == {"w": 2}
        assert Analyzed(source, equal="x")["q"] == from_equal
        assert operators(optimized(source)[0]) == "Neg Op Neg Sub"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('collective = "allreduce"', "'kind' must be one of: all_reduce"),
        ("collective = true", "must be a table"),
        ('collective = { kind = "all_reduce", reduction = "summ" }', "did you mean 'sum'"),
        ('collective = { kind = "all_reduce", group_size = 0 }', "must be positive"),
        ('collective = { kind = "all_reduce", stride = 2 }', "needs a 'group_size'"),
        ('inputs = ["buffer"]\nwrites = ["bufer"]', "did you mean 'buffer'"),
    ],
)
def test_a_wrong_declaration_is_refused(declare, settings, message):
    with pytest.raises(UsageError, match=message), declare(settings):
        pass
