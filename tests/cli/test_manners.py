"""Terminals, pipes, locales and signals."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from tests.commands import PROGRAM, SAMPLES, graphopt, in_subprocess, saved

pytestmark = pytest.mark.usefixtures("folder")

TRANSFORMER, BROKEN = SAMPLES / "transformer.onnx", SAMPLES / "broken.onnx"


def at_a_terminal(*arguments, **environment):
    leader, follower = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "50", **environment}
    subprocess.run([*PROGRAM, *arguments], stdout=follower, env=environment)
    os.close(follower)
    shown = os.read(leader, 1 << 16).decode()
    os.close(leader)
    return shown


def plain_lines(shown):
    return re.sub(r"\x1b\[[\d;]*m", "", shown).splitlines()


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
    shown = at_a_terminal("infer", BROKEN, NO_COLOR=no_color)
    assert ("31m" in shown) == (not no_color)
    assert max(map(len, plain_lines(shown))) <= 50


def test_quiet_prints_only_on_failure():
    assert graphopt("infer", TRANSFORMER, "-q") == (0, "", "")
    failing = graphopt("infer", BROKEN, "-q").out
    assert "fc2" in failing and "Inputs" not in failing


def test_quiet_names_the_models_that_failed_and_no_other():
    out = graphopt("infer", SAMPLES / "custom_op.onnx", BROKEN, "-q").out
    assert out.startswith(f"{BROKEN}\n  error[") and "FancyActivation" not in out


def test_a_wrapped_tree_keeps_its_trunk_and_its_words():
    arguments = ("explain", BROKEN, "probabilities")
    lines = plain_lines(at_a_terminal(*arguments, COLUMNS="40"))
    words = [re.findall(r"\w+", text) for text in (" ".join(lines), graphopt(*arguments).out)]
    assert words[0] == words[1] and max(map(len, lines)) <= 40
    first = next(n for n, line in enumerate(lines) if "error[" in line)
    assert lines[first + 1].startswith("   |  ")


def test_wide_characters_keep_a_table_aligned():
    saved("m.onnx", '(float[2] "入力", float[2] x) => (float[2] y) { y = Add("入力", x) }')
    assert "  入力  float32[2]\n  x     float32[2]\n" in graphopt("infer", "m.onnx").out


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "2>&1 | true"])
def test_a_log_that_nobody_reads_does_not_stop_the_work(redirection, folder):
    command = [*PROGRAM, "run-passes", SAMPLES / "cnn.onnx", "-o", "o.onnx", "-v"]
    done = subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *command], capture_output=True)
    assert done.returncode == 0 and (folder / "o.onnx").exists()


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_ctrl_c_ends_the_run_with_a_report_and_no_traceback(jobs, folder):
    (folder / "p.py").write_text(
        "import os, time\nfrom graphopt.plugin import Shape, shape_rule\n"
        "@shape_rule('Relu')\ndef slow(op, x: Shape):\n    os.write(2, b'.')\n    time.sleep(60)\n"
    )
    arguments = ["infer", SAMPLES / "cnn.onnx", BROKEN, "--jobs", jobs, "--plugin", "p.py"]
    process = subprocess.Popen(
        [*PROGRAM, *arguments, "--format", "json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    os.read(process.stderr.fileno(), 1)
    os.killpg(process.pid, signal.SIGINT)
    out, err = process.communicate(timeout=30)
    assert (process.returncode, err.lstrip(b".")) == (130, b"error: interrupted\n")
    assert json.loads(out)["findings"][0]["code"] == "interrupted"


def test_the_shell_completes_options():
    words = {"_GRAPHOPT_COMPLETE": "complete_bash", "COMP_WORDS": "graphopt infer --req"}
    outcome = in_subprocess(env={**os.environ, **words, "COMP_CWORD": "2"})
    assert outcome.out == "--require-static\n"


def test_help_is_in_sections():
    out = graphopt("run-passes", "--help").out
    assert re.search(r"^Gates:\n  --\[no-\]require-static ", out, re.MULTILINE)
