"""Dims as the generator knows them: by their size in each trial, with no algebra to get wrong."""

import functools
import itertools
import math
import operator

TRIALS = 6


class Varying(tuple):
    """A size for each trial. One that is the same in all of them is a plain int instead."""

    def __add__(self, other):
        return by_trial(operator.add, self, other)

    def __sub__(self, other):
        return by_trial(operator.sub, self, other)

    def __mul__(self, other):
        return by_trial(operator.mul, self, other)

    def __floordiv__(self, other):
        return by_trial(operator.floordiv, self, other)

    __radd__, __rmul__ = __add__, __mul__


def size_in(trial, dim):
    return dim if is_fixed(dim) else dim[trial]


def sizes_in(trial, dims):
    return [size_in(trial, dim) for dim in dims]


def is_fixed(*dims):
    return not any(isinstance(dim, Varying) for dim in dims)


def varying(sizes):
    sizes = [int(size) for size in sizes]
    return sizes[0] if len(set(sizes)) == 1 else Varying(sizes)


def by_trial(function, *dims):
    return varying(function(*sizes_in(trial, dims)) for trial in range(TRIALS))


def most_elements(shape):
    return max(math.prod(sizes_in(trial, shape)) for trial in range(TRIALS))


def broadcast(*shapes):
    def wider(a, b):
        return a if b == 1 or a == b else by_trial(lambda x, y: y if x == 1 else x, a, b)

    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(functools.reduce(wider, column) for column in columns)[::-1]


def with_dim(shape, axis, *dims):
    """The shape with these dims, perhaps none, in the place of one."""
    axis %= len(shape)
    return (*shape[:axis], *dims, *shape[axis + 1 :])
