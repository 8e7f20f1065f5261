"""Random expressions, each paired with its values on plain integers."""

import random
from typing import NamedTuple

from graphopt.symbolic import (
    broadcast,
    ceil_div,
    maximum,
    minimum,
    symbol,
    too_large,
    trunc_div,
)

n, m = symbol("n"), symbol("m")
positive, signed = symbol("positive", 1), symbol("signed", -9, 9)
count = symbol("count", 0, 2 * n, opaque=True)


def _points():
    rng = random.Random(0)
    sizes = (0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 31, 33, 100)
    pairs = [(a, b) for a in range(4) for b in range(4)]
    pairs += [(rng.choice(sizes), rng.choice(sizes)) for _ in range(32)]
    for a, b in pairs:
        yield {
            "n": a,
            "m": b,
            "positive": max(1, rng.choice(sizes)),
            "signed": rng.randint(-9, 9),
            "count": rng.choice((0, a, 2 * a, rng.randint(0, 2 * a))),
        }


POINTS = list(_points())


class Sample(NamedTuple):
    dim: object
    values: list  # One for each point; None where the computation would fail.
    recipe: str

    def defined(self):
        return [(p, v) for p, v in zip(POINTS, self.values, strict=True) if v is not None]


def _broadcast(a, b):
    if min(a, b) < 0 or (a != b and 1 not in (a, b)):
        return None
    return b if a == 1 else a


def _truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _dividing(function):
    return lambda a, b: function(a, b) if b else None


def _alike(function):
    return function, function


OPERATIONS = {
    "add": _alike(lambda a, b: a + b),
    "sub": _alike(lambda a, b: a - b),
    "mul": _alike(lambda a, b: a * b),
    "floor_div": (lambda a, b: a // b, _dividing(lambda a, b: a // b)),
    "mod": (lambda a, b: a % b, _dividing(lambda a, b: a % b)),
    "ceil_div": (ceil_div, _dividing(lambda a, b: -(-a // b))),
    "trunc_div": (trunc_div, _dividing(_truncated)),
    "minimum": (minimum, min),
    "maximum": (maximum, max),
    "broadcast": (broadcast, _broadcast),
}


def constant(value):
    return Sample(value, [value] * len(POINTS), str(value))


def apply(name, a, b):
    symbolic, plain = OPERATIONS[name]
    values = [
        None if x is None or y is None else plain(x, y)
        for x, y in zip(a.values, b.values, strict=True)
    ]
    if all(value is None for value in values):
        return None
    return Sample(symbolic(a.dim, b.dim), values, f"{name}({a.recipe}, {b.recipe})")


def family(seed, steps=10):
    """Expressions built from each other, so that they have parts to cancel and to compare."""
    rng = random.Random(seed)
    leaves = [n, *rng.sample([n, m, m, positive, signed, count], 2)]
    pool = [Sample(each, [p[each.name] for p in POINTS], each.name) for each in leaves]
    names = [*OPERATIONS, "add", "sub", "sub", "floor_div", "floor_div", "minimum", "maximum"]
    while len(pool) < len(leaves) + steps:
        operands = [rng.choice(pool), rng.choice(pool)]
        if rng.random() < 0.55:
            value = rng.choice((-3, -1, 0, 1, 1, 2, 2, 2, 3, 4, 4, 5, 8))
            operands[rng.random() < 0.85] = constant(value)
        result = apply(rng.choice(names), *operands)
        if result is not None and not too_large(result.dim):
            pool.append(result)
    return pool


def pairs(seed, count=8):
    """Pairs of related dims, with the points at which both are defined."""
    rng = random.Random(seed)
    pool = family(seed, 7)
    for _ in range(count):
        a = rng.choice(pool)
        b = rng.choice(pool) if rng.random() < 0.7 else constant(rng.choice((0, 1, 2, 4, 8)))
        rows = [row for row in zip(POINTS, a.values, b.values, strict=True) if None not in row]
        if rows:
            yield a.dim, b.dim, rows
