import pytest

import graphopt
from graphopt.plugin import Scalar, Var, op, rewrite
from tests.support import parse

pytestmark = pytest.mark.usefixtures("registries")

x, factor = Var(), Scalar()
SWAPPED = op.Transpose(op.Neg(x) | op.Abs(x), perm=(1, 0))
PATTERN = op.Add(op.Mul(SWAPPED, factor), x)
BODY = "n = Neg(a) t = Transpose<perm=[1, 0]>(n) m = Mul(two, t) y = Add(a, m)"


def outcome(body):
    """What the parts stand for, or else the reasons that the report gives."""
    parts = []

    @rewrite("Add")
    def look(node, edit):
        if found := edit.match(PATTERN, node.output):
            parts[:] = found[x].name, edit.scalar(found[factor]), found.node(SWAPPED).op_type

    text = f"(float[2, 2] a, float[2, 2] b) => (float[2, 2] y) <float two = {{2}}> {{ {body} }}"
    report = graphopt.optimize(parse(text), passes="look").report
    return parts or [group.reason for group in report.optimization.declined]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", ["a", 2, "Transpose"]),
        ("Neg", "Abs", ["a", 2, "Transpose"]),
        ("[1, 0]", "[0, 1]", ["the Transpose has perm (0, 1)"]),
        ("Neg", "Exp", ["'n' doesn't come from a Neg"]),
        ("two, t", "b, t", ["'b' isn't a constant number"]),
        ("Add(a", "Add(b", ["it reads 'b' in place of 'a'"]),
        ("m = Mul", "z = Exp(t) m = Mul", ["other nodes read the result of the Transpose too"]),
        ("Add(a, m)", "Add(a, b)", []),
    ],
)
def test_a_near_miss_says_why(old, new, expected):
    assert outcome(BODY.replace(old, new)) == expected
