import math

import onnx
import pytest

import graphopt
from tests.commands import SAMPLES
from tests.rewriting import assert_same_results


def test_a_proto_is_not_modified_and_gives_what_its_file_does(tmp_path):
    proto = onnx.load(SAMPLES / "cnn.onnx")
    before = proto.SerializeToString()
    result = graphopt.optimize(proto)
    graphopt.infer(proto, dims={"batch": 1}).to_proto()
    assert proto.SerializeToString() == before
    graphopt.optimize(str(SAMPLES / "cnn.onnx")).save(tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx") == result.to_proto()
    assert "BatchNormalization" not in result.report.summary.operators
    assert_same_results(proto, result.to_proto())


def test_a_broken_model_has_a_report_but_no_optimized_form(tmp_path):
    result = graphopt.optimize(SAMPLES / "broken.onnx")
    assert [finding.node for finding in result.report.findings] == ["fc2", "flatten", "weigh"]
    with pytest.raises(graphopt.GraphoptError, match="with errors"):
        result.save(tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def test_every_public_name_resolves():
    assert all(getattr(graphopt, name).__name__ == name for name in graphopt.__all__)


def test_forbid_op_is_a_keyword_and_adds_to_the_gate():
    gates = graphopt.Gates(forbid_ops="Flatten")
    report = graphopt.optimize(SAMPLES / "cnn.onnx", forbid_op="Relu", gates=gates).report
    assert report.exit_code == 0 and not {"Relu", "Flatten"} & report.summary.operators.keys()


@pytest.mark.parametrize("name", ["rtol", "atol", "max_error"])
def test_a_tolerance_that_nothing_could_exceed_is_refused(name):
    with pytest.raises(graphopt.GraphoptError, match="from 0 up"):
        graphopt.optimize(SAMPLES / "cnn.onnx", verify=graphopt.VerifyOptions(**{name: math.nan}))
