import os
import shutil

import numpy as np
import onnx
import pytest

from tests.commands import ROOT, SAMPLES, as_json, graphopt, in_subprocess, saved

pytestmark = pytest.mark.usefixtures("folder")

TRANSFORMER, BROKEN = SAMPLES / "transformer.onnx", SAMPLES / "broken.onnx"
BAD = ROOT / "tests" / "data" / "bad_inputs"
UNREADABLE = [
    "truncated.onnx",
    "empty.onnx",
    "lfs_pointer.onnx",
    "web_page.onnx",
    "weights.safetensors",
    "checkpoint.pt",
    "runtime_format.ort",
    "future_opset.onnx",
    "future_ir.onnx",
]
ERRORS = {
    "matmul_mismatch": 1,
    "four_errors": 4,
    "conv_channels": 1,
    "undefined_inputs": 2,
    "cycle": 1,
}
ORDINARY = [
    "custom_op.onnx",
    "custom_op_default_domain.onnx",
    "contrib_ops.onnx",
    "stale_value_info.onnx",
    "unsorted.onnx",
    "text_form.onnxtxt",
    "json_form.json",
]


def shapes(outcome):
    return {variable["name"]: variable["shape"] for variable in outcome.json["variables"]}


@pytest.mark.parametrize("command", ["infer", "run-passes"])
@pytest.mark.parametrize(
    ("name", "code", "errors"),
    [(name, 3, 1) for name in UNREADABLE]
    + [(f"{name}.onnx", 1, count) for name, count in ERRORS.items()]
    + [(name, 0, 0) for name in ORDINARY],
)
def test_bad_and_unusual_input(command, name, code, errors, folder):
    outcome = as_json(command, BAD / name, "-o", "out.onnx")
    assert outcome.code == code
    assert [f["severity"] for f in outcome.json["findings"]].count("error") == errors
    if command == "run-passes":
        assert (folder / "out.onnx").exists() == (code == 0)


def test_missing_weights_stop_only_optimization():
    model = BAD / "external_data_missing.onnx"
    assert (graphopt("infer", model).code, graphopt("run-passes", model, "-o", "o.onnx").code) == (
        0,
        3,
    )


def test_the_default_output_lies_beside_the_input_and_is_reproducible(folder):
    shutil.copy(TRANSFORMER, "m.onnx")
    runs = []
    for seed in "12":
        outcome = in_subprocess(
            "run-passes", "m.onnx", "--format", "json", env={**os.environ, "PYTHONHASHSEED": seed}
        )
        runs.append((outcome.json, (folder / "m.opt.onnx").read_bytes()))
    assert runs[0] == runs[1]
    assert runs[0][0]["summary"]["nodes"] < runs[0][0]["optimization"]["before"]["nodes"]


@pytest.mark.parametrize("name", ["transformer", "decoder", "cnn", "control_flow", "detector"])
def test_a_second_run_changes_nothing(name, folder):
    graphopt("run-passes", SAMPLES / f"{name}.onnx", "-o", "once.onnx", "--check-each")
    graphopt("run-passes", "once.onnx", "-o", "twice.onnx")
    assert (folder / "once.onnx").read_bytes() == (folder / "twice.onnx").read_bytes()


@pytest.mark.parametrize(
    "pin",
    ["in:0:1,3", "in:0:1x3", "in:0:[1, 3]", "in:0=(1, 3)", "in:0:1,?", "in:0[1, 3]", "in:0:1 x 3"],
)
def test_shapes_are_read_as_people_type_them(pin):
    saved("m.onnx", '(float[N, 3] "in:0") => (float[?, ?] y) { y = Relu("in:0") }')
    assert shapes(as_json("infer", "m.onnx", "--shape", pin))["y"] == [1, 3]


@pytest.mark.parametrize(
    "pins",
    [
        ["--dim", "N=2,M=5"],
        ["--dim", "N=2 M=5"],
        ["--shape", "in:0:2x3,x:5"],
        ["--shape", "in:0:2,3 x:5"],
        ["--shape", "in:0[2,3],x[5]"],
    ],
)
def test_one_flag_takes_several_pins(pins):
    saved("m.onnx", '(float[N, 3] "in:0", float[M] x) => (float[?, ?] y) { y = Relu("in:0") }')
    assert shapes(as_json("infer", "m.onnx", *pins)) == {"in:0": [2, 3], "x": [5], "y": [2, 3]}


