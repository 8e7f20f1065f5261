import errno
import itertools
import os
import random
import resource
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from io import FileIO
from pathlib import Path

import onnx
import pytest

from graphopt.findings import FileError
from graphopt.io import check_output, read_model, to_proto, write_model
from graphopt.io.atomic import Replacement
from graphopt.io.streaming import stream
from graphopt.ir.tensor import CHUNK_BYTES
from tests.io.models import WIDTH, listing, save, save_external, value, weighted, weights_of

PAIR = ["out.onnx", "out.onnx.data"]
# Their weights lie at other offsets, so a model with the other's data shows.
OLD, NEW = weighted(seed=1, count=3, size=5 * WIDTH + 1), weighted(seed=2, size=6 * WIDTH)


class Interrupted(KeyboardInterrupt):
    pass


def loaded(path):
    return weights_of(onnx.load(path)) if path.exists() else None


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def at_each_step(monkeypatch, action):
    """Have `action` run before and after everything that changes the folder."""

    def around(function):
        def step(*arguments, **options):
            action()
            result = function(*arguments, **options)
            action()
            return result

        return step

    for owner, name in [(Path, "replace"), (Path, "unlink"), (Replacement, "stage")]:
        monkeypatch.setattr(owner, name, around(getattr(owner, name)))


