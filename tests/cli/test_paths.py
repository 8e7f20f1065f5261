"""Paths that would lose something, or that mean something else than they seem to."""

import shutil

import pytest

from tests.commands import ROOT, SAMPLES, as_json, graphopt

pytestmark = pytest.mark.usefixtures("folder")

CNN, UNET = SAMPLES / "cnn.onnx", SAMPLES / "unet.onnx"


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["run-passes", CNN, "-o", "absent/m.onnx"], 3, "no folder absent"),
        (["run-passes", CNN, "-o", "."], 3, "it is a folder"),
        (["run-passes", CNN, "-o", "new/"], 3, "names a folder"),
        (["infer", CNN, "-o", "new/"], 3, "names a folder"),
        (["run-passes", CNN, "-o", "-"], 2, "standard output"),
        (["run-passes", CNN, "out.onnx"], 2, "name the output with -o"),
        (["infer", ""], 2, "an argument is empty"),
        (["replicas", CNN, "--expect-equal", ""], 2, "an argument is empty"),
        ([CNN, "out.onnx"], 2, "a command comes first"),
        (["infer", CNN, "--dim", "batch=1", "height=8"], 2, "a flag of its own"),
        (["run-passes", CNN, UNET, "-o", "ranks"], 1, "aren't built alike"),
        (["infer", CNN, UNET, "-o", CNN / "below"], 3, "is not a folder"),
        (["run-passes", CNN, "-o", "m.json", "--report", "./m.json"], 2, "overwrite the model"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(arguments, code, words, folder):
    outcome = as_json(*arguments)
    assert outcome.json["exit_code"] == code and words in outcome.err
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    "arguments",
    [["infer", "m.json"], ["diff", CNN, "m.json"], ["explain", CNN, "x", "--rank", "m.json"]],
)
def test_a_report_never_overwrites_a_model(arguments, folder):
    source = ROOT / "tests" / "data" / "bad_inputs" / "json_form.json"
    shutil.copy(source, "m.json")
    assert graphopt(*arguments, "--report", "m.json").code == 2
    assert (folder / "m.json").read_bytes() == source.read_bytes()


def test_a_failed_run_cannot_become_its_own_baseline(folder):
    graphopt("infer", CNN, "--report", "base.json")
    before = (folder / "base.json").read_bytes()
    assert graphopt("infer", UNET, "--baseline", "base.json", "--report", "base.json").code == 2
    assert (folder / "base.json").read_bytes() == before


def test_ranks_that_differ_have_their_code():
    assert as_json("run-passes", CNN, UNET, "-o", "ranks").codes == ["rank-mismatch"]
