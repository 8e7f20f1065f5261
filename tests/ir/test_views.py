import numpy as np
import pytest

from graphopt.ir import ArrayTensor, DType, tensor, views
from graphopt.ir.views import JoinedTensor, MappedTensor, ReshapedTensor, TransposedTensor

DATA = np.random.default_rng(0).random((6, 7, 9), np.float32)
SOURCE = ArrayTensor(DATA)


def by_row(rows, first):
    return rows * np.arange(first, first + len(rows), dtype=np.float32)[:, None]


CASES = {
    "reshaped": (ReshapedTensor(SOURCE, (42, 9)), DATA.reshape(42, 9)),
    "narrowed": (
        MappedTensor(SOURCE, DType.FLOAT16, 1, lambda rows, first: rows),
        DATA.astype(np.float16),
    ),
    "scaled": (
        MappedTensor(SOURCE, DType.FLOAT, 63, by_row),
        DATA * np.arange(6, dtype=np.float32)[:, None, None],
    ),
    "transposed": (TransposedTensor(SOURCE, (2, 0, 1)), DATA.transpose(2, 0, 1)),
    "rows transposed": (TransposedTensor(SOURCE, (0, 2, 1)), DATA.transpose(0, 2, 1)),
    "transposed twice": (
        TransposedTensor(TransposedTensor(SOURCE, (2, 0, 1)), (0, 2, 1)),
        DATA.transpose(2, 1, 0),
    ),
    "stacked": (JoinedTensor([SOURCE, ArrayTensor(-DATA)], 0), np.concatenate([DATA, -DATA])),
    "joined": (
        JoinedTensor([SOURCE, ArrayTensor(-DATA[:, :2])], 1),
        np.concatenate([DATA, -DATA[:, :2]], 1),
    ),
}


@pytest.mark.parametrize("chunk_bytes", [40, 600])
@pytest.mark.parametrize(("view", "expected"), CASES.values(), ids=CASES)
def test_every_way_to_read_a_view_agrees(view, expected, chunk_bytes, monkeypatch):
    monkeypatch.setattr(tensor, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(views, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(views, "SLAB_BYTES", 400)
    raw = expected.tobytes()
    np.testing.assert_array_equal(view.numpy(), expected, strict=True)
    assert b"".join(view.chunks()) == raw
    assert view.read(251, 300) == raw[251:551]
    assert view.read(len(raw) - 5, 99) == raw[-5:]
    assert view.same_data(ArrayTensor(expected))
    changed = expected.copy()
    changed.flat[100] += 1
    assert not view.same_data(ArrayTensor(changed))
