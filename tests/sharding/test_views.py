"""Every proof rests on views, so each of their operations is held against NumPy."""

import random

import numpy as np

from graphopt.ir import ArrayTensor, DType
from graphopt.placement.selections import Selection, tile
from graphopt.placement.views import Root, View, joined
from graphopt.placement.weights import read
from graphopt.symbolic import symbol

DATA = np.arange(4 * 6 * 4).reshape(4, 6, 4)
WHOLE = View.of(Root("data", DType.INT64, DATA.shape, ArrayTensor(DATA)))


def some_indices(luck, size):
    start = luck.randrange(size)
    run = range(start, luck.randint(start + 1, size + 1), luck.choice([1, 1, 2]))  # May overrun.
    return np.array(luck.choice([run, run, luck.choices(range(size), k=luck.randint(1, 4))]))


def moved(luck, view, array):
    axis = luck.randrange(array.ndim)
    match luck.choice(["transpose", "reshape", "select", "select", "expand", "join"]):
        case "transpose":
            order = luck.sample(range(array.ndim), array.ndim)
            return view.transposed(order), array.transpose(order)
        case "reshape":
            first = luck.choice([n for n in range(1, array.size + 1) if array.size % n == 0])
            array = array.reshape(luck.choice([(first, -1), (-1, 1, first), (-1,)]))
            return view.reshaped(array.shape), array
        case "expand":
            array = np.broadcast_to(array, (2, *array.shape))
            return view.expanded(array.shape), array
        case "select":
            indices = some_indices(luck, array.shape[axis])
            part = view.selected(axis, Selection.of(indices))
            assert part is None or indices.max() < array.shape[axis]
            return part, part and array.take(indices, axis)
    lists = [some_indices(luck, array.shape[axis]) % array.shape[axis] for _ in range(2)]
    parts, along = (
        [view.selected(axis, Selection.of(each)) for each in lists],
        luck.randrange(array.ndim),
    )
    if None in parts or (whole := joined(parts, along)) is None:
        return None, None
    return whole, np.concatenate([array.take(each, axis) for each in lists], along)


def test_a_view_holds_the_elements_that_numpy_gives():
    steps = 0
    for seed in range(600):
        luck, view, array = random.Random(seed), WHOLE, DATA
        for _ in range(6):
            before = view, array
            view, array = moved(luck, *before)
            if view is None:
                break
            steps += 1
            assert np.array_equal(read(view), array), seed
            if (box := view.within(before[0])) is not None:
                assert np.array_equal(before[1][np.ix_(*(s.indices() for s in box))], array), seed
    assert steps > 1200


def test_symbolic_parts_must_be_sure_to_fit_and_to_tile():
    n = symbol("n")
    rows = View.of(Root("x", DType.FLOAT, (2 * n, 4)))
    first, second = Selection.run(0, n), Selection.run(n, n)
    assert rows.selected(0, Selection.run(n + 1, n)) is None
    assert joined([rows.selected(0, first), rows.selected(0, second)], 0) == rows
    assert joined([rows.selected(0, second), rows.selected(0, first)], 0) is None
    assert tile([[second], [first]], [2 * n])
    assert not any(tile([[each] for each in parts], [2 * n]) for parts in ([first], [first] * 2))
