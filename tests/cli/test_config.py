import pytest

from tests.commands import SAMPLES, as_json, graphopt

pytestmark = pytest.mark.usefixtures("folder")

MODEL = SAMPLES / "transformer.onnx"


def input_shape(*flags):
    return as_json("infer", MODEL, *flags).json["inputs"][0]["shape"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("graphopt.toml", "dim = {batch = 2, sequence = 9}\n"),
        ("graphopt.toml", '[infer]\ndim = ["batch=2", "sequence=9"]\n[run-passes]\nopset = 23\n'),
        ("pyproject.toml", "[tool.graphopt]\nverify = true\nshape = {input_ids = [2, 9]}\n"),
    ],
)
def test_settings_are_read_in_each_form(name, text, encoding, folder):
    (folder / name).write_text(text, encoding, newline="\r\n")
    assert input_shape() == [2, 9]
    assert input_shape("--no-config") == ["batch", "sequence"]


def test_flags_win_name_by_name(folder):
    (folder / "graphopt.toml").write_text(
        "max_nodes = 1\nrequire-static = true\n[dim]\nbatch = 2\nsequence = 9\n"
    )
    assert input_shape("--dim", "batch=5") == [5, 9]
    assert (graphopt("infer", MODEL).code, graphopt("infer", MODEL, "--max-nodes", 999).code) == (
        1,
        0,
    )


def test_paths_are_relative_to_the_file_which_may_lie_further_up(folder, monkeypatch):
    (folder / "graphopt.toml").write_text('report = "r.md"\n')
    (folder / "below").mkdir()
    monkeypatch.chdir("below")
    graphopt("infer", MODEL)
    assert (folder / "r.md").read_text().startswith("### graphopt infer")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max-node = 3", "did you mean 'max-nodes'"),
        ("[infer]\nopset = 3", "unknown infer key 'opset'"),
        ("[run-pass]\nopset = 3", "did you mean 'run-passes'"),
        ('require-static = "yes"', "true or false"),
        ('max-nodes = "many"', "--max-nodes"),
        ("max-nodes = ", "not valid TOML"),
    ],
)
def test_mistakes_are_usage_errors(text, words, folder):
    (folder / "graphopt.toml").write_text(text)
    outcome = as_json("infer", MODEL)
    assert (outcome.code, outcome.codes) == (2, ["usage"]) and words in outcome.err


def test_a_file_that_merely_lies_there_loads_no_code(folder):
    (folder / "p.py").write_text("open('ran', 'w').close()")
    (folder / "graphopt.toml").write_text('plugin = "p.py"')
    assert "not loading" in graphopt("infer", MODEL).err and not (folder / "ran").exists()
    graphopt("infer", MODEL, "--config", "graphopt.toml")
    assert (folder / "ran").exists()
