import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

from graphopt.findings import Code, FileError
from graphopt.io import read_model, require_weights, stored_size, to_proto, wire, write_model
from graphopt.ir import ArrayTensor, Value
from tests.io.models import (
    WIDTH,
    everything,
    listing,
    refer,
    save,
    save_external,
    value,
    weight,
    weighted,
    weights_of,
)


def references(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    return {t.name: {e.key: e.value for e in t.external_data} for t in tensors if t.external_data}


def referring(folder, location, **entries):
    proto = weighted(count=1)
    refer(proto.graph.initializer[0], location, **entries)
    return save(proto, folder / "m.onnx")


def test_data_is_read_at_any_offset_from_several_files_and_written_to_one(tmp_path):
    proto, expected = weighted(count=3), weights_of(weighted(count=3))
    (tmp_path / "in" / "sub").mkdir(parents=True)
    (tmp_path / "in/a.bin").write_bytes(b"odd" + expected["w1"] + expected["w0"])
    (tmp_path / "in/sub/β").write_bytes(expected["w2"])
    refer(proto.graph.initializer[0], "a.bin", offset=3 + 4 * WIDTH, length=4 * WIDTH)
    refer(proto.graph.initializer[1], "./sub/../a.bin", offset=3)
    refer(proto.graph.initializer[2], "sub/β", checksum="0")
    model = read_model(save(proto, tmp_path / "in/m.onnx"))
    assert stored_size(model) == proto.ByteSize() + 12 * WIDTH + 3
    assert weights_of(to_proto(model)) == expected
    size = write_model(model, tmp_path / "out.onnx")
    shutil.rmtree(tmp_path / "in")
    assert listing(tmp_path) == ["out.onnx", "out.onnx.data"]
    assert size == sum(path.stat().st_size for path in tmp_path.iterdir())
    assert weights_of(onnx.load(tmp_path / "out.onnx")) == expected


def test_all_large_tensors_move_out_on_request_and_the_model_still_runs(tmp_path):
    proto, out = everything(3 * WIDTH + 2), tmp_path / "out.onnx"
    write_model(read_model(save(proto, tmp_path / "in.onnx")), out, external_data=True)
    assert set(references(out)) == {"raw", "floats", "halves", "doubles", "longs"}
    assert all(int(entry["offset"]) % 4096 == 0 for entry in references(out).values())
    assert out.stat().st_size < proto.graph.sparse_initializer[0].ByteSize() + 3000
    sessions = [onnxruntime.InferenceSession(path) for path in (tmp_path / "in.onnx", out)]
    for condition in (True, False):
        feeds = {"x": np.ones(3 * WIDTH + 2, np.float32), "c": np.array(condition)}
        np.testing.assert_array_equal(*(session.run(None, feeds) for session in sessions))


def test_each_tensor_stays_where_it_was_and_new_ones_follow_the_habit(tmp_path):
    proto = onnx.load(save_external(weighted(), tmp_path / "in.onnx"), load_external_data=False)
    proto.graph.initializer.append(weight("inline"))
    for source, expected in [(proto, {"w0", "w1", "large"}), (weighted(), set())]:
        model = read_model(save(source, tmp_path / "in.onnx"))
        model.graph.add_initializer(Value("large"), ArrayTensor(np.ones(WIDTH)))
        model.graph.add_initializer(Value("small"), ArrayTensor(np.ones(4)))
        write_model(model, tmp_path / "out.onnx")
        assert set(references(tmp_path / "out.onnx")) == expected


def test_shared_bytes_stay_shared(tmp_path):
    proto = weighted(count=5)
    (tmp_path / "w").write_bytes(weight("").raw_data)
    for tensor in proto.graph.initializer:
        refer(tensor, "w")
    write_model(read_model(save(proto, tmp_path / "in.onnx")), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").stat().st_size == 4 * WIDTH


def test_the_data_of_training_graphs_moves_too(tmp_path):
    proto = weighted(size=1)
    (tmp_path / "w").write_bytes(weight("").raw_data)
    proto.training_info.add().algorithm.initializer.append(weight("moment"))
    refer(proto.training_info[0].algorithm.initializer[0], "w")
    write_model(read_model(save(proto, tmp_path / "in.onnx")), tmp_path / "out.onnx")
    (tmp_path / "w").unlink()
    (info,) = to_proto(read_model(tmp_path / "out.onnx")).training_info
    assert info.algorithm.initializer[0].raw_data == weight("").raw_data


def test_past_the_size_of_a_message_weights_move_out_by_themselves(tmp_path, monkeypatch):
    model = read_model(save(weighted(), tmp_path / "in.onnx"))
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 20_000)
    with pytest.raises(FileError, match="2 GB; save it to a file"):
        to_proto(model)
    with pytest.raises(FileError, match="2 GB; let its weights be external"):
        write_model(model, tmp_path / "out.onnx", external_data=False)
    write_model(model, tmp_path / "out.onnx")
    assert set(references(tmp_path / "out.onnx")) == {"w0", "w1"}


@pytest.mark.parametrize(
    ("content", "phrase"),
    [(None, "is missing"), (bytes(100), "cut short"), (b"version https://git-lfs", "git lfs pull")],
)
def test_absent_weights_are_a_warning_until_they_are_required(tmp_path, content, phrase):
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    model = read_model(referring(tmp_path, "w.bin"))
    (finding,) = model.findings
    assert (finding.code, finding.severity) == (Code.MISSING_EXTERNAL_DATA, "warning")
    assert str(tmp_path / "w.bin") in finding.message
    tensor = value(model, "w0").initializer
    assert (tensor.available, tensor.shape) == (False, (WIDTH,))
    for action in (lambda: require_weights(model), tensor.numpy):
        with pytest.raises(FileError, match=phrase):
            action()
    write_model(model, tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "m.onnx").read_bytes()


def test_the_data_file_never_passes_for_a_missing_one(tmp_path):
    proto = weighted()
    refer(proto.graph.initializer[0], "out.onnx.data")
    model = read_model(save(proto, tmp_path / "in.onnx"))
    write_model(model, tmp_path / "out.onnx", external_data=True)
    found = read_model(tmp_path / "out.onnx").graph.initializers
    assert [v.initializer.available for v in found] == [False, True]


def test_a_proto_has_no_folder_to_read_from(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto = onnx.load(save_external(weighted(), tmp_path / "m.onnx"), load_external_data=False)
    with pytest.raises(FileError, match="pass the model's path"):
        require_weights(read_model(proto))


@pytest.mark.parametrize(
    "location",
    [
        "{root}/private",
        "../private",
        "a/../../private",
        "..\\private",
        "C:\\x",
        "link",
        "up/private",
    ],
)
def test_data_outside_the_models_folder_is_refused(tmp_path, location):
    folder = tmp_path / "model"
    (folder / "a").mkdir(parents=True)
    (tmp_path / "private").write_bytes(bytes(4 * WIDTH))
    (folder / "link").symlink_to("../private")
    (folder / "up").symlink_to("..")
    with pytest.raises(FileError, match="outside the model's folder"):
        read_model(referring(folder, location.format(root=tmp_path)))


@pytest.mark.parametrize(
    ("location", "entries", "phrase"),
    [
        ("", {}, "names no file"),
        (".", {}, "not a regular file"),
        ("w", {"offset": -4}, "invalid reference"),
        ("w", {"offset": "x"}, "invalid reference"),
        ("w", {"length": 8}, "but has 8"),
    ],
)
def test_invalid_references(tmp_path, location, entries, phrase):
    with pytest.raises(FileError, match=phrase):
        read_model(referring(tmp_path, location, **entries))


@pytest.mark.parametrize("shared_store", [False, True])
def test_the_hugging_face_cache_is_ordinary_input(tmp_path, shared_store):
    repository = tmp_path / "hub/models--org--name"
    snapshot = repository / "snapshots/0123/onnx"
    snapshot.mkdir(parents=True)
    (repository / "blobs").mkdir()
    save_external(weighted(), snapshot / "model.onnx")
    for path, blob in zip(list(snapshot.iterdir()), ["aa11", "bb22"], strict=True):
        path.rename(repository / "blobs" / blob)
        path.symlink_to(f"../../../blobs/{blob}")
        if shared_store:
            (tmp_path / "hub/blobs" / blob[:2]).mkdir(parents=True)
            (repository / "blobs" / blob).rename(tmp_path / "hub/blobs" / blob[:2] / blob)
            (repository / "blobs" / blob).symlink_to(f"../../blobs/{blob[:2]}/{blob}")
    (tmp_path / "shortcut.onnx").symlink_to(snapshot / "model.onnx")
    for path in (snapshot / "model.onnx", tmp_path / "shortcut.onnx"):
        assert weights_of(to_proto(read_model(path))) == weights_of(weighted())

    blobs = {path: path.read_bytes() for path in (repository / "blobs").iterdir()}
    model = read_model(snapshot / "model.onnx")
    model.graph.add_initializer(value(model, "w0"), ArrayTensor(np.ones(WIDTH, np.float32)))
    write_model(model, snapshot / "model.onnx")
    assert {path: path.read_bytes() for path in blobs} == blobs
    assert onnx.load(snapshot / "model.onnx").graph.initializer[0].data_type == TensorProto.FLOAT
