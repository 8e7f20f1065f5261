"""Random arithmetic on sizes, and the operators that it steers, held against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest

from graphopt.ops.core.symbolic_values import Real
from graphopt.symbolic import evaluate
from tests.ops.single_nodes import Dice
from tests.support import Inferred, check_fact, open_session, parse

PROGRAMS = 40
SIZES = (0, 1, 2, 3, 4, 7)


class Program:
    """Nodes on vectors of one element, which start from the dims of `x`: float[N, M]."""

    def __init__(self, dice):
        self.dice = dice
        self.lines = ["n = Shape<end=1>(x)", "m = Shape<start=1>(x)"]

    def add(self, operator, *inputs):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {operator}({', '.join(inputs)})")
        return name

    def constant(self, *values):
        return self.add(f"Constant<value_{type(values[0]).__name__}s={list(values)}>")

    def size(self):
        """What exporters give as a size or an index."""
        d, dim = self.dice, self.dice.one("n", "m")
        match d.int(0, 8):
            case 0 | 1 | 2:
                return dim
            case 3:
                return self.constant(d.one(-1, -1, 0, 1, 2, -2, 4))
            case 4:
                return self.add("Div", dim, self.constant(d.int(2, 3)))
            case 5:
                return self.add(d.one("Mul", "Sub", "Add"), dim, d.one("n", "m"))
            case 6:
                return self.add("Neg", dim)
        return self.add(d.one("Sub", "Sub", "Add", "Mul"), dim, self.constant(d.int(1, 2)))

    def integer(self, depth):
        d = self.dice
        if depth == 0:
            return self.size()
        match d.int(0, 7):
            case 0:
                return self.add("Cast<to=7>", self.float(depth))
            case 1:
                a, b = self.integer(depth - 1), self.integer(depth - 1)
                test = self.add(d.one("Less", "GreaterOrEqual", "Equal"), a, b)
                test = d.one(test, self.boolean(depth - 1))
                return self.add("Where", test, *d.one((a, b), (b, a)))
            case 2:
                divisor = d.one(
                    self.constant(d.one(2, 3, -2)), self.add("Max", "m", self.constant(1))
                )
                return self.add(
                    d.one("Div", "Mod", "Mod<fmod=1>"), self.integer(depth - 1), divisor
                )
            case 3:
                return self.add(d.one("Abs", "Neg", "Sign"), self.integer(depth - 1))
            case 4:
                both = self.add("Concat<axis=0>", self.integer(depth - 1), self.size())
                return self.add(d.one("ReduceProd", "ReduceSum", "ReduceMax", "ReduceMin"), both)
            case 5:
                return self.add("Cast<to=7>", self.boolean(depth - 1))
        operator = d.one("Add", "Sub", "Mul", "Min", "Max")
        return self.add(operator, self.integer(depth - 1), self.integer(depth - 1))

    def boolean(self, depth):
        d = self.dice
        if depth and d.int(0, 1):
            left = self.add("Not", self.boolean(depth - 1))
            return self.add(d.one("And", "Or", "Xor"), left, self.boolean(depth - 1))
        operand = d.one(self.integer, self.integer, self.float)
        if d.int(0, 4) == 0:
            return self.add("Cast<to=9>", operand(depth))
        comparison = d.one("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
        return self.add(comparison, operand(depth), operand(0))

    def float(self, depth):
        d = self.dice
        if depth == 0:
            return self.add("Cast<to=1>", self.size())
        x = self.float(depth - 1)
        if d.int(0, 2) == 0:
            return self.add(d.one("Floor", "Ceil", "Round", "Neg", "Abs"), x)
        operator = d.one("Add", "Sub", "Mul", "Mul", "Div", "Div", "Max", "Min")
        number = self.constant(d.one(0.5, 2.0, 3.0, 1.5, -0.25, 0.1, 0.7, 1 / 3, 7.0))
        positive = self.add("Cast<to=1>", self.add("Add", "n", self.constant(1)))
        return self.add(operator, x, d.one(number, number, positive))

    def vector(self, count):
        return self.add("Concat<axis=0>", *[self.size() for _ in range(count)])


def arithmetic(p):
    return p.integer(p.dice.int(1, 3))


def through_floats(p):
    return p.add("Cast<to=7>", p.float(p.dice.int(1, 3)))


def slice_(p):
    far = p.constant(p.dice.one(2**63 - 1, -(2**63), 10**9))
    step = p.constant(p.dice.one(1, 1, 2, -1, -2))
    return p.add("Slice", "x", p.size(), p.dice.one(p.size(), p.size(), far), p.constant(0), step)


def range_(p):
    step = p.dice.one(p.constant(p.dice.one(1, 2, -1, -3)), p.size())
    numbers = [p.size(), p.size(), step]
    if p.dice.int(0, 1):
        numbers = [p.float(0), p.float(1), p.constant(p.dice.one(1.0, 0.5, -2.0, 3.0, 0.1))]
    return p.add("Range", *[p.add("Squeeze", number) for number in numbers])


def pad(p):
    return p.add("Pad", "x", p.add("Concat<axis=0>", p.vector(2), p.constant(0, 1)))


def expand(p):
    return p.add(p.dice.one("Expand", "Tile"), "x", p.vector(2))


def reshape(p):
    parts = [p.size() for _ in range(p.dice.int(1, 2))]
    parts.insert(p.dice.int(0, len(parts)), p.dice.one(p.constant(-1), p.constant(2), p.size()))
    return p.add(
        p.dice.one("Reshape", "Reshape<allowzero=1>"), "x", p.add("Concat<axis=0>", *parts)
    )


def is_exempt(text, values):
    """A Reshape of an empty tensor to a 0 that copies a dim, or that stands beside a -1."""
    if "Reshape" not in text:
        return False
    target, result = values[-2:]
    return result.size == 0 and 0 in target and ("allowzero" not in text or -1 in target)


def check_program(program, last):
    """Returns whether it ran at some size, and whether its last result is an expression."""
    text = f"(float[N, M] x) => ({last}) {{ {'  '.join(program.lines)} }}"
    model = parse(text)
    inferred = Inferred(model)
    names = [node.output[0] for node in model.graph.node]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    try:
        session = open_session(model)
    except Exception:  # ONNX Runtime's errors have no common base class.
        return False, False
    ran = False
    for n, m in itertools.product(SIZES, SIZES):
        try:
            values = session.run(None, {"x": np.zeros((n, m), np.float32)})
        except Exception:
            continue
        # A Reshape that only an empty tensor gets through counts as an error.
        if is_exempt(text, values) or ("Reshape" in text and inferred.errors and not n * m):
            continue
        ran, sizes, where = True, {"N": n, "M": m}, f"{text} at {n}, {m}"
        assert not inferred.errors, where
        for name, actual in zip(names, values, strict=True):
            fact = inferred[name]
            check_fact(f"{name} of {where}", fact, actual, sizes)
            if fact.symbolic is not None and isinstance(real := fact.symbolic.flat[0], Real):
                quotient = evaluate(real.numerator, sizes) / evaluate(real.denominator, sizes)
                assert np.float32(quotient) == actual.flat[0], (name, where)
        for conditions in inferred.inference.conditions.values():
            decidable = [c for c in conditions if all(s.name in sizes for s in c.symbols)]
            assert all(c.holds(sizes) for c in decidable), (conditions, where)
    fact = inferred[last]
    is_value = fact.symbolic is not None or fact.constant is not None
    return ran, not inferred.missing(last) and (is_value or fact.size != 1)


@pytest.mark.parametrize(
    "build", [arithmetic, through_floats, slice_, range_, pad, expand, reshape]
)
def test_expressions_hold_at_every_size(build):
    dice, ran, known = Dice(1), 0, 0
    for _ in range(PROGRAMS):
        program = Program(dice)
        has_run, is_known = check_program(program, build(program))
        ran, known = ran + has_run, known + (has_run and is_known)
    assert ran >= PROGRAMS / 3
    assert known >= ran / 2
