"""Every operation, held against plain integers."""

import random

import pytest

from graphopt.symbolic import (
    Expr,
    at_most,
    bounds,
    broadcastable,
    divisible,
    equal,
    evaluate,
    exact_div,
    less,
    less_equal,
    merge_conditions,
    parse,
    same,
    substitute,
    symbol,
    symbols_of,
    too_large,
)
from tests.symbolic.sampling import POINTS, count, family, m, n, pairs, positive, signed

SEEDS = range(250)
NAMES = {each.name: each for each in (n, m, positive, signed, count)}


def samples():
    return (sample for seed in SEEDS for sample in family(seed))


def test_operations_and_bounds_agree_with_integers():
    for sample in samples():
        lo, hi = bounds(sample.dim)
        assert type(sample.dim) is int or sample.dim.symbols
        for point, value in sample.defined():
            assert evaluate(sample.dim, point) == value, (sample.recipe, point)
            assert lo <= value <= hi, (sample.recipe, point)


def test_printed_text_means_the_same_to_python_and_to_the_parser():
    for sample in samples():
        text = str(sample.dim)
        code, parsed = compile(text, "<dim>", "eval"), parse(text, NAMES.__getitem__)
        for point, value in sample.defined()[::3]:
            assert eval(code, dict(point)) == value, (sample.recipe, text, point)
            assert evaluate(parsed, point) == value, (sample.recipe, text, point)


def test_substituting_integers_gives_the_value():
    for sample in samples():
        for point, value in sample.defined()[::20]:
            mapping = {NAMES[name]: size for name, size in point.items()}
            assert substitute(sample.dim, mapping) == value, (sample.recipe, point)


def test_substituting_expressions_keeps_the_value():
    x, y = symbol("x"), symbol("y")
    for sample in samples():
        if count in symbols_of([sample.dim]):
            continue
        replaced = substitute(sample.dim, {n: x // 2, m: y + x % 2})
        for point, value in sample.defined()[::3]:
            odd = min(point["m"], 1)
            sizes = {**point, "x": 2 * point["n"] + odd, "y": point["m"] - odd}
            assert evaluate(replaced, sizes) == value, (sample.recipe, point)


@pytest.mark.parametrize(
    ("compare", "plain"), [(equal, int.__eq__), (less, int.__lt__), (less_equal, int.__le__)]
)
def test_a_decided_comparison_holds_everywhere(compare, plain):
    answers = set()
    for seed in SEEDS:
        for a, b, rows in pairs(seed):
            answer = compare(a, b)
            answers.add(answer)
            if answer is not None:
                assert {plain(x, y) for _, x, y in rows} == {answer}, (a, b)
    assert answers == {True, False, None}


def test_exact_division_is_exact():
    products = found = 0
    for seed in SEEDS:
        for a, b, rows in pairs(seed):
            if (quotient := exact_div(a, b)) is not None:
                assert all(evaluate(quotient, p) * y == x for p, x, y in rows), (a, b)
            if isinstance(b, Expr) and not too_large(a * b):
                products += 1
                if (quotient := exact_div(a * b, b)) is not None:
                    found += 1
                    assert all(evaluate(quotient, p) * y == x * y for p, x, y in rows), (a, b)
    assert found > 0.99 * products


RELATIONS = [
    (at_most, lambda a, b: a <= b),
    (same, lambda a, b: a == b),
    (divisible, lambda a, b: b != 0 and a % b == 0),
    (broadcastable, lambda a, b: a == b or a == 1 or b == 1),
]


@pytest.mark.parametrize(("make", "plain"), RELATIONS)
def test_conditions_and_their_plain_forms_agree_with_integers(make, plain):
    for seed in SEEDS:
        for a, b, rows in pairs(seed, 5):
            condition = make(a, b)
            if make is divisible:
                rows = [row for row in rows if row[2] != 0]
            if isinstance(condition, bool):
                assert all(plain(x, y) == condition for _, x, y in rows), (a, b)
                continue
            parts = condition.simplified()
            text = compile(" and ".join(f"({each})" for each in [True, *parts]), "<if>", "eval")
            for point, x, y in rows:
                expected = plain(x, y)
                assert condition.holds(point) == expected, (condition, point)
                assert all(each.holds(point) for each in parts) == expected, (condition, point)
                assert eval(text, dict(point)) == expected, (condition, parts, point)


def test_merged_conditions_say_the_same():
    for seed in SEEDS:
        rng = random.Random(seed)
        given, points = [], POINTS
        for a, b, rows in pairs(seed, 4):
            given.append(rng.choice([at_most, at_most, same, broadcastable])(a, b))
            points = [point for point, _, _ in rows if point in points]
        given = [each for each in given if not isinstance(each, bool)]
        assert_merge_is_equivalent(given, points)


def test_merged_congruences_say_the_same():
    points = [{"n": size} for size in range(200)]
    for seed in SEEDS:
        rng = random.Random(seed)
        given = [
            divisible(
                rng.choice((1, 1, 2, 3)) * ((n + rng.choice((0, 0, 1, 3))) // step) + offset,
                rng.choice((2, 2, 3, 4, 6)),
            )
            for step in rng.choices((1, 1, 2, 4), k=3)
            for offset in [rng.choice((0, 0, 0, 1))]
        ]
        given.append(at_most(rng.randint(0, 9), n))
        assert_merge_is_equivalent([each for each in given if not isinstance(each, bool)], points)


def assert_merge_is_equivalent(given, points):
    merged = merge_conditions(given)
    assert all(origin in given for _, origin in merged)
    for point in points:
        expected = all(each.holds(point) for each in given)
        assert all(plain.holds(point) for plain, _ in merged) == expected, (given, merged, point)
