"""The Python interface, with its arguments as people write them."""

import json

import numpy as np
import pytest

import graphopt
from tests.commands import SAMPLES

TRANSFORMER, CUSTOM = SAMPLES / "transformer.onnx", SAMPLES / "custom_op.onnx"


@pytest.fixture
def ops(tmp_path):
    (tmp_path / "ops.toml").write_text(
        '[operators."com.example::FancyActivation"]\n'
        'outputs = [{ dtype = "like input", shape = "like input" }]\n'
    )
    return tmp_path / "ops.toml"


@pytest.mark.parametrize("gate", [{"forbid_ops": "Erf"}, {"max_size": "1 kB"}])
def test_a_gate_may_be_given_as_one_string(gate):
    assert graphopt.infer(TRANSFORMER, gates=graphopt.Gates(**gate)).report.exit_code == 1


def test_a_lone_name_or_path_is_a_list_of_one(ops):
    replicas = graphopt.ReplicaOptions(differs="x", expect_equal="activated")
    report = graphopt.optimize(
        CUSTOM, ops=ops, passes="remove-dead-code", outputs="activated", replicas=replicas
    ).report
    assert [each.name for each in report.optimization.passes] == ["remove-dead-code"]
    assert [(each.name, each.shape) for each in report.outputs] == [("activated", ["batch", 32])]
    assert "not-equal" in [finding.code for finding in report.findings]


def test_what_if_knows_declared_operators_and_spells_shapes_as_a_report_does(ops):
    model = graphopt.what_if(CUSTOM, ops=ops)
    assert model.sources("y").dims == ("batch",)
    assert model.change(dims={"batch": 4})["y"] == [4, 8]
    assert model.change(dims={"batch": None})["y"] == ["batch", 8]


def test_numpy_sizes_reach_the_json_report():
    report = graphopt.infer(TRANSFORMER, sweep={"batch": np.arange(1, 3)}).report
    rows = json.loads(graphopt.render(report, "json"))["sweep"]
    assert [row["sizes"] for row in rows] == [{"batch": 1}, {"batch": 2}]


def test_the_package_lists_its_public_names():
    assert set(dir(graphopt)) == {*graphopt.__all__, "__version__"}
