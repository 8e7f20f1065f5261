"""What the program does to start and end quickly must not show."""

import json

import onnx
import pytest

from tests.commands import in_subprocess, saved

RELU = "(float[N] x) => (float[N] y) { y = Relu(x) }"


def test_a_plugin_has_the_whole_standard_library_and_numpy(tmp_path):
    (tmp_path / "ordinary.py").write_text(
        "import subprocess, sys, numpy\n"
        "assert subprocess.run([sys.executable, '-c', 'exit(3)']).returncode == 3\n"
        "assert 'new array' in numpy.empty.__doc__\n"
    )
    source = saved(tmp_path / "m.onnx", RELU)
    assert in_subprocess("infer", source, "--plugin", "ordinary.py", cwd=tmp_path).code == 0


@pytest.mark.parametrize("suffix", ["json", "textproto", "onnxtxt"])
def test_text_forms_are_written_and_read(tmp_path, suffix):
    source, text = saved(tmp_path / "m.onnx", RELU), tmp_path / f"m.{suffix}"
    assert in_subprocess("run-passes", source, "-o", text).code == 0
    assert in_subprocess("run-passes", text, "-o", source).code == 0
    assert [node.op_type for node in onnx.load(source).graph.node] == ["Relu"]


def test_a_plugin_keeps_its_exit_handlers_and_open_files(tmp_path):
    (tmp_path / "logging_plugin.py").write_text(
        "import atexit, graphopt.plugin\n"
        "log = open('log.txt', 'w')\natexit.register(log.write, 'the end')\n"
    )
    source = saved(tmp_path / "m.onnx", RELU)
    arguments = ["--plugin", "logging_plugin.py", "--format", "json"]
    outcome = in_subprocess("infer", source, *arguments, cwd=tmp_path)
    assert json.loads(outcome.out)["exit_code"] == 0
    assert (tmp_path / "log.txt").read_text() == "the end"
