import pytest

from tests.commands import SAMPLES, as_json, graphopt, saved

pytestmark = pytest.mark.usefixtures("folder")

MODEL = SAMPLES / "transformer.onnx"


def input_shape(*flags):
    return as_json("infer", MODEL, *flags).json["inputs"][0]["shape"]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("graphopt.toml", "dim = {batch = 2, sequence = 9}\n"),
        ("graphopt.toml", '[infer]\ndim = ["batch=2", "sequence=9"]\n[run-passes]\nopset = 23\n'),
        ("graphopt.toml", "[dim]\nbatch = 2\nsequence = 1\n[infer.dim]\nsequence = 9\n"),
        ("pyproject.toml", "[tool.graphopt]\nverify = true\nshape = {input_ids = [2, 9]}\n"),
    ],
)
def test_settings_are_read_in_each_form(name, text, encoding, newline, folder):
    (folder / name).write_text(text, encoding, newline=newline)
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
        ("max-nodes =\u00a03", r"in 'max-nodes =\xa03'"),
        ("max-nodes = 1\n[tool.other]", "unknown table 'tool'"),
        ("[infer]\nreport = {a = 1}", "can't be a table"),
        ("dim = {rows = 1}", "options were also read from"),
        ("jobs = 2.5", "options were also read from"),
    ],
)
def test_mistakes_are_usage_errors(text, words, folder):
    (folder / "graphopt.toml").write_text(text, "utf-8")
    outcome = as_json("infer", MODEL)
    assert (outcome.code, outcome.codes) == (2, ["usage"]) and words in outcome.err


def test_a_file_that_merely_lies_there_loads_no_code(folder):
    (folder / "p.py").write_text("open('ran', 'w').close()")
    (folder / "graphopt.toml").write_text('plugin = "p.py"')
    assert "not loading" in graphopt("infer", MODEL).err and not (folder / "ran").exists()
    graphopt("infer", MODEL, "--config", "graphopt.toml")
    assert (folder / "ran").exists()


def test_a_name_with_dots_needs_no_quotes(folder):
    saved("m.onnx", '(float[N, M] "past.0.key") => (float[N, M] y) { y = Relu("past.0.key") }')
    (folder / "graphopt.toml").write_text('[shape]\npast.0.key = ["?", 4]\n')
    assert as_json("infer", "m.onnx").json["outputs"][0]["shape"] == ["N", 4]


def test_a_current_folder_that_is_gone_has_no_settings(folder, monkeypatch):
    (folder / "gone").mkdir()
    monkeypatch.chdir("gone")
    (folder / "gone").rmdir()
    assert input_shape() == ["batch", "sequence"]


def test_an_empty_flag_empties_a_list(folder):
    (folder / "graphopt.toml").write_text('forbid-op = ["Erf"]')
    assert (graphopt("infer", MODEL).code, graphopt("infer", MODEL, "--forbid-op", "").code) == (
        1,
        0,
    )
