"""`run-passes` on the folder of an export."""

from pathlib import Path

import onnx
import pytest

from tests.commands import as_json, graphopt, saved
from tests.io.models import save_external, weighted, weights_of

pytestmark = pytest.mark.usefixtures("folder")

SIDE_FILES = ["config.json", "tokenizer/merges.txt", "tokenizer/spiece.model"]
RESULT = sorted([*SIDE_FILES, "onnx/decoder.onnx", "onnx/big.onnx", "onnx/big.onnx_data"])


@pytest.fixture
def export(folder):
    root = folder / "export"
    for name in (*SIDE_FILES, "onnx/old.onnx.data", "model.safetensors", ".git/HEAD"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    text = "(float[past] x) => (float[past] y) { h = Identity(x)  y = Neg(h) }"
    saved(root / "onnx/decoder.onnx", text)
    save_external(weighted(), root / "onnx/big.onnx", "big.onnx_data")
    return root


def contents(root):
    files = sorted(path for path in Path(root).rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def test_each_model_is_optimized_and_what_loaders_need_is_copied(export):
    outcome = as_json("run-passes", export, "-o", "out")
    assert outcome.code == 0 and len(outcome.json["reports"]) == 2
    written = contents("out")
    assert sorted(written) == RESULT
    assert all(written[name] == name.encode() for name in SIDE_FILES)
    assert [node.op_type for node in onnx.load("out/onnx/decoder.onnx").graph.node] == ["Neg"]
    assert weights_of(onnx.load("out/onnx/big.onnx")) == weights_of(weighted())
    assert "2 -> 1" in graphopt("run-passes", export, "-o", "parallel", "--jobs", 2).out
    assert contents("parallel") == written


def test_an_output_folder_inside_the_export_is_no_part_of_it(export):
    for _ in range(2):
        assert graphopt("run-passes", export, "-o", export / "out").code == 0
    assert sorted(contents(export / "out")) == RESULT


def test_a_pin_goes_to_the_models_that_have_its_name(export):
    assert graphopt("run-passes", export, "-o", "out", "--dim=past=3", "--require-static").code == 0
    assert graphopt("run-passes", export, "-o", "typo", "--dim=pest=3").code == 2
    assert not Path("typo").exists()


@pytest.mark.parametrize(
    ("options", "outputs"),
    [
        (["--slice=logits[:, -1]"], {"logits": ["N"], "cache": ["N", 4]}),
        (["--outputs=cache"], {"cache": ["N", 4]}),
        (["--precision=float16", "--keep-float=Exp"], {"logits": ["N", 4], "cache": ["N", 4]}),
    ],
)
def test_an_edit_goes_to_the_models_that_have_its_name(options, outputs, export):
    text = "(float[N, 4] x) => (float[N, 4] logits, float[N, 4] cache)"
    saved(export / "head.onnx", text + " { logits = Exp(x) cache = Neg(x) }")
    outcome = as_json("run-passes", export, "-o", "out", *options)
    assert outcome.code == 0
    assert {o["name"]: o["shape"] for o in outcome.json["reports"][0]["outputs"]} == outputs


def test_a_broken_model_fails_the_run_and_not_the_others(export):
    (export / "broken.onnx").write_bytes(b"")
    outcome = as_json("run-passes", export, "-o", "out")
    assert [each["exit_code"] for each in outcome.json["reports"]] == [3, 0, 0]
    assert outcome.code == 3 and sorted(contents("out")) == RESULT


def test_a_link_out_of_the_folder_is_not_followed(export, folder):
    (folder / "private").write_text("secret")
    (export / "vocab.txt").symlink_to(folder / "private")
    outcome = graphopt("run-passes", export, "-o", "out")
    assert outcome.code == 3 and "outside the folder" in outcome.err
    assert not Path("out").exists()


def test_a_folder_needs_an_output(export):
    assert graphopt("run-passes", export).code == 2
