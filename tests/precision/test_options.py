"""The error budget, --keep-float, the report, and how they combine with other options."""

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.precision.layers import Layer
from graphopt.precision.levels import Level
from graphopt.precision.switches import switch_name
from graphopt.verify.budget import Budget
from tests.commands import as_json
from tests.commands import graphopt as command
from tests.precision.support import MLP, MLP_WEIGHTS, Lowered, normal, weighted


@pytest.fixture
def mlp(tmp_path):
    onnx.save(weighted(MLP, **MLP_WEIGHTS), tmp_path / "mlp.onnx")
    return tmp_path / "mlp.onnx"


def with_outlier():
    """One huge hidden value takes all of the second layer's range, and counts for nothing."""
    c, v = np.zeros(96, np.float32), normal(96, 64) / 5
    c[0], v[0] = 500, 0
    return weighted(MLP, w=(64, 96), c=c, v=v)


def test_the_budget_raises_only_the_harmful_layer(tmp_path):
    np.savez(tmp_path / "x.npz", x=normal(8, 64))
    assert Lowered(with_outlier(), "int8").error(x=normal(8, 64)) > 0.2
    lowered = Lowered(with_outlier(), "int8", max_error=0.03, input_data=tmp_path / "x.npz")
    assert lowered.layers == {"int8": 1, "int8-weights": 1}
    assert lowered.kept["second"].reason == "--max-error"
    assert lowered.kept["second"].error > 0.2
    (output,) = lowered.report.verification.outputs
    assert output.relative_error == pytest.approx(lowered.error(x=normal(8, 64)), rel=0.01)
    assert output.relative_error < 0.03


def test_the_budget_finds_an_overflow_that_only_data_shows(tmp_path):
    original = weighted(MLP, w=normal(64, 96), c=(96,), v=normal(96, 64) * 200)
    np.savez(tmp_path / "x.npz", x=(x := normal(8, 64) * 10))
    lowered = Lowered(original, "float16", max_error=0.01, input_data=tmp_path / "x.npz")
    assert list(lowered.kept) == ["second"]
    assert lowered.error(x=x) < 0.01


def test_the_budget_works_on_generated_inputs_through_a_changed_interface(mlp, tmp_path):
    options = "--precision", "int4", "--max-error", "0.05", "--rename", "x=input"
    outcome = as_json("run-passes", mlp, "-o", tmp_path / "out.onnx", *options)
    assert (outcome.code, outcome.json["precision"]["layers"]) == (0, {"int8": 2})


def test_a_budget_out_of_reach_writes_nothing(mlp, tmp_path):
    options = "--precision", "int8", "--max-error", "1e-7"
    outcome = as_json("run-passes", mlp, "-o", tmp_path / "out.onnx", *options)
    assert (outcome.code, outcome.codes) == (4, ["error-budget-missed"])
    assert not (tmp_path / "out.onnx").exists()


def test_verification_allows_the_usual_error_and_no_more(mlp, tmp_path):
    options = "-o", tmp_path / "out.onnx", "--precision", "int8", "--verify"
    outcome = command("run-passes", mlp, *options)
    assert outcome.code == 0
    assert "relative error: at most 0.0" in outcome.out
    onnx.save(with_outlier(), mlp)
    assert command("run-passes", mlp, *options).code == 4


def test_an_unmeasured_error_is_said_to_be_so(mlp):
    outcome = command("run-passes", mlp, "--precision", "int8")
    assert "--precision int8" in outcome.out
    assert "the error isn't measured" in outcome.out


@pytest.mark.parametrize("precision", ["float16", "int8", "int4"])
@pytest.mark.parametrize("pattern", ["fir*", "w", "a"])
def test_keep_float_takes_a_node_its_weight_or_its_result(precision, pattern):
    """The passes merge that MatMul and its bias into one Gemm first."""
    lowered = Lowered(weighted(MLP, **MLP_WEIGHTS), precision, keep_float=[pattern])
    assert lowered.layers == {precision: 1, "float": 1}
    assert (64, 96) in [weight.shape for weight in lowered.stored(onnx.TensorProto.FLOAT)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--precision int3", "unknown precision 'int3'"),
        ("--keep-float first", "does nothing without --precision"),
        ("--precision int8 --keep-float frist", "matches no node"),
        ("--precision int4 --opset 17", "needs opset 21"),
        ("--precision int4 --ir-version 8", "needs opset 21"),
        ("--precision int8 --seed 1", "does nothing without --verify"),
    ],
)
def test_wrong_usage_is_named(mlp, options, message):
    outcome = command("run-passes", mlp, *options.split())
    assert outcome.code == 2
    assert message in outcome.out + outcome.err


@pytest.mark.parametrize(
    ("precision", "options", "opset"),
    [
        ("int8", {}, 11),
        ("int4", {}, 21),
        ("int4", {"opset": 23}, 23),
        ("int4", {"target": "onnxruntime"}, 10),
        ("float16", {}, 10),
    ],
)
def test_the_opset_rises_only_as_far_as_needed(precision, options, opset):
    lowered = Lowered(weighted(MLP, opset=10, **MLP_WEIGHTS), precision, **options)
    assert (lowered.model.opset_import[0].version, lowered.layers) == (opset, {precision: 2})
    is_said = any(f"from 10 to {opset}" in trade.effect for trade in lowered.report.trades)
    assert is_said == (opset in (11, 21))


@pytest.mark.parametrize(
    "options", [{"opset": 9}, {"gates": graphopt.Gates(forbid_ops=["MatMulInteger"])}]
)
def test_without_integer_products_the_weights_still_shrink(options):
    lowered = Lowered(weighted(MLP, **MLP_WEIGHTS), "int8", **options)
    assert lowered.layers == {"int8-weights": 2}
    assert len(lowered.kept) == 2
    assert lowered.error(x=normal(5, 64)) < 0.02


def test_ranks_get_one_plan_and_equal_weights_stay_equal(tmp_path):
    text = """(float[N,64] x) => (float[N,64] y) {
        a = MatMul(x, w)  h = Relu(a)  p = MatMul(h, v)  s = com.microsoft.AllReduce(p)
        y = MatMul(s, u) }"""
    ranks = [weighted(text, seed=n, w=(64, 48), v=(48, 64), u=normal(64, 64)) for n in range(2)]
    said = graphopt.ReplicaOptions(equal=("x",), expect_equal=("y",))
    result = graphopt.optimize(ranks, precision="int4", max_error=0.14, replicas=said)
    assert result.report.exit_code == 0
    assert result.report.precision.layers.keys() == {"int4", "int8"}
    first, second = ([node.op_type for node in result.to_proto(n).graph.node] for n in range(2))
    assert first == second


def test_small_layers_go_back_down_once_a_large_one_is_raised():
    harms = {"large": 0.015, "b": 0.004, "c": 0.003, "vast": 0.016}
    levels = Level.INT8, Level.FLOAT
    layers = {
        n: Layer((), (), levels, None, {"large": 10**6, "vast": 10**7}.get(n, 10)) for n in harms
    }

    def run(feed):
        errors = [harm * feed[switch_name(name, Level.INT8)] for name, harm in harms.items()]
        return {"y": np.array([1.0, *errors])}

    budget = Budget(layers, [{}], run, lambda text: None)
    assert budget.tighten(0.02) == pytest.approx(np.hypot(0.016, 0.005))
    assert budget.lowered == ["b", "c", "vast"]
