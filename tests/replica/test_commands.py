"""The feature as a user meets it: through the command line."""

import json
import re
import shlex
import subprocess
import sys

import onnx
import pytest

import graphopt
from tests.replica.support import DATA, SAMPLES, operators

ROOT = SAMPLES.parents[1]


def run(*arguments):
    command = [sys.executable, "-m", "cli", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def ranks(stem):
    return [SAMPLES / f"{stem}_rank{rank}.onnx" for rank in (0, 1)]


def test_the_manual_shows_what_the_gate_prints():
    manual = (ROOT / "docs" / "replicas.md").read_text().replace("\\\n", "")
    examples = re.findall(r"```console\n\$ graphopt (.*?)\n(.*?)```", manual, re.DOTALL)
    codes = []
    for command, shown in examples:
        done = run(*shlex.split(command))
        codes.append(done.returncode)
        printed = " ".join(done.stdout.split())
        assert all(" ".join(part.split()) in printed for part in shown.split("...\n"))
    assert codes == [0, 4, 0, 1]


def test_run_passes_keeps_the_ranks_in_step(tmp_path):
    gate = ["--equal", "x", "--expect-equal", "y", "--format", "json"]
    done = run("run-passes", *ranks("block"), "-o", tmp_path / "out", *gate)
    assert done.returncode == 0, done.stdout + done.stderr
    facts = {
        variable["name"]: variable["replica"] for variable in json.loads(done.stdout)["variables"]
    }
    assert (facts["y"], facts["projected"]) == ("equal", "differs")
    first, second = (operators(onnx.load(tmp_path / "out" / path.name)) for path in ranks("block"))
    assert first == second and first.count("AllReduce") == 2


@pytest.mark.parametrize("path", sorted(DATA.glob("*.onnx")), ids=lambda path: path.stem)
def test_real_graphs_optimize_without_errors(path):
    findings = graphopt.optimize(path).report.findings
    errors = [finding.operator for finding in findings if finding.severity == "error"]
    assert errors == ["BatchNormalization"] * (path.stem == "eval_model")