def prepare(folder, before):
    """The output path, with what is there before the write, and the model to write."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    out = folder / "out.onnx"
    if before == "input":
        model = read_model(save_external(OLD, out))
        model.graph.initializers = dict.fromkeys(reversed(model.graph.initializers))
        return out, model, weights_of(OLD)
    if before != "nothing":
        (save_external if before == "external" else save)(OLD, out)
    return out, read_model(NEW), weights_of(NEW)


@pytest.mark.parametrize("external", [True, False])
@pytest.mark.parametrize("before", ["nothing", "inline", "external", "input"])
def test_a_kill_at_any_step_leaves_a_whole_model(tmp_path, monkeypatch, before, external):
    out, model, new = prepare(tmp_path / "work", before)
    old, states = loaded(out), []
    with monkeypatch.context() as patch:
        # A kill leaves the folder just as it is at that moment.
        at_each_step(patch, lambda: states.append(contents(out.parent)))
        write_model(model, out, external_data=external)
    assert len(states) >= 6
    for index, state in enumerate(states):
        left = tmp_path / str(index)
        left.mkdir()
        for name, content in state.items():
            (left / name).write_bytes(content)
        assert loaded(left / "out.onnx") in (old, new)
        write_model(model, left / "out.onnx", external_data=True)
        assert listing(left) == PAIR
    assert loaded(out) == new
    assert listing(out.parent) == PAIR[: 1 + external]


@pytest.mark.parametrize("fault", [Interrupted(), OSError(errno.ENOSPC, "No space left")], ids=repr)
@pytest.mark.parametrize("before", ["nothing", "external", "input"])
def test_a_fault_at_any_step_leaves_a_whole_model(tmp_path, monkeypatch, before, fault):
    for failing in itertools.count():
        out, model, new = prepare(tmp_path / "work", before)
        old, steps = loaded(out), itertools.count(-failing)

        def fail(steps=steps):
            if next(steps) == 0:
                raise fault

        with monkeypatch.context() as patch:
            at_each_step(patch, fail)
            try:
                write_model(model, out, external_data=True)
            except (Interrupted, FileError):
                assert loaded(out) in (old, new)
            else:
                assert loaded(out) == new
        if next(steps) <= 0:
            break
        if failing:  # The first step is the removal of the file that probes the folder.
            assert not list(out.parent.glob(".*.tmp"))
    assert failing > 6


@pytest.mark.parametrize("external", [True, False])
def test_a_full_disk_changes_nothing(tmp_path, external):
    model = read_model(save(NEW, tmp_path / "in.onnx"))
    out = save_external(OLD, tmp_path / "out.onnx")
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) is signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, limits[1]))
    try:
        with pytest.raises(FileError, match="free some space"):
            write_model(model, out, external_data=external)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("saver", [save, save_external])
def test_writing_over_the_input_again_and_again_gives_the_same_files(tmp_path, saver):
    out = saver(OLD, tmp_path / "out.onnx")
    model = read_model(out)
    write_model(model, out)
    first = contents(tmp_path)
    for again in (lambda: model, lambda: read_model(out)):
        write_model(again(), out)
        assert contents(tmp_path) == first
    assert loaded(out) == weights_of(to_proto(model)) == weights_of(OLD)


def test_the_inputs_data_is_safe_even_under_the_outputs_name(tmp_path):
    source = save_external(OLD, tmp_path / "in.onnx", location="out.onnx.data")
    before, model = contents(tmp_path), read_model(source)
    shutil.copy(source, tmp_path / "out.onnx")
    for external in (True, True, False):
        write_model(model, tmp_path / "out.onnx", external_data=external)
        assert loaded(tmp_path / "out.onnx") == weights_of(OLD)
    with pytest.raises(FileError, match="holds the input's weights"):
        write_model(model, tmp_path / "out.onnx.data")
    assert contents(tmp_path) == {**before, "out.onnx": (tmp_path / "out.onnx").read_bytes()}


def test_a_data_file_that_the_old_output_did_not_use_is_left_alone(tmp_path):
    other = save_external(OLD, tmp_path / "other.onnx", location="out.onnx.data")
    write_model(read_model(NEW), save(NEW, tmp_path / "out.onnx"))
    assert loaded(other) == weights_of(OLD)


def test_writers_to_one_path_take_turns(tmp_path):
    models, out = [read_model(OLD), read_model(NEW)] * 6, tmp_path / "out.onnx"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda model: write_model(model, out, external_data=True), models))
    assert loaded(out) in (weights_of(OLD), weights_of(NEW))
    assert listing(tmp_path) == PAIR


@pytest.mark.parametrize("name", ["in.onnx", "in.onnx.data"])
@pytest.mark.parametrize("change", ["edited", "cut", "replaced"])
def test_a_source_that_changes_is_detected(tmp_path, name, change):
    source = (save if name == "in.onnx" else save_external)(OLD, tmp_path / "in.onnx")
    path = tmp_path / name
    os.utime(path, (1, 1))
    model, size = read_model(source), path.stat().st_size
    if change == "replaced":
        path.unlink()
    path.write_bytes(bytes(100 if change == "cut" else size))
    with pytest.raises(FileError, match="changed while"):
        write_model(model, tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()
    if change != "replaced":
        with pytest.raises(FileError, match="changed while"):
            value(model, "w1").initializer.numpy()


@pytest.mark.parametrize("most", [1, 4095, 1 << 30])
def test_a_write_that_the_system_cuts_short_is_continued(tmp_path, most):
    class Short(FileIO):
        def write(self, data):
            return super().write(data[: max(most, len(data) // 2)])

    # Pieces that end before, on and after the buffer's end.
    sizes = [3, CHUNK_BYTES - 3, 0, CHUNK_BYTES - 1, 2 * CHUNK_BYTES + 5]
    pieces = [random.Random(size).randbytes(size) for size in sizes]
    with Short(tmp_path / "out", "x") as file:
        stream(pieces, file)
    assert (tmp_path / "out").read_bytes() == b"".join(pieces)


def test_an_output_keeps_the_permissions_of_the_file_it_replaces(tmp_path):
    out = save_external(OLD, tmp_path / "out.onnx")
    for path in tmp_path.iterdir():
        path.chmod(0o640)
    write_model(read_model(NEW), out, external_data=True)
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o640] * 2


def test_the_output_path_is_checked(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    cases = {
        ".": "is a folder",
        "no/m.onnx": "no folder",
        "pipe": "not a regular",
        "n" * 300: "long",
    }
    for name, phrase in cases.items():
        with pytest.raises(FileError, match=phrase):
            check_output(tmp_path / name)
    check_output(tmp_path / ("n" * 255))
    assert listing(tmp_path) == ["pipe"]


def test_a_read_only_folder_is_found_before_the_work(tmp_path, monkeypatch):
    def refuse(*arguments):  # Permission bits wouldn't stop root.
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "open", refuse)
    with pytest.raises(FileError, match="Read-only file system; choose another"):
        check_output(tmp_path / "m.onnx")
