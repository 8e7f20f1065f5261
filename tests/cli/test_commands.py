import os
import pty
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.commands import PROGRAM, ROOT, SAMPLES, as_json, graphopt, in_subprocess, saved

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


@pytest.mark.parametrize("pin", ["in:0:1,3", "in:0:1x3", "in:0:[1, 3]", "in:0=(1, 3)", "in:0:1,?"])
def test_shapes_are_read_as_people_type_them(pin):
    saved("m.onnx", '(float[N, 3] "in:0") => (float[?, ?] y) { y = Relu("in:0") }')
    assert shapes(as_json("infer", "m.onnx", "--shape", pin))["y"] == [1, 3]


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
    ],
)
def test_wrong_usage_is_explained_also_in_json(arguments, words):
    outcome = as_json("run-passes", TRANSFORMER, "-o", "o.onnx", *arguments)
    assert (outcome.code, outcome.codes) == (2, ["usage"])
    assert words in outcome.err


def test_a_report_never_overwrites_a_model(folder):
    shutil.copy(BAD / "json_form.json", "m.json")
    assert graphopt("infer", "m.json", "--report", "m.json").code == 2
    assert (folder / "m.json").read_bytes() == (BAD / "json_form.json").read_bytes()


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


def test_the_example_plugin_adds_an_operator_a_rule_and_a_pass():
    saved("m.onnx", "(float[N] x) => (float[N] y) { a = Relu(x)  b = Abs(a)  y = Sin(b) }")
    plugin = ("--plugin", ROOT / "examples" / "plugin.py")
    custom = in_subprocess(
        "infer", SAMPLES / "custom_op.onnx", *plugin, "--fail-on", "unknown-shape"
    )
    assert custom.code == 0
    outcome = in_subprocess(
        "run-passes", "m.onnx", *plugin, "--passes", "skip-abs-of-relu,print-census"
    )
    assert "[('Relu', 1), ('Sin', 1)]" in outcome.err


def test_an_installed_plugin_is_found_by_its_entry_point(folder):
    (folder / "mine-1.dist-info").mkdir()
    (folder / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (folder / "mine-1.dist-info/entry_points.txt").write_text("[graphopt.plugins]\nmine = mine\n")
    shutil.copy(ROOT / "examples" / "plugin.py", "mine.py")
    assert "print-census" in in_subprocess("passes").out


def test_a_bug_in_a_plugin_is_exit_70_and_debug_shows_where(folder):
    source = "from graphopt.plugin import rewrite\n@rewrite('Conv')\ndef oops(node, edit): 1 / 0\n"
    (folder / "p.py").write_text(source)
    arguments = ("run-passes", SAMPLES / "cnn.onnx", "-o", "o.onnx", "--plugin", "p.py")
    plain, debug = in_subprocess(*arguments), in_subprocess(*arguments, "--debug")
    assert plain.code == 70 and "rule 'oops'" in plain.err and "Traceback" not in plain.err
    assert "p.py" in debug.err


@pytest.mark.parametrize("arguments", [["--help"], ["run-passes", "--help"], ["--version"]])
def test_help_imports_neither_onnx_nor_numpy(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], *arguments],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported and not {"onnx", "numpy"} & imported


def test_a_closed_pipe_is_no_error():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run(
        [*PROGRAM, "infer", TRANSFORMER, "--all"], stdout=write, stderr=subprocess.PIPE
    )
    os.close(write)
    assert (done.returncode, done.stderr) == (0, b"")


def test_an_ascii_locale_gets_escapes():
    saved("m.onnx", '(float[N] "größe") => (float[N] y) { y = Relu("größe") }')
    outcome = in_subprocess("infer", "m.onnx", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert outcome.code == 0 and r"gr\xf6\xdfe" in outcome.out


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_told_otherwise_and_fits(no_color):
    leader, follower = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "50", "NO_COLOR": no_color}
    subprocess.run([*PROGRAM, "infer", BROKEN], stdout=follower, env=environment)
    os.close(follower)
    shown = os.read(leader, 1 << 16).decode()
    os.close(leader)
    assert ("31m" in shown) == (not no_color)
    assert max(len(re.sub(r"\x1b\[[\d;]*m", "", line)) for line in shown.splitlines()) <= 50


def test_quiet_prints_only_on_failure():
    assert graphopt("infer", TRANSFORMER, "-q") == (0, "", "")
    failing = graphopt("infer", BROKEN, "-q").out
    assert "fc2" in failing and "Inputs" not in failing