def test_a_value_pin_makes_a_constant():
    saved("m.onnx", "(float[6] x, int64[2] n) => (float[?, ?] y) { y = Reshape(x, n) }")
    blocked = as_json("infer", "m.onnx").json["outputs"][0]
    assert blocked["missing"] == [{"name": "n", "needs": "value"}]
    np.save("n.npy", np.array([3, 2]))
    assert shapes(as_json("infer", "m.onnx", "--value", "n=n.npy"))["y"] == [3, 2]
    graphopt("run-passes", "m.onnx", "--value", "n=[2,3]")
    assert [each.name for each in onnx.load("m.opt.onnx").graph.input] == ["x"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--dim", "bach=1"], "did you mean 'batch'"),
        (["--dim", "batch=-1"], "not a size"),
        (["--dim", "batch=1", "--dim", "batch=2"], "twice"),
        (["--dim", "sequence=65"], "sequence <= 64"),
        (["--shape", "input_ids"], "write it as"),
        (["--skip", "fold-constant"], "did you mean 'fold-constants'"),
        (["--ignore", "stale-shapes"], "did you mean 'stale-shape'"),
        (["--max-size", "big"], "10MB"),
        (["--report", "r.pdf"], ".html"),
        (["--verfy"], "--verify"),
        (["--dim", "rows=1"], "choose from batch, sequence"),
        (["--shape", "input_ids:1.5,8"], "? leaves a dim alone"),
        (["--rtol", "0.1"], "--rtol does nothing without --verify"),
    ],
)
def test_wrong_usage_is_explained_also_in_json(arguments, words):
    outcome = as_json("run-passes", TRANSFORMER, "-o", "o.onnx", *arguments)
    assert (outcome.code, outcome.codes) == (2, ["usage"])
    assert words in outcome.err


@pytest.mark.parametrize("jobs", [1, 2])
def test_one_bad_model_does_not_stop_the_rest(jobs, folder):
    (folder / "models" / "deep").mkdir(parents=True)
    for source, target in ((TRANSFORMER, "deep/a"), (BROKEN, "b"), (BAD / "empty.onnx", "c")):
        shutil.copy(source, f"models/{target}.onnx")
    outcome = as_json("infer", "models", "--jobs", jobs, "-o", "annotated")
    assert (outcome.code, [each["exit_code"] for each in outcome.json["reports"]]) == (3, [1, 3, 0])
    assert outcome.json["reports"][2]["variables"] and (folder / "annotated/deep/a.onnx").exists()
    assert "3 models" in graphopt("infer", "models").out


def test_diff_lists_what_changed():
    saved("a.onnx", "(float[N, 3] x) => (float[?, ?] y) { h = Relu(x)  y = Neg(h) }", 17)
    saved("b.onnx", "(float[N, 4] x) => (float[?, ?] y) { h = Relu(x)  y = Abs(h) }", 18)
    found = {
        tuple(each.values()) for each in as_json("diff", "a.onnx", "b.onnx").json["differences"]
    }
    assert found == {
        ("input", "x", "float32[N, 3]", "float32[N, 4]"),
        ("output", "y", "float32[N, 3]", "float32[N, 4]"),
        ("shape", "h", "float32[N, 3]", "float32[N, 4]"),
        ("opset", "ai.onnx", 17, 18),
        ("operator", "Abs", 0, 1),
        ("operator", "Neg", 1, 0),
    }
    assert as_json("diff", "a.onnx", "a.onnx").json["differences"] == []


def test_sweep_tabulates_each_combination():
    rows = as_json("infer", TRANSFORMER, "--sweep", "batch=1,8", "--sweep", "sequence=16,65").json[
        "sweep"
    ]
    assert [row["valid"] for row in rows] == [True, False, True, False]
    assert rows[2]["multiply_adds"] == 8 * rows[0]["multiply_adds"]


def test_diff_pins_the_model_that_is_not_pinned_yet():
    saved("a.onnx", "(float[N] x) => (float[N] y) { y = Relu(x) }")
    saved("b.onnx", "(float[2] x) => (float[2] y) { y = Relu(x) }")
    report = as_json("diff", "a.onnx", "b.onnx", "--dim", "N=2").json
    assert (report["model"], report["other_models"]) == ("a.onnx", ["b.onnx"])
    assert {each["aspect"] for each in report["differences"]} == {"size"}
    assert graphopt("diff", "a.onnx", "b.onnx", "--dim", "M=2").code == 2


def test_a_sweep_of_many_models_is_shown():
    out = graphopt("infer", TRANSFORMER, SAMPLES / "cnn.onnx", "--sweep", "batch=1,8").out
    assert out.count("Sweep") == 2 and "[8, 10]" in out


def test_explain_takes_the_node_that_a_finding_names_and_says_why_it_exits_with_1():
    outcome = graphopt("explain", BROKEN, "fc2")
    assert outcome.code == 1 and outcome.out.startswith("logits could not be inferred")
    assert outcome.out.endswith("failed: the model has 3 errors; see graphopt infer\n")


def test_run_passes_suggests_only_pins_that_it_takes():
    saved(
        "m.onnx",
        """(float[6] x, int64[2] n) => (float[?, ?] y, int64[1, ?] z) {
          y = Reshape(x, n)  z = NonZero(x) }""",
    )
    hints = {
        command: " ".join(group["hint"] for group in as_json(command, "m.onnx").json["blocked"])
        for command in ("infer", "run-passes")
    }
    assert "--dim z_dim1" in hints["infer"] and "--dim" not in hints["run-passes"]
    assert "--value 'n=" in hints["run-passes"]


def test_print_after_knows_the_passes_in_a_fresh_process():
    outcome = in_subprocess(
        "run-passes", TRANSFORMER, "-o", "o.onnx", "--print-after", "fold-constants"
    )
    assert outcome.code == 0 and outcome.err.startswith("// after fold-constants\n")
