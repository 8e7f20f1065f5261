import shlex
from xml.etree import ElementTree

import pytest

from graphopt import Gates, GraphoptError, optimize
from tests.commands import SAMPLES, as_json, graphopt, saved
from tests.io.models import save, save_external, weighted

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    ("name", "flags", "errors"),
    [
        ("transformer", "--require-static", ["not-static"]),
        ("transformer", "--require-static --dim batch=1 --dim sequence=8", []),
        ("transformer", "--fail-on warning,unknown-shape", []),
        ("transformer", "--max-nodes 10", ["too-many-nodes"]),
        ("transformer", "--max-size 10kB", ["file-too-large"]),
        ("transformer", "--max-size 1MiB --max-nodes 1000", []),
        ("detector", "--forbid-op NonMaxSuppression,Loop", ["forbidden-operator"]),
        ("detector", "--forbid-op ai.onnx::NonMaxSuppression", ["forbidden-operator"]),
        ("control_flow", "--forbid-op L??p", ["forbidden-operator"]),
        ("transformer", "--forbid-op Sofmax* --fail-on warning", ["warnings"]),
        ("transformer", "--forbid-op Erff --fail-on warning", ["warnings"]),
        ("transformer", "--forbid-op FancyActivation --fail-on warning", []),
        ("custom_op", "--forbid-op com.example.FancyActivation", ["forbidden-operator"]),
        ("control_flow", "--forbid-op If", ["forbidden-operator"]),
        ("detector", "", []),
        ("detector", "--fail-on unknown-shape", ["unknown-shape"]),
        ("custom_op", "--fail-on warning", ["warnings"]),
        ("custom_op", "--fail-on warning --ignore unknown-operator", []),
    ],
)
@pytest.mark.parametrize("command", ["infer", "run-passes"])
def test_gates(command, name, flags, errors, folder):
    outcome = as_json(command, SAMPLES / f"{name}.onnx", "-o", "out.onnx", *flags.split())
    assert [f["code"] for f in outcome.json["findings"] if f["severity"] == "error"] == errors
    assert outcome.code == bool(errors)
    assert (folder / "out.onnx").exists() == (command == "infer" or not errors)


def test_ignoring_an_error_does_not_get_a_broken_model_optimized():
    saved("m.onnx", "(float[2] x, float[3] u) => (float[?] y) { y = Add(x, u) }")
    assert graphopt("infer", "m.onnx", "--ignore", "shape-mismatch").code == 0
    outcome = as_json("run-passes", "m.onnx", "--ignore", "shape-mismatch", "--max-nodes", 0)
    assert (outcome.code, outcome.codes) == (1, ["shape-mismatch"])


def test_constant_nodes_can_be_forbidden():
    assert graphopt("infer", SAMPLES / "transformer.onnx", "--forbid-op", "Constant").code == 1


def export(number, rows="N", extra=""):
    """A model with an error, a warning and an unknown shape, as export `number` names them."""
    return saved(
        "m.onnx",
        f"""(float[{rows}, 2] x, float[3] u) => (int64[2, ?] y, float[?] z, float[?] w) {{
          ["nz_{number}"] val_{number} = NonZero(x)  y = Neg(val_{number})
          ["add_{number}"] z = Add(x, u)  ["op_{number}"] w = custom.Op(u)  {extra} }}""",
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_survives_renumbering(encoding, folder):
    stored = as_json("infer", export(1))
    (folder / "base.json").write_text(stored.out, encoding, newline="\r\n")
    outcome = as_json(
        "infer", export(27), "--baseline", "base.json", "--fail-on", "warning,unknown-shape"
    )
    assert (stored.code, outcome.code) == (1, 0)
    assert [finding["known"] for finding in outcome.json["findings"]] == [True, True]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"extra": "again = Add(x, u)"}, "new error: Add again"),
        ({"extra": "other = custom.Other(x)"}, "new warning"),
        ({"extra": "more = NonZero(u)"}, "new unknown shape"),
        ({"extra": "t = Transpose(x)  p = MatMul(t, u)"}, "new constraint on the inputs: N == 3"),
        ({"rows": "5"}, "the input 'x' was float32[N, 2], and is float32[5, 2]"),
    ],
)
def test_a_baseline_says_what_got_worse(changes, words):
    graphopt("infer", export(1), "--report", "base.json")
    outcome = graphopt("infer", export(2, **changes), "--baseline", "base.json")
    assert outcome.code == 1 and words in outcome.out


