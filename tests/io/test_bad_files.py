import gzip
import io
import os
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphopt.findings import FileError
from graphopt.io import read_model
from tests.io.models import everything, parse, save, weight, weighted

BAD = Path(__file__).parents[1] / "data" / "bad_inputs"


def refusal(path):
    with pytest.raises(FileError) as caught:
        read_model(path)
    assert str(path) in str(caught.value)
    return str(caught.value).replace(str(path), "")


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("truncated.onnx", ["cut short", "4,257 bytes"]),
        ("empty.onnx", ["empty"]),
        ("lfs_pointer.onnx", ["Git LFS pointer", "git lfs pull"]),
        ("web_page.onnx", ["web page", "download"]),
        ("weights.safetensors", ["safetensors", "export"]),
        ("checkpoint.pt", ["PyTorch", "torch.onnx.export"]),
        ("runtime_format.ort", ["ONNX Runtime", ".onnx"]),
        ("future_ir.onnx", ["IR version 25", f"is {onnx.IR_VERSION}"]),
        ("future_opset.onnx", ["opset 40", f"is {onnx.defs.onnx_opset_version()}"]),
    ],
)
def test_a_bad_file_is_known_by_its_content(tmp_path, name, phrases):
    path = tmp_path / "model.onnx"
    path.write_bytes((BAD / name).read_bytes())
    message = refusal(path)
    assert all(phrase in message for phrase in phrases), message


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("model.onnx", b"x")


def tarred(buffer):
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))


FOREIGN = {
    "compressed": gzip.compress(b"x"),
    "zip archive": written(zipped),
    "tar archive": written(tarred),
    "pickle": pickle.dumps({}),
    "NumPy array": written(lambda buffer: np.save(buffer, [1])),
    "NumPy archive": written(lambda buffer: np.savez(buffer, [1])),
    "GGUF": b"GGUF\3\0\0\0",
    "TensorFlow Lite": b"\x1c\0\0\0TFL3",
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "zeros": bytes(5000),
    "UTF-16": "{}".encode("utf-16"),
    "Entry not found": b"Entry not found",
    'no field named "error"': b'{"error": "unauthorized"}',
    "something other than a model": weight("w").SerializeToString(),
    "no graph": b"\x08\x08",
    "not an ONNX model": b"\x07\x01\x02",
    "damaged": b"\x08\x08\x3a\x02\x0a\x7f",
}


@pytest.mark.parametrize("phrase", FOREIGN)
def test_other_formats_are_named(tmp_path, phrase):
    path = tmp_path / "model.onnx"
    path.write_bytes(FOREIGN[phrase])
    assert phrase in refusal(path)


def test_a_model_is_not_mistaken_for_another_format(tmp_path):
    proto = weighted()
    proto.producer_name = "ORTModule"
    assert read_model(save(proto, tmp_path / "weights.safetensors")).graph.size == 1


def test_a_cut_anywhere_is_called_one(tmp_path):
    proto = weighted(size=4)
    del proto.opset_import[1:]
    content, path = proto.SerializeToString(), tmp_path / "m.onnx"
    for size in range(1, len(content)):
        path.write_bytes(content[:size])
        assert "cut short" in refusal(path)


def test_a_cut_in_skipped_data_is_noticed(tmp_path):
    path = save(everything(), tmp_path / "m.onnx")
    os.truncate(path, 10_000)
    assert "cut short" in refusal(path)


def test_paths_that_are_no_file(tmp_path):
    save(weighted(), tmp_path / "model.onnx")
    (tmp_path / "link.onnx").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    assert "did you mean" in refusal(tmp_path / "modle.onnx")
    assert "is a folder" in refusal(tmp_path)
    assert "nowhere, which doesn't exist" in refusal(tmp_path / "link.onnx")
    assert "not a regular file" in refusal(tmp_path / "pipe")


def test_a_future_opset_is_refused_in_functions_and_other_domains():
    proto = everything(8)
    proto.functions[0].opset_import.add(domain="ai.onnx.ml", version=99)
    with pytest.raises(FileError, match=r"opset 99 of ai\.onnx\.ml"):
        read_model(proto)
    header = '<ir_version: 8, opset_import: ["" : 17, "mine" : 1000]>'
    assert read_model(parse("g (float x) => (float x) {}", header)).opsets["mine"] == 1000
