"""The README's table for users of onnxsim and onnxslim holds, row by row."""

import re
import shlex

import numpy as np
import onnx
import pytest

from tests.commands import ROOT, as_json, graphopt, saved
from tests.rewriting import operators

MODEL = """(float[1,3,4,4] x, float[1] gain) => (float[1,3,4,4] y, float[300] z)
    <float[1] gain = {2}, float a = {1}, float b = {2}, float n = {300}, float[1] two = {2}> {
    c = Add(a, b)  i = Identity(x)  s = Add(i, c)  y = Mul(s, gain)
    r = Range(a, n, a)  j = Concat<axis=0>(r, two)  z = Mul(j, gain) }"""
DYNAMIC = "(float[batch,2] x) => (float[batch,2] y) { y = Relu(x) }"


def run(*arguments, model="in.onnx"):
    outcome = as_json("run-passes", model, "-o", "out.onnx", *arguments)
    assert outcome.code == 0, outcome
    return outcome.json, onnx.load("out.onnx").graph


def plain(_):
    assert "Identity" not in operators(run()[1])


def shape(options):
    report, _ = run(*options[0])
    assert report["outputs"][0]["shape"] == [1, 3, 224, 224]
    report, _ = run(*options[1], model=saved("dynamic.onnx", DYNAMIC))
    assert report["outputs"][0]["shape"] == [1, 2]


def check(options):
    assert run(*options[0])[0]["verification"]["outcome"] == "passed"


def given_inputs(options):
    np.savez("inputs.npz", x=np.ones((1, 3, 4, 4), "f"))
    assert run(*options[0])[0]["verification"]["runs"] == [{}]  # One, with no dims to choose.


def skip(options):
    assert graphopt(*options[1][1:]).out.count("remove-no-ops")
    assert "Identity" in operators(run(options[0][0], "remove-no-ops")[1])


def no_folding(options):
    assert "Range" in operators(run(*options[0])[1])
    assert "Range" not in operators(run()[1])


def growth(options):
    assert "Range" in operators(run(options[0][0], "100")[1])


def outputs(options):
    assert [output.name for output in run(options[0][0], "y")[1].output] == ["y"]
    assert "s" in [value.name for value in run(options[1][0], "s,gain")[1].input]


def mutable(options):
    assert [[v.name for v in run(*o)[1].input] for o in ([], options[0])] == [["x", "gain"], ["x"]]


def external(options):
    run(*options[0])
    stored = onnx.load("out.onnx", load_external_data=False).graph.initializer
    assert any(tensor.external_data for tensor in stored)


def opset(options):
    for version in (13, 21):
        run(options[0][0], version)
        assert onnx.load("out.onnx").opset_import[0].version == version


def inspect(options):
    run()
    assert "Identity" in graphopt(options[0][1], "in.onnx", "out.onnx").out
    assert "float32[1, 3, 4, 4]" in graphopt(options[1][1], "in.onnx").out


CHECKS = {
    "in.onnx": plain,
    "--overwrite-input-shape": shape,
    "check_n": check,
    "--input-data-path": given_inputs,
    "--skip-optimization": skip,
    "--skip-constant-folding": no_folding,
    "--no-large-tensor": growth,
    "--unused-output": outputs,
    "--mutable-initializer": mutable,
    "--save-as-external-data": external,
    "--target-opset": opset,
    "--graph-diff": inspect,
}
TABLE = (ROOT / "README.md").read_text("utf-8").partition("| onnxsim | onnxslim |")[2]
ROWS = dict(re.findall(r"^\| `([^ `]+).*\|(.*)\|$", TABLE.partition("\n\n")[0], re.MULTILINE))


@pytest.mark.parametrize("theirs", sorted({*ROWS, *CHECKS}))
def test_the_row_is_true(theirs, folder):
    saved("in.onnx", MODEL)
    CHECKS[theirs]([shlex.split(code) for code in re.findall("`(.*?)`", ROWS[theirs])])
