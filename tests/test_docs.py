"""The docs' commands run, their links lead somewhere, and their generated parts are current."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.commands import ROOT, SAMPLES, graphopt, in_subprocess, saved

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture
def checkout(folder):
    for name in ("sample_models", "examples"):
        (folder / name).symlink_to(ROOT / name)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "console")], ids=lambda p: p.name
)
def test_commands_print_what_is_shown(page, checkout):
    for block in blocks(page, "toml"):
        if named := re.match(r"# (\w+\.toml)\n", block):
            (checkout / named[1].replace("graphopt", "example")).write_text(block)
    for block in blocks(page, "console"):
        for example in block.replace("\\\n", "").split("$ graphopt ")[1:]:
            command, _, shown = example.partition("\n")
            outcome = (in_subprocess if "--plugin" in command else graphopt)(*shlex.split(command))
            pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
            assert re.fullmatch(pattern, outcome.out + outcome.err, re.DOTALL), (command, outcome)
            assert (outcome.code != 0) == bool(
                re.search("^(failed|error)", outcome.out + outcome.err, re.M)
            )


def test_the_first_commands_of_the_readme_work(checkout):
    lines = blocks(PAGES[0], "sh")[0].splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("graphopt")]
    assert [graphopt(*command).code for command in commands] == [0, 0]


def test_the_example_configuration_is_valid(checkout):
    (checkout / "graphopt.toml").write_text(blocks(ROOT / "docs" / "cli.md", "toml")[0])
    assert graphopt("run-passes", SAMPLES / "transformer.onnx", "-o", "o.onnx").code == 0
    assert onnx.load("o.onnx").opset_import[0].version == 23


def test_the_python_example_works(checkout):
    (checkout / "example.py").write_text(blocks(ROOT / "docs" / "python.md", "python")[0])
    runpy.run_path("example.py")
    assert (checkout / "transformer.opt.onnx").exists()


def test_the_ci_script_passes_and_then_names_a_regression(folder):
    page = ROOT / "docs" / "ci.md"
    (folder / "gate.sh").write_text(blocks(page, "sh")[0])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def gate(model):
        onnx.save(model, "model.onnx")
        command = ["sh", "gate.sh", "model.onnx"]
        done = subprocess.run(
            command, capture_output=True, text=True, env={**os.environ, "PATH": path}
        )
        return done.returncode, done.stdout + done.stderr

    model = onnx.load(SAMPLES / "transformer.onnx")
    assert gate(model) == (0, "") and (folder / "deploy.onnx").exists()
    for table in model.graph.initializer:
        if half := {"position_ids": np.s_[:, :32], "positions.weight": np.s_[:32]}.get(table.name):
            table.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(table)[half], table.name))
    assert gate(model) == (1, blocks(page, "text")[0])


def test_generated_parts_are_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_reference.py"))
    for path, content in generator["generated"]():
        assert path.read_text("utf-8") == content, "run python docs/generate_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        text = (page.parent / target if target else page).read_text("utf-8")
        headings = (
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-")
            for h in re.findall("^#+ (.*)", text, re.M)
        )
        assert not anchor or anchor in headings, (target, anchor)


@pytest.mark.parametrize(
    ("index", "body", "left"),
    [(0, "n = Neg(x) y = Abs(n)", "Abs"), (1, "s = Sub(x, x) y = Neg(s)", "Sub")],
)
def test_the_rules_of_the_recipe_work_as_plugins(index, body, left, folder):
    (folder / "rule.py").write_text(blocks(ROOT / "docs" / "writing-passes.md", "python")[index])
    source = saved(folder / "m.onnx", f"(float[N] x) => (float[N] y) {{ {body} }}")
    assert in_subprocess("run-passes", source, "--plugin", "rule.py").code == 0
    assert [node.op_type for node in onnx.load("m.opt.onnx").graph.node] == [left]
