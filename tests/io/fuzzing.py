"""Holds the reader against protobuf's own parser, on seeded mutations of model files.

python -m tests.io.fuzzing COUNT [FIRST_SEED]
"""

import faulthandler
import random
import sys
import tempfile
import traceback
from collections import Counter
from functools import cache
from pathlib import Path
from unittest import mock

from google.protobuf.message import DecodeError
from onnx import ModelProto
from onnx.parser import parse_model

import graphopt
from graphopt.findings import Code, FileError, GraphoptError, InternalError
from graphopt.io import read_model, scanner, to_proto, wire, write_model
from graphopt.io.files import SourceFile
from graphopt.ir import Tensor, violations
from tests.io.models import everything, weighted

ROOT = Path(__file__).parents[2]
EDGES = [0, 1, 2, 7, 0x7F, 0x80, 0xFF, 2**31 - 1, 2**31, 2**32 + 1, 2**63, 2**64 - 1]


@cache
def samples():
    """Half of the picks have a tensor in every place, and half have all kinds of operators."""
    real = [
        parse_model(path.read_text()).SerializeToString()
        for path in sorted(ROOT.glob("tests/data/traps/*.onnxtxt"))
    ]
    made = [everything(6), everything(40), weighted(size=40)]
    return [model.SerializeToString() for model in made], [c for c in real if len(c) < 4000]


def split(content):
    """The fields as (tag, content, all of it), or None if these bytes are no message."""
    fields, at = [], 0
    try:
        while at < len(content):
            head = at
            tag, start = wire.read_varint(content, at)
            number, at = wire.read_varint(content, start) if tag & 7 in (0, 2) else (0, start)
            start = at if tag & 7 == wire.DELIMITED else start
            at += {0: 0, 1: 8, 2: number, 5: 4}[tag & 7]
            fields.append((tag, content[start:at], content[head:at]))
    except (IndexError, KeyError):
        return None
    return fields if at == len(content) else None


def padded(number, rng):
    encoded = wire.varint(number)
    return encoded[:-1] + bytes([encoded[-1] | 0x80, *[0x80] * rng.randrange(9), 0])


def mutate_bytes(content, rng):
    at, span = rng.randrange(len(content) + 1), rng.choice([1, 1, 2, 8, 50])
    before, inside, after = content[:at], content[at : at + span], content[at + span :]
    flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in inside)
    edge = wire.varint(rng.choice(EDGES))
    middle = rng.choice([flipped, flipped, rng.randbytes(span), edge, inside * 2, b"", None])
    return before if middle is None else before + middle + after


def mutate_fields(content, rng):
    """Change one field at some depth, and keep the lengths around it right."""
    fields = split(content)
    if not fields:
        return mutate_bytes(content, rng)

    def encode(tag, body, tag_bytes=wire.varint, size_bytes=wire.varint):
        size = size_bytes(len(body)) if tag & 7 == wire.DELIMITED else b""
        return tag_bytes(tag) + size + body

    parts = [encode(tag, body) for tag, body, _ in fields]
    (index,) = rng.choices(range(len(parts)), [len(part) + 4 for part in parts])
    tag, body, _ = fields[index]
    if tag & 7 == wire.DELIMITED and rng.random() < 0.8:
        parts[index] = encode(tag, mutate_fields(body, rng))
    elif tag & 7 == wire.VARINT and rng.random() < 0.7:
        parts[index] = encode(tag, wire.varint(rng.choice([*EDGES, *range(30)])))
    elif rng.random() < 0.2:
        parts.insert(rng.randrange(len(parts)), parts.pop(index))
    else:
        group = 99 << 3 | wire.GROUP
        parts[index] = rng.choice(
            [
                b"",
                parts[index] * 2,
                parts[index] + encode(tag, mutate_fields(body, rng)),
                encode(rng.randrange(1, 27) << 3 | tag & 7, body),
                encode(tag ^ rng.randrange(1, 8), body),
                encode(tag, body, tag_bytes=lambda number: padded(number, rng)),
                encode(tag, body, size_bytes=lambda number: padded(number, rng)),
                wire.varint(group) + parts[index] + wire.varint(group + 1),
            ]
        )
    return b"".join(parts)


