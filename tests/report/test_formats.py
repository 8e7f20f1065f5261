import html
import re
from xml.etree import ElementTree

import onnx
import pytest
from markdown_it import MarkdownIt

from tests.commands import SAMPLES, graphopt, saved

pytestmark = pytest.mark.usefixtures("folder")

HOSTILE = "[red]x[/]<script>a</script>|*b*_c_`d`![e](http://f)&amp;\x1b[2J\n# g\u202e]]>"
SPELLED_OUT = HOSTILE.replace("\x1b", r"\x1b").replace("\n", r"\n").replace("\u202e", r"\u202e")


@pytest.fixture
def hostile():
    model = onnx.load(saved("m.onnx", "(float[2] x, float[3] u) => (float[?] y) { y = Add(x, u) }"))
    node = model.graph.node[0]
    model.graph.input[0].name = node.input[0] = node.name = HOSTILE
    onnx.save(model, "m.onnx")
    return "m.onnx"


def test_a_name_stays_text_at_a_terminal(hostile):
    out = graphopt("infer", hostile, "--all").out
    assert SPELLED_OUT in out and "\x1b" not in out


def test_a_name_stays_text_in_markdown(hostile):
    page = MarkdownIt("js-default").render(graphopt("infer", hostile, "--format", "markdown").out)
    tags = set(re.findall(r"<(\w+)", page))
    assert tags == {
        "h3",
        "h4",
        "p",
        "strong",
        "ul",
        "li",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert f"<td>{SPELLED_OUT}</td>" in html.unescape(page).replace("\u200b", "")


def test_a_name_stays_text_in_junit(hostile):
    root = ElementTree.fromstring(graphopt("infer", hostile, "--format", "junit").out)
    assert root.get("failures") == "1" and SPELLED_OUT in root.find(".//failure").get("message")


def test_markdown_fits_a_comment():
    nodes = " ".join(f"v{i + 1} = Relu(v{i})" for i in range(3000))
    saved("m.onnx", f"(float[2] v0) => (float[2] v3000) {{ {nodes} }}")
    out = graphopt("infer", "m.onnx", "--format", "markdown", "--all").out
    assert len(out) < 65_536 and "left out" in out
    assert len(graphopt("infer", "m.onnx").out.splitlines()) < 25


CNN = SAMPLES / "cnn.onnx"
COMMANDS = [
    ("infer", CNN),
    ("infer", CNN, SAMPLES / "broken.onnx"),
    ("infer", "absent.onnx"),
    ("run-passes", CNN, "-o", "o.onnx", "--time-passes"),
    ("explain", SAMPLES / "broken.onnx", "probabilities"),
    ("replicas", CNN),
    ("verify", CNN, CNN),
    ("diff", CNN, SAMPLES / "unet.onnx"),
    ("passes",),
]


@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda arguments: arguments[0])
def test_every_command_has_every_format(arguments, folder):
    files = [part for name in ("r.md", "r.xml", "r.html", "r.txt") for part in ("--report", name)]
    outcome = graphopt(*arguments, *files, "--format", "json")
    assert outcome.json["command"] == arguments[0]
    assert (folder / "r.md").read_text().startswith(f"### graphopt {arguments[0]}")
    assert (folder / "r.html").read_text().lower().startswith("<!doctype html>")
    assert (folder / "r.txt").read_text().strip()
    suites = ElementTree.parse(folder / "r.xml").getroot()
    assert (int(suites.get("failures")) + int(suites.get("errors")) > 0) == (outcome.code != 0)


def test_a_long_path_is_complete_in_json_and_drawn_with_its_gap(folder):
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(19))
    saved("m.onnx", f"(float[2] x) => (int64[1, ?] v19) {{ v0 = NonZero(x) {nodes} }}")
    report = graphopt("infer", "m.onnx", "--report", "r.html", "--format", "json").json
    assert report["blocked"][0]["path"] == [f"v{i}" for i in range(20)]
    assert "14 more nodes" in (folder / "r.html").read_text()
