"""No write changes what another model computes, and none leaves data that nothing uses."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import graphopt as library
from graphopt.io import read_model, to_proto
from graphopt.io.neighbours import locations_in
from tests.commands import PROGRAM, graphopt, saved
from tests.io.models import listing, parse, refer, save, save_external, weight

pytestmark = pytest.mark.usefixtures("folder")

X = {"x": np.ones(1024, np.float32)}
UNCHANGED = ("--passes", "simplify-casts")


def layered(seed=0):
    """Optimizing drops the first weight, which moves the others."""
    model = parse("g (float[1024] x) => (float[1024] y) { h = Mul(x, a)  y = Max(h, b) }")
    names = ("unused", "a", "b")
    model.graph.initializer.extend(weight(n, (seed, i), 1024) for i, n in enumerate(names))
    return model


def computed(path):
    content = to_proto(read_model(path)).SerializeToString()
    return onnxruntime.InferenceSession(content).run(None, X)[0].tobytes()


def succeeds(*arguments):
    outcome = graphopt(*arguments)
    assert outcome.code == 0, outcome.err + outcome.out


def unused_data():
    models = Path().rglob("*.onnx*")
    used = {(model.parent / name).resolve() for model in models for name in locations_in(model)}
    return [path for path in Path().rglob("*data") if path.resolve() not in used]


@pytest.fixture
def expected(folder):
    return computed(save_external(layered(), folder / "model.onnx"))


def test_a_renamed_output_keeps_its_weights(expected):
    succeeds("run-passes", "model.onnx")
    Path("model.opt.onnx").rename("v1.onnx")
    for _ in range(3):
        succeeds("run-passes", "model.onnx", *UNCHANGED)
    assert computed("v1.onnx") == computed("model.opt.onnx") == expected
    assert not unused_data()
    Path("v1.onnx").unlink()
    succeeds("run-passes", "model.onnx")
    assert listing(Path()) == [f"model{o}.onnx{d}" for o in ("", ".opt") for d in ("", ".data")]


def test_the_same_run_gives_the_same_bytes_beside_its_renamed_output(expected):
    succeeds("run-passes", "model.onnx")
    Path("model.opt.onnx").rename("v1.onnx")
    succeeds("run-passes", "model.onnx")
    assert Path("model.opt.onnx").read_bytes() == Path("v1.onnx").read_bytes()


def copied(name):
    return shutil.copy("model.onnx", name)


def hard_link():
    os.link("model.onnx", "backup.onnx")
    return "backup.onnx"


def link_target():
    Path("model.onnx").rename("v1.onnx")
    Path("model.onnx").symlink_to("v1.onnx")
    return "v1.onnx"


def referring_to(location, path):
    model = onnx.load("model.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    onnx.save(model, path)
    return path


def linked_data():
    Path("alias.bin").symlink_to("model.onnx.data")
    return referring_to("alias.bin", "backup.onnx")


NEIGHBOURS = {
    "a copy": lambda: copied("backup.onnx"),
    "a copy of any name": lambda: copied(".before"),
    "a hard link": hard_link,
    "the target of a link": link_target,
    "linked data": linked_data,
    "another spelling": lambda: referring_to("./model.onnx.data", "backup.onnx"),
    "json": lambda: referring_to("model.onnx.data", "backup.json"),
    "protobuf text": lambda: referring_to("model.onnx.data", "backup.textproto"),
    "onnx text": lambda: referring_to("model.onnx.data", "backup.onnxtxt"),
}


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("flags", [(), ("--no-external-data",)])
@pytest.mark.parametrize("kind", NEIGHBOURS)
def test_a_run_in_place_spares_a_model_with_the_same_data(expected, kind, flags):
    other = NEIGHBOURS[kind]()
    succeeds("run-passes", "model.onnx", "-o", "model.onnx", *flags)
    assert computed(other) == computed("model.onnx") == expected


def test_a_model_in_a_subfolder_is_spared(expected):
    Path("old").mkdir()
    copied("old/model.onnx")
    Path("old/model.onnx.data").symlink_to("../model.onnx.data")
    before = Path("old/model.onnx.data").read_bytes()
    succeeds("run-passes", "model.onnx", "-o", "model.onnx")
    assert Path("old/model.onnx.data").read_bytes() == before


def test_a_model_in_the_folder_above_is_spared(folder):
    (folder / "sub").mkdir()
    above = save_external(layered(1), folder / "above.onnx", "sub/out.onnx.data")
    before = computed(above)
    succeeds("run-passes", save_external(layered(), folder / "in.onnx"), "-o", "sub/out.onnx")
    assert computed(above) == before


def test_the_renamed_original_outlives_runs_in_place(expected):
    Path("model.onnx").rename("orig.onnx")
    succeeds("run-passes", "orig.onnx", "-o", "model.onnx")
    for _ in range(2):
        succeeds("run-passes", "model.onnx", "-o", "model.onnx")
    assert computed("orig.onnx") == computed("model.onnx") == expected
    assert not unused_data()


def test_a_model_that_lacks_its_data_is_not_given_the_wrong_one(expected):
    referring_to("model.opt.onnx.data", "v1.onnx")
    succeeds("run-passes", "model.onnx")
    assert not Path("model.opt.onnx.data").exists()


@pytest.mark.parametrize(
    "command",
    [
        "infer . -o .",
        "infer . -o . --jobs 2",
        "run-passes . -o .",
        "run-passes a.onnx b.onnx -o .",
    ],
)
@pytest.mark.parametrize("location", ["a.onnx.data", "b.onnx.data", "shared.data"])
def test_models_that_share_a_data_file_are_rewritten_in_place(folder, command, location):
    models = {"b.onnx": layered(1), "a.onnx": layered(2)}
    with Path(location).open("wb") as data:
        for name, model in models.items():
            for tensor in model.graph.initializer:
                offset = data.tell()
                refer(tensor, location, offset=offset, length=data.write(tensor.raw_data))
            save(model, folder / name)
    before = list(map(computed, models))
    succeeds(*command.split())
    assert list(map(computed, models)) == before
    assert not unused_data()


def test_a_replaced_models_data_goes_unless_it_may_have_another_use(folder):
    for location, stays in [("model.onnx_data", False), ("model.safetensors", True)]:
        save_external(layered(), folder / "model.onnx", location)
        succeeds("run-passes", "model.onnx", "-o", "model.onnx")
        assert Path(location).exists() == stays


def test_saving_from_python_spares_a_copy(expected):
    copied("backup.onnx")
    result = library.optimize("model.onnx")
    for external_data in (None, False, True):
        result.save("model.onnx", external_data=external_data)
        assert computed("backup.onnx") == computed("model.onnx") == expected


@pytest.mark.parametrize("flag", ["-o", "--report"])
def test_another_models_weights_are_never_the_output(folder, flag):
    other = save_external(layered(), folder / "other.onnx", "weights.txt")
    before = computed(other)
    outcome = graphopt("infer", save(layered(1), folder / "m.onnx"), flag, "weights.txt")
    assert outcome.code == 3 and "holds the weights of" in outcome.err
    assert computed(other) == before


def test_a_result_never_replaces_another_input(folder):
    (folder / "sub").mkdir()
    models = [save(layered(i), folder / name) for i, name in enumerate(["m.onnx", "sub/m.onnx"])]
    outcome = graphopt("infer", *models, "-o", "sub")
    assert outcome.code == 2 and "would overwrite the input" in outcome.err


def test_no_rank_is_replaced_unless_all_can_be(folder):
    ranks = [save(layered(i), folder / f"rank{i}.onnx") for i in range(2)]
    result = library.optimize(ranks)
    ranks[1].write_bytes(b"changed")
    with pytest.raises(library.GraphoptError, match="changed while"):
        result.save("out")
    assert not listing(folder / "out")


def split(parts, form):
    names = ", ".join(f"p{index}" for index in range(parts))
    model = parse(f"g (float[{parts}] x) => (float[1] p0) {{ {names} = Split(x, sizes) }}")
    sizes = numpy_helper.from_array(np.ones(parts, np.int64), "sizes")
    if form == "initializer":
        model.graph.initializer.append(sizes)
    else:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["sizes"], value=sizes))
    return model


@pytest.mark.parametrize(("parts", "form"), [(128, "initializer"), (128, "node"), (8200, "node")])
def test_the_sizes_of_a_wide_split_stay_inline(folder, parts, form):
    source = save(split(parts, form), folder / "m.onnx")
    succeeds("run-passes", source, "--external-data", *UNCHANGED)
    onnx.checker.check_model("m.opt.onnx", full_check=True)
    assert not Path("m.opt.onnx.data").exists()


def test_a_shape_that_is_merged_with_an_external_twin_stays_inline(folder):
    model = parse(
        """g (float[N] x, int64[2] k) => (int64[2] z, float[?, 2] y)
        <int64[2] twin = {-1, 2}, int64[2] shape = {-1, 2}>
        { z = Add(k, twin)  y = Reshape(x, shape) }"""
    )
    Path("twin.bin").write_bytes(np.array([-1, 2], np.int64).tobytes())
    model.graph.initializer[0].ClearField("int64_data")
    refer(model.graph.initializer[0], "twin.bin")
    # By default the two would stay apart, for OpenCV.
    succeeds("run-passes", save(model, folder / "m.onnx"), "--target", "onnxruntime")
    assert len(onnx.load("m.opt.onnx").graph.initializer) == 1
    onnxruntime.InferenceSession("m.opt.onnx")


TERMINATING = """
import os, signal, graphopt.io.atomic as atomic
step = atomic.Replacement.{step}
def terminating(*arguments, **options):
    result = step(*arguments, **options)
    os.kill(os.getpid(), signal.SIGTERM)
    return result
