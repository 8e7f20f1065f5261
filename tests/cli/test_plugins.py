import shutil

import pytest

from tests.commands import ROOT, SAMPLES, in_subprocess, saved

pytestmark = pytest.mark.usefixtures("folder")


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


def test_a_plugin_may_print_and_import_its_neighbours(folder):
    (folder / "rules").mkdir()
    (folder / "rules/words.py").write_text("GREETING = 'hello'")
    (folder / "rules/p.py").write_text(
        "import words\nfrom graphopt.plugin import graph_pass\nprint('loading')\n"
        "@graph_pass('greet')\ndef greet(unit): print(words.GREETING)\n"
    )
    arguments = (SAMPLES / "cnn.onnx", "-o", "o.onnx", "--plugin", "rules/p.py")
    outcome = in_subprocess("run-passes", *arguments, "--format", "json")
    assert outcome.json["exit_code"] == 0 and outcome.err.startswith("loading\nhello\n")


@pytest.mark.parametrize("line", ["import absent_module", "raise SystemExit(0)"])
def test_a_plugin_that_fails_to_load_is_named_with_its_line(line, folder):
    (folder / "p.py").write_text(f"pass\n{line}\n")
    outcome = in_subprocess("passes", "--plugin", "p.py", "--format", "json")
    assert outcome.json["exit_code"] == 2 and "p.py failed to load, at line 2" in outcome.err
