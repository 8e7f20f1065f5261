"""The sign of a zero is followed however far away the divisor is."""

import pytest

from tests.rewriting import assert_becomes


def far_apart(first, last):
    chain = " ".join(f"t{i + 1} = Sin(t{i})" for i in range(100))
    return f"(float[N] x) => (float[N] y) <float zero = {{0}}> {{ {first}  {chain}  {last} }}"


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ("y = Neg(t100)", "{} Neg"),
        ("y = Div(t100, x)", "{} Div"),
        ("e = Exp(t100)  y = Div(x, e)", "{} Exp Div"),
        ("y = Div(x, t100)", "Add {} Div"),
        ("y = Reciprocal(t100)", "Add {} Reciprocal"),
    ],
)
def test_adding_zero_stays_only_before_a_divisor(last, expected):
    assert_becomes(far_apart("t0 = Add(x, zero)", last), expected.format("Sin " * 100))


def test_a_long_run_of_clamps_merges_at_once():
    chain = " ".join(f"t{i + 1} = Relu(t{i})" for i in range(2000))
    assert_becomes(f"(float[N] t0) => (float[N] t2000) {{ {chain} }}", "Relu")