atomic.Replacement.{step} = terminating
"""


@pytest.mark.parametrize(("step", "flags"), [("stage", ["--verify"]), ("step_aside", [])])
def test_sigterm_leaves_no_copies(expected, folder, step, flags):
    (folder / "temporary").mkdir()
    before = listing(folder)
    program = [*PROGRAM[:2], TERMINATING.format(step=step) + PROGRAM[2]]
    done = subprocess.run(
        [*program, "run-passes", "model.onnx", "-o", "model.onnx", *flags],
        env={**os.environ, "TMPDIR": str(folder / "temporary")},
    )
    assert done.returncode == -signal.SIGTERM
    assert listing(folder) == before and computed("model.onnx") == expected
    assert not list(folder.glob("temporary/graphopt*"))


@pytest.mark.parametrize(
    ("flag", "name"),
    [("--baseline", "base"), ("--ops", "ops"), ("--config", "c"), ("--input-data", "in.npz")],
)
def test_the_model_never_replaces_a_file_that_the_run_reads(flag, name):
    saved("m.onnx", "(float[2] x) => (float[2] y) { y = Neg(x) }")
    Path(name).write_text("# mine")
    outcome = graphopt("run-passes", "m.onnx", "--verify", flag, name, "-o", f"./{name}")
    assert outcome.code == 2 and "would overwrite" in outcome.err
    assert Path(name).read_text() == "# mine"


def test_a_found_configuration_and_a_baseline_from_python_are_spared_too():
    saved("m.onnx", "(float[2] x) => (float[2] y) { y = Neg(x) }")
    succeeds("infer", "m.onnx", "--report", "base.json")
    result = library.optimize("m.onnx", gates=library.Gates(baseline="base.json"))
    with pytest.raises(library.GraphoptError, match="no model"):
        result.save("base.json")
    Path("graphopt.toml").write_text("max-nodes = 5")
    assert graphopt("run-passes", "m.onnx", "-o", "graphopt.toml").code == 2


def test_a_report_never_replaces_a_model_that_the_run_does_not_read():
    saved("m.onnx", "(float[2] x) => (float[2] y) { y = Neg(x) }")
    succeeds("infer", "m.onnx", "-o", "other.json")
    assert graphopt("infer", "m.onnx", "--report", "other.json").code == 2
