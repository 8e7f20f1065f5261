"""Each case runs in a child process, under a cap on its memory, time and open files."""

import os
import resource
import signal
import sys
import traceback
from functools import wraps
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from graphopt.findings import FileError
from graphopt.io import limits, read_model, to_proto, wire, write_model
from graphopt.ir import DType, RecipeTensor, Value
from tests.io.models import parse, refer, save, save_external, sparse, weighted, weights_of

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="caps memory as only Linux can"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

SPARE_BYTES = 64 << 20
FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]> '


def capped(test):
    @wraps(test)
    def run(*arguments, **options):
        if child := os.fork():
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
            return
        try:
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
            opened = len(list(Path("/proc/self/fd").iterdir()))
            resource.setrlimit(resource.RLIMIT_NOFILE, (opened + 100,) * 2)
            signal.alarm(60)
            test(*arguments, **options)
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)
        os._exit(0)

    return run


def nested(depth):
    proto = parse("g (float[1] x) => (float[1] x) {}")
    graph = proto.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="Foo").attribute.add(name="body", type=5).g
    graph.output.append(helper.make_tensor_value_info("x", 1, [1]))
    return proto


def calls(depth, body):
    """f0 calls f1 and so on, each as `body` says."""
    text = "g (float x) => (float y) { y = local.f0<g = g () => (float q) { q = Neg(x) }>(x) }"
    for level in range(depth):
        inner = f"local.f{level + 1}" if level < depth - 1 else "Foo"
        text += f"{FUNCTION} f{level} <g> (v) => (r) {{ {body.replace('NEXT', inner)} }}"
    return parse(text)


@capped
def test_subgraph_depth(tmp_path):
    deepest = nested(limits.MAX_SUBGRAPH_DEPTH)
    assert to_proto(read_model(save(deepest, tmp_path / "m.onnx"))) == deepest
    for depth in (limits.MAX_SUBGRAPH_DEPTH + 1, 40):
        for source in (nested(depth), save(nested(depth), tmp_path / "m.onnx")):
            with pytest.raises(FileError, match="nested past the limit of 30"):
                read_model(source)
    graph = b""
    for _ in range(5000):
        graph = wire.delimited(1, wire.delimited(5, wire.delimited(6, graph)))
    (tmp_path / "m.onnx").write_bytes(b"\x08\x08" + wire.delimited(7, graph))
    with pytest.raises(FileError, match="nested past the limit of 30"):
        read_model(tmp_path / "m.onnx")


TWICE = """r = NEXT<
    g = g () => (float t) { t = If<then_branch: graph = @g, else_branch: graph = @g>(v) }
>(v)"""


@pytest.mark.parametrize(
    ("depth", "body", "phrase"),
    [
        (3, "a = NEXT(v)  r = local.f0(a)", "calls itself .*f2 -> f0"),
        (limits.MAX_CALL_DEPTH + 1, "r = NEXT(v)", "calls are nested past the limit"),
        (2000, "r = NEXT(v)", "calls are nested past the limit"),
        (40, "a = NEXT(v)  r = NEXT(a)", "expand past the limit of 1,000,000"),
        (22, TWICE, "expand past the limit"),
        (40, "r = Foo<body = b () => (float t) { t = NEXT(v) }>(v)", "subgraphs are nested"),
    ],
)
@capped
def test_functions_past_a_limit(depth, body, phrase):
    proto = calls(depth, body)
    for _ in range(2):
        with pytest.raises(FileError, match=phrase):
            read_model(proto)
        proto.functions.reverse()


@capped
def test_functions_within_the_limits():
    assert not read_model(calls(limits.MAX_CALL_DEPTH, "r = NEXT(v)")).findings
    assert not read_model(calls(17, "a = NEXT(v)  r = NEXT(a)")).findings


@capped
def test_a_huge_sparse_tensor_is_never_made_dense():
    proto = parse("g () => (float y) { y = Neg(w) }")
    proto.graph.sparse_initializer.append(sparse("w", [1], [5], [2**20, 2**20]))
    model = read_model(proto)
    (tensor,) = (value.initializer for value in model.graph.initializers)
    assert not tensor.available
    assert tensor.fingerprint()
    assert to_proto(model) == proto


@capped
def test_weights_larger_than_memory_pass_through(tmp_path):
    size, proto = 2 * SPARE_BYTES, weighted(count=1, size=1)
    proto.graph.initializer[0].dims[0] = size // 4
    refer(proto.graph.initializer[0], "w")
    with (tmp_path / "w").open("wb") as file:
        file.seek(size - 4)
        file.write(b"last")
    model = read_model(save(proto, tmp_path / "in.onnx"))
    for index in range(12):
        recipe = RecipeTensor(DType.UINT8, (8 << 20,), lambda: np.zeros(8 << 20, np.uint8))
        model.graph.add_initializer(Value(f"recipe{index}"), recipe)
    write_model(model, tmp_path / "inline.onnx", external_data=False)
    first, second = (
        next(iter(read.graph.initializers)).initializer
        for read in (model, read_model(tmp_path / "inline.onnx"))
    )
    (tmp_path / "inline.onnx").unlink()
    assert second.read(size - 4, 4) == b"last"
    assert first.same_data(second)


@capped
def test_a_huge_file_that_is_cut_short_is_not_read(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.write(b"\x08\x08" + wire.header(7, 2**31 - 100))
        file.truncate(2**30)
    with pytest.raises(FileError, match="cut short"):
        read_model(tmp_path / "m.onnx")


@capped
def test_more_data_files_than_a_process_may_open(tmp_path):
    proto = weighted(count=300, size=300)
    source = save_external(proto, tmp_path / "in.onnx", all_tensors_to_one_file=False)
    write_model(read_model(source), tmp_path / "out.onnx")
    assert weights_of(onnx.load(tmp_path / "out.onnx")) == weights_of(proto)
