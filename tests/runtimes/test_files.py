"""Target files: what they may say, and how a mistake in one is reported."""

import tomllib

import pytest

from benchmarks.runtimes.contexts import NEIGHBOURS
from benchmarks.runtimes.samples import FORMS
from graphopt.findings import UsageError
from graphopt.inference import Inference
from graphopt.io import read_model
from graphopt.ir import DType
from graphopt.runtimes import load_target
from graphopt.runtimes.files import FOLDER
from graphopt.runtimes.forms import Form
from graphopt.runtimes.target import NAMES
from tests.support import parse


def written(folder, text):
    path = folder / "npu.toml"
    path.write_bytes(text.encode())
    return load_target(path)


def objections(target, text, opset=18):
    model = read_model(parse(text, opset))
    fact = Inference(model).fact
    return [reason for node in model.graph if (reason := target.objection(node, fact))]


def test_three_keys_are_a_target(tmp_path):
    target = written(tmp_path, 'opset = 12\nir-version = 7\nforbid-op = ["HardSwish", "Einsum"]')
    assert (target.name, target.opset, target.ir_version) == ("npu", 12, 7)
    text = "(float[2] x) => (float[2] y) { h = HardSwish(x) y = Relu(h) }"
    assert objections(target, text) == ["HardSwish is forbidden"]


@pytest.mark.parametrize("name", NAMES)
def test_a_built_in_target_reads_like_a_users_file(name):
    path = FOLDER / f"{name}.toml"
    quick, checked = load_target(name), load_target(path)
    assert list(quick.operators) == list(tomllib.loads(path.read_text())["operators"])
    assert quick == checked


def test_limits_go_by_opset_type_and_rank(tmp_path):
    target = written(
        tmp_path,
        """ranks = [2, 3]
        [operators]
        Relu = [{ types = ["float16"] }, { since = 14, ranks = [2] }]
        Abs = { since = 13, missing = true }""",
    )
    text = "(float[2,2,2] x, float[2] v) => (float[2,2,2] y, float[2] z) { y = Relu(x) z = Abs(v) }"
    assert objections(target, text, 12) == [
        "npu has no Relu for float32",
        "npu has no Abs for rank 1",
    ]
    assert objections(target, text)[0] == "npu has no Relu for rank 3"
    assert target.limits_of("Abs", 13).missing and not target.limits_of("Abs", 12).missing


def test_a_file_extends_a_built_in_target(tmp_path):
    target = written(tmp_path, 'extends = "tensorrt"\nopset = 17\nallow-op = ["my.plugins::*"]')
    assert target.opset == 17 and {"Conv", "my.plugins::*"} <= target.allowed
    assert target.operators["TopK"] == load_target("tensorrt").operators["TopK"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "# opset = 1\nopsett = 12",
            "line 2, key 'opsett': unknown key 'opsett'; did you mean 'opset'",
        ),
        ('ir-version = 7\r\nopset = "12"', "line 2, key 'opset': must be a whole number, not '12'"),
        ("opset = true", "line 1, key 'opset': must be a whole number"),
        ("opset = 3", "must be at least 7"),
        ('forbid-op = "Erf"', "key 'forbid-op': must be a list"),
        ('\nforbid-op = ["HardSwsh"]', "line 2, key 'forbid-op': .* did you mean 'HardSwish'"),
        ('types = ["float"]', "did you mean 'float"),
        ("types = []", "can't be empty"),
        ("[operators]\nopset = 12", "line 2, .* belongs above the line"),
        (
            "ranks = [4]\n[operators.Pad]\n\nranks = [-1]",
            "line 4, key 'operators.Pad.ranks': must be at least 0",
        ),
        ('[operators]\nPad = { forbid-form = ["mod = wrap"] }', "line 2, .* did you mean 'mode'"),
        ('forbid-form = ["rank() >> 4"]', "can't read the form"),
        ('forbid-form = ["type() = int8|flaot16"]', "did you mean 'float16'"),
        ('forbid-form = ["rang() > 4"]', "did you mean 'rank'"),
        ("[domains]\ncom.microsoft = 1", "put the domain in quotes"),
        ("opset = 12\nopset = 13\n", "not valid TOML.*line 2"),
        ("", "needs at least one key"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_key(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        written(tmp_path, text)


def test_an_unknown_name_is_not_taken_for_a_file():
    with pytest.raises(UsageError, match="did you mean 'opencv4'"):
        load_target("opencv")


@pytest.mark.parametrize(
    "op_type", ["Cast", "Concat", "Conv", "Gather", "ReduceSum", "Resize", "Add"]
)
def test_each_probe_has_the_form_that_it_stands_for(op_type):
    for text, probe in [*FORMS[op_type], *NEIGHBOURS.get(op_type, ())]:
        if text.startswith("not integer() and type() != bool and integer(outputs)"):
            continue  # Its narrower twin has the exception.
        if (trial := probe.trial(18, DType.FLOAT)) is not None:
            model = read_model(trial.model)
            fact, form = Inference(model).fact, Form.parse(text)
            assert any(form.describes(n, fact) for n in model.graph if n.key == op_type), text
