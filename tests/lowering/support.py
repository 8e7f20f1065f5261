import graphopt
from tests.rewriting import assert_same_results, operators
from tests.support import parse


def lowered(model, opset=None, forbid=(), **options):
    result = graphopt.optimize(
        model, opset=opset, gates=graphopt.Gates(forbid_ops=forbid), **options
    )
    assert [f for f in result.report.findings if f.severity == "error"] == []
    assert not [f for f in result.report.findings if f.code in ("faulty-rule", "not-converged")]
    return result.to_proto()


def errors_of(model, **options):
    return [f for f in graphopt.optimize(model, **options).report.findings if f.severity == "error"]


def assert_lowers(text, source, *goals, **tolerances):
    """A goal is an opset, or operators to forbid. Returns the operators of the last result."""
    original = parse(text, source)
    for goal in goals:
        if isinstance(goal, int):
            result = lowered(original, goal)
            assert result.opset_import[0].version == goal
        else:
            result = lowered(original, forbid=goal.split())
            assert not set(goal.split()) & set(operators(result.graph))
        assert_same_results(original, result, **tolerances)
    return operators(result.graph)
