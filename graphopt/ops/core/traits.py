"""What rewrites and analyses may rely on in an operator, so that none keeps a list of its own."""

from __future__ import annotations

import enum

MEASURES = ("Shape", "Size")
"""They read only their input's shape. No trait, since that holds in every opset."""


class Trait(enum.Flag):
    NONE = 0

    # Each element of the results is an element of input 0. The other inputs only say which.
    MOVES = enum.auto()
    # Each element of its result is an element of one of its operands.
    SELECTS = enum.auto()
    # Its result says only how the elements of its operands are ordered.
    COMPARES = enum.auto()
    # It gives the same in any type that holds its operands, as do those that move or compare.
    ANY_WIDTH = enum.auto()
    # On wider integers it gives the same, once the result has wrapped around again.
    WRAPS = enum.auto()
    # The element type of its input is part of what it does.
    TYPE_BOUND = enum.auto()
    # If its shapes fit, it runs on whatever numbers it gets, as elementwise operators on floats do.
    TOTAL = enum.auto()
    # The same, provided that its inputs after the first are constants.
    TOTAL_IF_FIXED = enum.auto()

    # Its `axis` attribute counts the dims of input 0.
    HAS_AXIS = enum.auto()
    # It works on each line along that axis by itself, and keeps the rank.
    ALONG_AXIS = enum.auto()
    # Input 0 and the results have a batch first, whose samples never meet. The rest are weights.
    PER_SAMPLE = enum.auto()
    # It works on each line along the last axis of input 0 by itself. The rest are weights.
    PER_LINE = enum.auto()
    # Its result is a sum of products of inputs 0 and 1.
    CONTRACTS = enum.auto()
    # An elementwise operator whose input 0 must have the result's shape already.
    BROADCASTS_ONE_WAY = enum.auto()
    # An elementwise operator of any number of inputs. Before opset 8 it didn't broadcast.
    VARIADIC = enum.auto()
    # A reduction that gives back a lone element, and can be done a few axes at a time.
    ASSOCIATIVE = enum.auto()

    # A layer of a network. Each result sums many products, so their rounding errors average out.
    LAYER = enum.auto()
    # However large its inputs, its results are of an ordinary size.
    BOUNDED = enum.auto()
    # Its results stay near its inputs in size, and need no more digits. Layers and moves do too.
    TOLERANT = enum.auto()

    # Its results are never below 0.
    NONNEGATIVE = enum.auto()
    # The sign of a result follows from the signs of its operands, and is negative only if one is.
    KEEPS_SIGN = enum.auto()
    # Each result is a sum or a mean of elements of its operands.
    SUMS = enum.auto()

    # Runtimes differ in how they round its float results, so its kernel here is only close.
    APPROXIMATE = enum.auto()
    # A change in the last place of a float input can change the result by a whole step.
    # An operator whose result is no float steps anyway, and needn't say so.
    STEPS = enum.auto()
    # Its result is the same for 0.0 and -0.0, or is a sum whose order no specification fixes.
    HIDES_ZERO_SIGN = enum.auto()
    # Its result differs by more than a zero's sign between 0.0 and -0.0.
    SHOWS_ZERO_SIGN = enum.auto()
