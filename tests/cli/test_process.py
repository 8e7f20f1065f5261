"""What the program does to start and end quickly must not show."""

import json
import subprocess
import sys

import onnx
import pytest

from cli.deferring import DEFERRED
from tests.commands import in_subprocess, saved

RELU = "(float[N] x) => (float[N] y) { y = Relu(x) }"


def test_a_deferred_module_runs_only_once_it_is_used():
    script = """
from graphopt_cli.deferring import defer_imports
defer_imports()
import onnx, socket, sys
import google.protobuf.text_format
print("merge_models" in vars(onnx.compose), "tarfile" in sys.modules)
from onnx.compose import merge_models
print(merge_models.__module__, "tarfile" in sys.modules, hasattr(socket, "nothing"))
print(google.protobuf.text_format.MessageToString(onnx.NodeProto(name="n")), end="")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "onnx.compose" in DEFERRED
    assert done.stdout == 'False False\nonnx.compose False False\nname: "n"\n', done.stderr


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
