"""Runs the cases in `guards/`, whose format `cases.py` describes."""

from pathlib import Path

import pytest

from tests.passes.cases import MARKED, PASS_OF, attempt, read_cases, unmarked, variant
from tests.passes.notation import model
from tests.rewriting import assert_same_results
from tests.support import runs


def tolerances(case):
    return (1e-2, 1e-2) if "float16" in case.body else (1e-3, 1e-4)


FILES = sorted(Path(__file__).with_name("guards").glob("*.txt"))
CASES = [case for path in FILES for case in read_cases(path)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.place)
def test_case(case):
    original = model(unmarked(case.body), case.opset)
    fired, result = attempt(case.name, original, assumed=case.assumed)
    assert fired == (case.sign == "+")
    if case.sign != "*" and result is not None:
        assert_same_results(original, result, *tolerances(case))
    elif case.sign != "*":
        runs(original, count=3)
    for found in MARKED.finditer(case.body):
        for mark in found[4]:
            assert not attempt(case.name, *variant(case, found, mark), case.assumed)[0], (
                found[1] + mark
            )


def test_each_rule_has_a_case_in_which_it_fires():
    assert PASS_OF.keys() - {case.name for case in CASES if case.sign == "+"} == set()
