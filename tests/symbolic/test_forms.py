"""What must simplify, what must be decided, and how it reads."""

import pytest

import graphopt.symbolic
from graphopt.symbolic import (
    INT64_MAX,
    at_most,
    broadcast,
    ceil_div,
    maximum,
    merge_conditions,
    minimum,
    same,
    symbol,
)

SCOPE = {
    **vars(graphopt.symbolic),
    **{name: symbol(name) for name in ("n", "m", "h", "batch", "seq", "past", "total")},
    "p": symbol("p", 1),
    "q": symbol("q", 1),
    "count": symbol("count", 0, 64 * symbol("batch"), opaque=True),
    "min": minimum,
    "max": maximum,
}
n, m, h = SCOPE["n"], SCOPE["m"], SCOPE["h"]


def table(text):
    return [tuple(part.strip() for part in row.split("->")) for row in text.strip().splitlines()]


FORMS = """
    seq + past                                      -> past + seq
    n * 256                                         -> 256 * n
    n + 1 - n                                       -> 1
    1 - n + m                                       -> m - n + 1
    batch * past + seq * batch                      -> batch * (past + seq)
    (h + 2 - 3) // 2 + 1                            -> (h + 1) // 2
    (h - 3) // 2 + 1                                -> (h - 1) // 2
    ((h + 1) // 2 + 1) // 2                         -> (h + 3) // 4
    (6 * n + 3) // 4                                -> n + (n + 1) // 2
    (4 * n + 2) // 8                                -> n // 2
    3 * n // 4                                      -> 3 * n // 4
    max(1, n) // 2                                  -> n // 2
    max(2, n) // 2                                  -> max(2, n) // 2
    n // -2                                         -> -((n + 1) // 2)
    n * m // m                                      -> n
    (n * m + h) // m                                -> n + h // m
    batch * n // (2 * batch)                        -> n // 2
    (n * past + n * seq) // (2 * past + 2 * seq)    -> n // 2
    n % 32                                          -> n % 32
    n % m                                           -> n % m
    n % 32 % 8                                      -> n % 8
    n % 8 % 32                                      -> n % 8
    n // 2 % 16                                     -> n // 2 % 16
    8 * (n // 8) + n % 8                            -> n
    n // 2 + (n + 1) // 2                           -> n
    n - n // 2                                      -> (n + 1) // 2
    n + (32 - n % 32) % 32                          -> 32 * ((n + 31) // 32)
    ceil_div(n, 4)                                  -> (n + 3) // 4
    ceil_div(n * m, m)                              -> n
    trunc_div(n, 2)                                 -> n // 2
    trunc_div(-n, 2)                                -> -(n // 2)
    trunc_div(n - 1, 2)                             -> max(0, n - 1) // 2
    exact_div(batch * seq * 768, batch * 64)        -> 12 * seq
    exact_div(batch * past + batch * seq, past + seq) -> batch
    exact_div(n + 1, n)                             -> None
    exact_div(n, 2)                                 -> None
    exact_div(n, 0)                                 -> None
    product([])                                     -> 1
    min(n, 4, n + 1, 9)                             -> min(4, n)
    min(min(n, m), min(m, h))                       -> min(h, m, n)
    min(n + h, m + h)                               -> h + min(m, n)
    max(n, min(n, m))                               -> n
    max(5 - n, 0)                                   -> max(0, 5 - n)
    n - min(n, 1)                                   -> max(0, n - 1)
    min(n, 4) + max(n, 4)                           -> n + 4
    max(0, min(INT64_MAX, n) - max(0, n - 4))       -> min(4, n)
    min(n, 4) + max(0, n - 4)                       -> n
    min(INT64_MAX, past + seq)                      -> past + seq
    min(INT64_MAX, batch * seq)                     -> batch * seq
    max(INT64_MIN + past + seq, -1)                 -> -1
    min(count, 64 * batch)                          -> count
    (n * (2 * n) + n - 1) // (2 * n - 1)            -> n + 1
    (n * (2 * n - 1) + n) // (2 * n)                -> n
    broadcast(n, 1)                                 -> n
    broadcast(n, 0)                                 -> 0
    broadcast(64, n)                                -> 64
    broadcast(n, 2 * m)                             -> 2 * m
    broadcast(min(512, seq), seq)                   -> seq
    broadcast(seq, min(512, seq))                   -> seq
    broadcast(min(512, past + seq), past + seq)     -> past + seq
    broadcast(batch, batch * seq)                   -> batch * seq
    broadcast(min(64, h // 2), h // 2)              -> h // 2
    broadcast(p, p + past)                          -> p + past
    broadcast(n, m)                                 -> max(m, n) * min(m, n, 1)
    broadcast(p, q)                                 -> max(p, q)
"""

