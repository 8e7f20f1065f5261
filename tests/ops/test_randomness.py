import pytest

from graphopt.ops import Effect, effect_of
from tests.ops.probing import case
from tests.support import Inferred

CASES = [
    case("", "y = RandomNormal<shape=[2,0,3], dtype=11>()", "float64[2, 0, 3]", opset=7),
    case("float[N,C] x", "y = RandomUniformLike(x)", "float32[N, C]"),
    case("float[N,C] x", "y = Bernoulli<dtype=9>(x)", "bool[N, C]"),
    case("float[N,C] x", "y = Multinomial<sample_size=4>(x)", "int32[N, 4]", opset=7),
    case("float[N,C] x", "y, mask = Dropout(x)", "float32[N, C] bool[N, C]", opset=10),
    case("float[N,C] x, bool t", "y, mask = Dropout(x, , t)", "float32[N, C] bool[N, C]", opset=12),
]


@pytest.mark.parametrize("each", CASES, ids=str)
def test_rule_matches_the_runtime(each):
    each.check()


@pytest.mark.parametrize(
    ("body", "effect"),
    [
        ("y = Dropout(x)", Effect.PURE),
        ("y = Dropout(x, ratio)", Effect.PURE),
        ("y = Dropout(x, ratio, off)", Effect.PURE),
        ("c = Constant<value=bool {0}>() y = Dropout(x, ratio, c)", Effect.PURE),
        ("c = Constant<value_float=0.0>() y = Dropout(x, c, mode)", Effect.PURE),
        ("y = Dropout(x, , on)", Effect.RANDOM),
        ("y = Dropout(x, ratio, mode)", Effect.RANDOM),
        ("y = Dropout(x, ratio, by_default_off)", Effect.RANDOM),
        ("y = com.microsoft.BiasDropout(x, x, , ratio, off)", Effect.PURE),
        ("y = com.microsoft.BiasDropout(x, x, , ratio, on)", Effect.RANDOM),
        ("y = RandomNormalLike<seed=1.0>(x)", Effect.RANDOM),
        ("y = com.microsoft.MurmurHash3<seed=1>(x)", Effect.PURE),
    ],
)
def test_effect(body, effect):
    inputs = "float[N] x, float ratio, bool mode, bool by_default_off"
    constants = "bool off = {0}, bool on = {1}, bool by_default_off = {0}"
    inferred = Inferred(case(inputs, body, constants=constants).model())
    assert effect_of(inferred.values["y"].producer) is effect
