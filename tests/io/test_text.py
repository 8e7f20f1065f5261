from pathlib import Path

import onnx
import pytest

from graphopt.findings import FileError
from graphopt.io import read_model, to_proto, write_model
from graphopt.ir import graph_key
from tests.io.models import everything, listing, weighted

BAD = Path(__file__).parents[1] / "data" / "bad_inputs"
FORMS = [".onnxtxt", ".json", ".textproto"]


def key(source):
    return graph_key(read_model(source).graph)


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("name", ["text_form.onnxtxt", "json_form.json"])
def test_a_text_form_reads_as_onnx_reads_it(name):
    assert to_proto(read_model(BAD / name)) == onnx.load(BAD / name)


@pytest.mark.parametrize("suffix", FORMS)
def test_the_extension_chooses_the_form_that_is_written(tmp_path, suffix):
    path = tmp_path / f"m{suffix}"
    assert write_model(read_model(weighted(size=300)), path) == len(path.read_text())
    assert key(path) == key(weighted(size=300))


@pytest.mark.parametrize("suffix", FORMS)
@pytest.mark.parametrize("name", ["m.onnx", "m.TXT", "m.json"])
def test_text_is_read_by_content_however_an_editor_saved_it(tmp_path, suffix, name):
    write_model(read_model(weighted(size=3)), tmp_path / f"source{suffix}")
    text = (tmp_path / f"source{suffix}").read_text()
    (tmp_path / name).write_text(f"\n{text}\n", encoding="utf-8-sig", newline="\r\n")
    assert key(tmp_path / name) == key(weighted(size=3))


def test_a_text_form_may_have_external_data(tmp_path):
    write_model(read_model(weighted()), tmp_path / "m.json", external_data=True)
    assert listing(tmp_path) == ["m.json", "m.json.data"]
    assert to_proto(read_model(tmp_path / "m.json")) == onnx.load(tmp_path / "m.json")
    assert key(tmp_path / "m.json") == key(weighted())


def test_what_onnx_text_cannot_hold_is_refused(tmp_path):
    with pytest.raises(FileError, match="ONNX text can't hold this model"):
        write_model(read_model(everything(8)), tmp_path / "m.onnxtxt")
    assert listing(tmp_path) == []


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"<ir_version: 8>\ng (float x) => (float y) {\n y = Neg(x \n}", "line: 4"),
        (b'{"ir_version": 8,\n "graph": }', "line 2"),
        (b"ir_version: 8\ngraph { nod {} }", '2:9.*"nod"'),
        (b'ir_version: 8\ndoc_string: "caf\xe9"', "isn't UTF-8 text, at line 2"),
        (b"ir_version: 8 graph {" + b"node { attribute { g {" * 5000, "protobuf text"),
        (b"<ir_version: 8> g () => () <float[9] w = {" + b"1," * 50_000 + b"?}> {}", "line: 1"),
    ],
    ids=range(6),
)
def test_an_error_in_text_is_short_and_says_where(tmp_path, content, phrase):
    (tmp_path / "m.txt").write_bytes(content)
    with pytest.raises(FileError, match=phrase) as caught:
        read_model(tmp_path / "m.txt")
    assert len(str(caught.value)) < 600