ANSWERS = """
    less_equal(min(n, 4), n)                        -> True
    less_equal(n, max(n, m))                        -> True
    less_equal(min(n, m, h), min(n, m))             -> True
    less_equal(n // 2, n)                           -> True
    less_equal(n // 4, n // 2)                      -> True
    less_equal(n // m, n)                           -> True
    less_equal(n, 32 * ceil_div(n, 32))             -> True
    less_equal(n, n * p)                            -> True
    less_equal(n, n * n)                            -> True
    less_equal(n, n * m)                            -> None
    less_equal(past, past + seq)                    -> True
    less(past, past + seq)                          -> None
    less(n % 8, 8)                                  -> True
    less(n % m, m)                                  -> True
    less(n + 1, n)                                  -> False
    less(n, n + 1)                                  -> True
    less(n, INT64_MAX)                              -> None
    less(INT64_MIN + n, 0)                          -> True
    less(INT64_MIN, INT64_MIN + n)                  -> None
    less(INT64_MAX, INT64_MAX + n)                  -> None
    less(INT64_MIN - n, INT64_MIN)                  -> None
    less_equal(n * m // 4, INT64_MAX // 4)          -> None
    less_equal(2 * n - 5, INT64_MAX - 5)            -> None
    less_equal(count, 64 * batch)                   -> True
    less_equal(count, 63 * batch)                   -> None
    equal(2 * n, 1)                                 -> False
    equal(n, m)                                     -> None
    equal(n - n // 4, ceil_div(3 * n, 4))           -> True
    bounds(n % 8)                                   -> (0, 7)
    bounds(n - min(n, 4))[0]                        -> 0
    bounds(n * m) == (0, INT64_MAX)                 -> True
    at_most(n, n + 1)                               -> True
    same(2 * n, 2 * m + 1)                          -> False
    divisible(4 * n, 2)                             -> True
    divisible(n, 0)                                 -> False
    broadcastable(broadcast(n, m), n)               -> True
    broadcastable(2 * n + 3, 2 * m)                 -> False
"""

PLAIN_FORMS = """
    broadcastable(min(512, seq), seq)               -> seq <= 512
    broadcastable(n, 64)                            -> n in (1, 64)
    broadcastable(64, n + 1)                        -> n in (0, 63)
    broadcastable(2 * n, 64)                        -> n == 32
    broadcastable(n, m)                             -> m == n or m == 1 or n == 1
    broadcastable(2 * (h // 2), h)                  -> h % 2 == 0 or h == 1
    same(2 * (h // 2), h)                           -> h % 2 == 0
    same(2 * ((h + 1) // 2), h)                     -> h % 2 == 0
    same(2 * (h // 32), h // 16)                    -> h // 16 % 2 == 0
    same(2048 * ((h + 31) // 32), 14336)            -> 193 <= h <= 224
    same(total, past + seq)                         -> total == past + seq
    same(batch * n, batch * m)                      -> batch * m == batch * n
    at_most(past + seq - 1, total - 1)              -> total >= past + seq
    at_most(1, (h - 3) // 2 + 1)                    -> h >= 3
    at_most(1, n * m)                               -> m >= 1; n >= 1
    at_most(max(n, m), 8)                           -> m <= 8; n <= 8
    divisible(6 * n, 4)                             -> n % 2 == 0
    divisible(n + 1, 4)                             -> n % 4 == 3
"""


@pytest.mark.parametrize(("source", "expected"), table(FORMS) + table(ANSWERS))
def test_result(source, expected):
    assert str(eval(source, SCOPE)) == expected


@pytest.mark.parametrize(("source", "expected"), table(PLAIN_FORMS))
def test_plain_form(source, expected):
    assert "; ".join(map(str, eval(source, SCOPE).simplified())) == expected


def test_broadcast_is_associative_commutative_and_idempotent():
    assert broadcast(n, m) is broadcast(m, n) is broadcast(broadcast(n, m), n)
    assert broadcast(broadcast(n, m), h) is broadcast(n, broadcast(h, m))


@pytest.mark.parametrize("least", [0, 1])
def test_relative_position_window_is_sliced_to_its_plain_length(least):
    length = symbol("length", least)
    padded = 9 + 2 * maximum(length - 5, 0)
    start = maximum(5 - length, 0)
    end = start + 2 * length - 1
    sliced = maximum(0, minimum(end, padded) - minimum(start, padded))
    assert sliced is maximum(0, 2 * length - 1)


def test_repeated_slicing_stays_small():
    size = n
    for _ in range(50):
        size = maximum(0, minimum(INT64_MAX, size) - minimum(1, size))
    assert size is maximum(0, n - 50)


def merged(conditions):
    return [(str(plain), origin) for plain, origin in merge_conditions(conditions)]


@pytest.mark.parametrize("halve", [lambda size, k: size // k, ceil_div])
def test_skip_connections_merge_to_one_multiple(halve):
    skips = [same(2 * halve(h, 2 * k), halve(h, k)) for k in (16, 8, 4, 2, 1)]
    assert merged(skips) == merged(skips[::-1]) == [("h % 32 == 0", skips[0])]


def test_implied_conditions_are_dropped():
    given = [at_most(3, h), at_most(1, h // 7), at_most(n, 600), at_most(n + m, 512), at_most(5, h)]
    assert merged(given) == [("h >= 7", given[1]), ("m + n <= 512", given[3])]
