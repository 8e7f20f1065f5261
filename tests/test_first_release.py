"""What users wrote for the first release, and what it wrote for them, still opens whole.

The files in data/first_release are as that release left them. They are never regenerated.
"""

import json
import shutil

import pytest

from tests.commands import ROOT, as_json, validator

pytestmark = pytest.mark.usefixtures("stored", "registries")

INFER = ("infer", "custom.onnxtxt", "--fail-on", "unknown-shape")


@pytest.fixture
def stored(folder):
    shutil.copytree(ROOT / "tests" / "data" / "first_release", folder, dirs_exist_ok=True)


@pytest.mark.parametrize("name", ["infer.json", "run-passes.json"])
def test_a_report_meets_the_schema(name, folder):
    validator().validate(json.loads((folder / name).read_text()))


def test_a_baseline_excuses_what_it_holds_and_no_more():
    declared = (*INFER, "--ops", "operators.toml")
    assert as_json(*declared).code == 1
    assert as_json(*declared, "--baseline", "infer.json").code == 0
    assert "regression" in as_json(*INFER, "--baseline", "infer.json").codes


def test_an_operator_file_gives_the_same_shapes(folder):
    before = json.loads((folder / "infer.json").read_text())["outputs"]
    after = as_json(*INFER, "--ops", "operators.toml").json["outputs"]
    assert after[0]["shape"] == before[0]["shape"] == ["batch", 2, 4]


def test_a_configuration_and_its_plugin_give_the_same_model(folder):
    before = json.loads((folder / "run-passes.json").read_text())
    options = ("--config", "settings.toml", "--baseline", "run-passes.json")
    after = as_json("run-passes", "plain.onnxtxt", *options).json
    assert (after["exit_code"], after["verification"]["outcome"]) == (0, "passed")
    assert after["summary"]["operators"] == before["summary"]["operators"] == {"Relu": 1}
    assert after["summary"]["opsets"] == before["summary"]["opsets"] == {"ai.onnx": 23}
    assert after["outputs"][0]["shape"] == [3, 4]