def test_an_improvement_passes_a_baseline():
    graphopt("infer", export(1, extra="again = Add(x, u)  more = NonZero(u)"), "--report", "b.json")
    assert graphopt("infer", export(2), "--baseline", "b.json").code == 0


def test_a_baseline_of_many_models_matches_them_by_path():
    models = [SAMPLES / "broken.onnx", SAMPLES / "cnn.onnx"]
    graphopt("infer", *models, "--report", "base.json")
    assert graphopt("infer", *reversed(models), "--baseline", "base.json").code == 0


@pytest.mark.parametrize("text", ["", "[]", '{"schema_version": 1}', '{"schema_version": 99}'])
def test_a_file_that_is_no_baseline_is_refused(text, folder):
    (folder / "base.json").write_text(text)
    outcome = graphopt("infer", SAMPLES / "cnn.onnx", "--baseline", "base.json")
    assert outcome.code == 3 and "the baseline base.json" in outcome.err


def test_the_report_of_a_run_that_read_no_model_is_no_baseline():
    graphopt("infer", "absent.onnx", "--report", "base.json")
    outcome = graphopt("infer", SAMPLES / "cnn.onnx", "--baseline", "base.json")
    assert outcome.code == 3 and "describes no model" in outcome.err


def chain(length, declared=""):
    """With `declared`, each inner variable has that shape in the file."""
    nodes = " ".join(f"v{i + 1} = Relu(v{i})" for i in range(length))
    stale = ", ".join(f"float[{declared}] v{i + 1}" for i in range(length) if declared)
    return saved(
        "m.onnx", f"(float[N] v0) => (float[N] y) <{stale}> {{ {nodes} y = Neg(v{length}) }}"
    )


@pytest.mark.parametrize(
    "gate",
    ["--max-nodes=1", "--max-size=1", "--require-static", "--forbid-op=Relu", "--fail-on=warning"],
)
def test_a_known_amount_may_shrink_but_not_grow(gate):
    declared = "1, 2" if "warning" in gate else ""
    assert graphopt("infer", chain(8, declared), gate, "--report", "base.json").code == 1
    runs = (
        graphopt("infer", chain(n, declared), gate, "--baseline", "base.json") for n in (2, 7, 8, 9)
    )
    assert [run.code for run in runs] == [0, 0, 0, 1]


def test_a_new_model_does_not_take_a_namesake_for_its_baseline(folder):
    def add(name, size):
        (folder / "models" / name).mkdir(parents=True)
        saved(f"models/{name}/m.onnx", f"(float[{size}] x) => (float[{size}] y) {{ y = Neg(x) }}")

    add("a", 1), add("b", 2)
    graphopt("infer", folder / "models", "--report", "base.json")
    add("c", 3)
    assert graphopt("infer", "models", "--baseline", "base.json").code == 0
    saved("models/b/m.onnx", "(float[1] x) => (float[1] y) { y = Neg(x) }")
    assert graphopt("infer", "models", "--baseline", "base.json").code == 1


def test_the_items_of_a_sequence_are_part_of_the_interface():
    text = "(seq({}[2]) x) => (int64 y) {{ y = SequenceLength(x) }}"
    graphopt("infer", saved("m.onnx", text.format("float")), "--report", "base.json")
    outcome = as_json("infer", saved("m.onnx", text.format("int32")), "--baseline", "base.json")
    assert outcome.codes == ["interface-changed"]


def test_a_name_that_is_also_a_word_of_the_message_survives_renumbering():
    text = "(float[2] x) => (float[2] y) {{ a{0} = Add(x, b{0})  b{0} = Neg(a{0})  y = Neg(x) }}"
    graphopt("infer", saved("m.onnx", text.format("")), "--report", "base.json")
    outcome = as_json("infer", saved("m.onnx", text.format("_3")), "--baseline", "base.json")
    assert (outcome.code, outcome.codes) == (0, ["cycle"])


def test_a_size_is_not_judged_without_the_weights(folder):
    save_external(weighted(), folder / "m.onnx")
    (folder / "m.onnx.data").unlink()
    gate = ("infer", "m.onnx", "--max-size", "10kB")
    assert "file-too-large" in as_json(*gate, "--report", "base.json").codes
    assert graphopt(*gate, "--ignore", "missing-external-data").code == 1
    assert graphopt(*gate, "--baseline", "base.json").code == 1