def mutant(seed):
    rng = random.Random(seed)
    content = rng.choice(rng.choice(samples()))
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        content = (mutate_bytes if rng.random() < 0.25 else mutate_fields)(content, rng)
    return content


def restore(content, regions):
    """Undo the scanner's work by other means than the writer's."""
    parts = []
    for tag, body, whole in split(content):
        if body in regions:
            file, offset, length, field, _ = regions[body]
            parts.append(wire.delimited(field, file.read(offset, length)))
        elif any(stub in body for stub in regions):
            parts.append(wire.delimited(tag >> 3, restore(body, regions)))
        else:
            parts.append(whole)
    return b"".join(parts)


def parsed(content):
    try:
        return ModelProto.FromString(content)
    except DecodeError:
        return None


def canonical(proto):
    """As bytes, NaN equals itself."""
    return proto and proto.SerializeToString()


def attempt(source):
    try:
        return read_model(source)
    except FileError:
        return None


def data_of(model):
    graphs = [model.graph, *(function.body for function in model.functions)]
    found = [v.initializer for graph in model.graph.graphs() for v in graph.initializers]
    found += [a for graph in graphs for node in graph.walk() for a in node.attributes.values()]
    tensors = [t for t in found if isinstance(t, Tensor) and t.available and t.size < 10_000]
    return [(t.dtype, t.shape, t.numpy().tobytes() if t.dtype.bits else None) for t in tensors]


def run_commands(path):
    """Whatever the model, a command gives a report or an error that is meant for the user."""
    for command in (graphopt.infer, graphopt.optimize):
        try:
            result = command(path)
            result.report.variables  # noqa: B018 (computed on demand)
            result.to_proto()
        except GraphoptError as error:
            if isinstance(error, InternalError):
                raise


def check(seed, folder):
    """Assert that graphopt takes the mutant as protobuf does. Returns what became of it."""
    content, path = mutant(seed), folder / "mutant.onnx"
    path.write_bytes(content)
    expected = parsed(content)
    large = random.Random(seed).choice([1, 8, 20, 100])  # So that small files are scanned too.
    try:
        skeleton, regions = scanner.scan(SourceFile(path), large)
    except scanner.Malformed:
        assert expected is None
    else:
        proto = parsed(bytes(skeleton))
        assert (proto is None) == (expected is None)
        if proto and regions:
            assert canonical(parsed(restore(bytes(skeleton), regions))) == canonical(expected)

    with mock.patch.object(scanner, "LARGE_BYTES", large):
        model = attempt(path)
    if expected is None:
        assert model is None
        return "malformed"
    reference = attempt(expected)
    if model is None:
        assert reference is None or not expected.opset_import
        return "refused"
    assert data_of(model) == data_of(reference)
    assert model.findings == reference.findings or model.storage.external.problems
    write_model(model, folder / "out.onnx")
    written = parsed((folder / "out.onnx").read_bytes())
    assert canonical(written) == canonical(to_proto(reference))
    if all(finding.code not in (Code.UNSORTED_NODES, Code.TIDIED) for finding in model.findings):
        assert canonical(written) == canonical(expected)
    run_commands(path)
    if any(finding.severity == "error" for finding in model.findings):
        return "has errors"
    assert not list(violations(model.graph))
    return "read"


def main(count, first=0):
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                outcomes[check(seed, Path(folder))] += 1
            except Exception:
                outcomes["FAILED"] += 1
                print(f"seed {seed}: {traceback.format_exc(limit=-3)}", flush=True)
    print(", ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common()))
    return 1 if outcomes["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
