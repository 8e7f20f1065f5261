"""Expressions as Python objects: identity, limits, lifetime and parsing."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

from graphopt.symbolic import (
    broadcast,
    evaluate,
    exact_div,
    maximum,
    minimum,
    parse,
    product,
    substitute,
    symbol,
    too_large,
)
from graphopt.symbolic.expr import CACHE_SIZE

n, m = symbol("n"), symbol("m")


def test_symbols_are_interned_on_everything_that_defines_them():
    assert symbol("n") is n
    assert len({n, symbol("n", 1), symbol("n", hi=5), symbol("n", opaque=True)}) == 4
    assert (n + symbol("k", opaque=True) // 2).opaque
    assert not (n + m).opaque
    with pytest.raises(ValueError, match="at least 3 and at most 2"):
        symbol("n", 3, 2)


def test_copies_are_the_same_object():
    dim = minimum(n, 4) + symbol("k", 1, 2 * m, opaque=True) // 2
    assert copy.deepcopy(dim) is pickle.loads(pickle.dumps(dim)) is dim


@pytest.mark.parametrize("ask", [bool, lambda x: x < 1, lambda x: m >= x, lambda x: x * 0.5])
def test_what_has_no_answer_raises(ask):
    with pytest.raises(TypeError):
        ask(n)


def test_arithmetic_works_inside_numpy_arrays():
    dims = np.array([n, 7, m], dtype=object)
    assert ((2 * dims + 1) // 2 - np.array([1, 2, 3])).tolist() == [n - 1, 5, m - 3]
    assert (9 % -dims).tolist() == [9 % -n, -5, 9 % -m]
    assert (n * dims).tolist() == [n * n, 7 * n, n * m]
    assert dims.prod() is np.int64(7) * n * m
    assert type((n + np.int64(12345)).const) is int


def test_a_name_that_looks_like_arithmetic_stays_one_operand():
    odd = symbol("past + 1")
    assert (str(odd), str(2 * odd)) == ("past + 1", "2 * (past + 1)")


def test_size_counts_the_printed_tree():
    dim = n
    for step in range(8):
        dim = dim // (m + step) + dim // (n + step)
        if too_large(dim):
            break
    assert too_large(dim)


def test_products_that_would_explode_stay_factored():
    names = [f"s{i}" for i in range(64)]
    sizes = dict.fromkeys([*names, "n"], 2)
    huge = product(symbol(name) + 1 for name in names)
    assert too_large(huge)
    assert evaluate(huge, sizes) == 3**64
    power, total = product([n] * 60), sum(map(symbol, names))
    assert evaluate(substitute(power, {n: total}), sizes) == 128**60
    assert exact_div(power, n + total) is None


def test_the_deepest_expression_within_the_cap_is_usable():
    dim, value = n, 10**6
    while not too_large(deeper := maximum(dim, 3) * 2 // 3 + 7):
        dim, value = deeper, max(value, 3) * 2 // 3 + 7
    assert eval(str(dim), {"n": 10**6}) == substitute(dim, {n: 10**6}) == value


def test_unused_expressions_are_freed():
    gone = weakref.ref(symbol("short-lived") + 1)
    for offset in range(CACHE_SIZE + 1):
        assert (n + offset).const == offset
    gc.collect()
    assert gone() is None


def test_forms_do_not_depend_on_hashing_or_history():
    script = (
        "import sys; from tests.symbolic.sampling import family;"
        "seeds = range(80)[::int(sys.argv[1])];"
        "print(sorted((seed, [str(each.dim) for each in family(seed)]) for seed in seeds))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script, order],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
        )
        for order, hash_seed in (("1", "1"), ("-1", "2"))
    }
    assert len(outputs) == 1


def test_parse_passes_names_as_they_are_written():
    parsed = parse(" x[0] * x[ -1 ] + \N{MICRO SIGN}\n", symbol)
    assert parsed is symbol("x[0]") * symbol("x[-1]") + symbol("\N{MICRO SIGN}")


def test_parse_reads_a_printed_broadcast_back():
    dim = 2 * broadcast(n, m)
    assert evaluate(parse(str(dim), symbol), {"n": 1, "m": 0}) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a dim expression"),
        ("batch size", "not a dim expression"),
        ("n\0", "not a dim expression"),
        ("n / 2", "'n / 2' is not allowed"),
        ("n ** 2", "not allowed"),
        ("1.5", "not allowed"),
        ("True", "not allowed"),
        ("x[n]", "not allowed"),
        ("min(n)", "not allowed"),
        ("floor(n, 2)", "not allowed"),
        ("n % (m - m)", "divides by 0"),
        ("9" * 30, "too large"),
        ("n+" * 4000 + "n", "too large"),
        ("-" * 9000 + "n", "too large"),
        ("n" * 20_000, "too large"),
        ("*".join(f"(s{i} + 1)" for i in range(30)), "too large"),
    ],
    ids=lambda text: ascii(text[:16]),
)
def test_parse_refuses(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text, symbol)