@pytest.mark.parametrize(
    "command",
    [
        "run-passes m.onnx -o out.json",
        "run-passes m.onnx -o out.onnx --external-data",
        "infer m.onnx -o out.json",
    ],
)
def test_the_size_is_that_of_the_form_written(command, folder):
    save(weighted(count=8, size=300), folder / "m.onnx")
    assert graphopt("run-passes", "m.onnx", "--max-size", "11kB").code == 0
    outcome = as_json(*command.split(), "--max-size", "11kB")
    assert (outcome.code, outcome.codes) == (1, ["file-too-large"])
    assert bool(list(folder.glob("out*"))) == command.startswith("infer")


def test_a_smaller_form_passes(folder):
    save(weighted(count=8, size=300), folder / "inline.onnx")
    graphopt("run-passes", "inline.onnx", "-o", "m.onnx", "--external-data")
    gate = ("run-passes", "m.onnx", "--max-size", "11kB")
    assert [graphopt(*gate).code, graphopt(*gate, "--no-external-data").code] == [1, 0]


def test_saving_from_python_keeps_to_the_size(folder):
    result = optimize(weighted(count=8, size=300), gates=Gates(max_size="11kB"))
    with pytest.raises(GraphoptError, match="larger than the gates allow"):
        result.save("out.onnx", external_data=True)
    assert result.report.exit_code == 1 and not list(folder.iterdir())
    result.save("out.onnx")
    assert result.report.exit_code == 0


@pytest.fixture
def pair(folder):
    """Two models in a folder, and their baseline, which was made in another place."""
    (folder / "elsewhere").mkdir()
    for name in "ab":
        saved(f"elsewhere/{name}.onnx", "(float[2] x) => (float[2] y) { y = Neg(x) }")
    graphopt("infer", folder / "elsewhere", "--report", "base.json")
    return (folder / "elsewhere").rename("models")


@pytest.mark.parametrize("given", ["models", "models/a.onnx"])
def test_a_deleted_model_fails_the_baseline(pair, given):
    assert graphopt("infer", given, "--baseline", "base.json").code == 0
    (pair / "b.onnx").unlink()
    outcome = graphopt("infer", given, "--baseline", "base.json")
    assert outcome.code == 1 and "b.onnx is gone" in outcome.out


@pytest.mark.parametrize(
    "command", ["infer cnn.onnx", "infer cnn.onnx unet.onnx", "run-passes cnn.onnx -o out.onnx"]
)
def test_a_baseline_that_matches_no_model_fails(pair, command):
    words = [SAMPLES / w if (SAMPLES / w).exists() else w for w in command.split()]
    outcome = graphopt(*words, "--baseline", "base.json")
    assert outcome.code == 1 and "matches no model" in outcome.out


def test_junit_cases_have_distinct_names_and_only_what_jenkins_allows():
    flags = ("--forbid-op", "Erf,Softmax,Add", "--format", "junit")
    root = ElementTree.fromstring(graphopt("infer", SAMPLES, *flags).out)
    cases = [(case.get("classname"), case.get("name")) for case in root.iter("testcase")]
    assert len(set(cases)) == len(cases) > len(root) + 3
    totals = {"name", "tests", "failures", "errors"}
    assert set(root.attrib) == totals
    assert all(set(suite.attrib) == {*totals, "skipped"} for suite in root)


@pytest.mark.parametrize(
    ("given", "count"), [("Soft*", 1), ("Softmax Erf", 2), ("softmax, E?f", 2)]
)
def test_operators_are_forbidden_by_pattern_and_in_lists(given, count):
    outcome = as_json("infer", SAMPLES / "transformer.onnx", "--forbid-op", given)
    assert outcome.codes == ["forbidden-operator"] * count


def test_the_hint_of_require_static_can_be_pasted():
    text = (
        '(float["batch size", N] x) => (float[?, 3] y) <int64[2] s = {-1, 3}> { y = Reshape(x, s) }'
    )
    (finding,) = as_json("infer", saved("m.onnx", text), "--require-static").json["findings"]
    pins = shlex.split(finding["hint"].partition(": ")[2])
    assert graphopt("infer", "m.onnx", "--require-static", *pins).code == 0


def test_the_size_of_every_rank_counts(folder):
    small, large = weighted(size=4), weighted(size=4)
    large.doc_string = "x" * 2000
    ranks = save(small, folder / "a.onnx"), save(large, folder / "b.onnx")
    assert "file-too-large" in as_json("replicas", *ranks, "--max-size", "1kB").codes
