"""Operators that generate text by running a decoder, and their helpers."""

from __future__ import annotations

from graphopt.ir import ABSENT, DType, Shape
from graphopt.ops.core.operands import expect, positive, size_from
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import Effect, Result, like, shape_rule


def _score_dtype(op: Site) -> DType:
    """That of the penalties."""
    given = (fact.dtype for fact in op.facts[1:] if fact.dtype.is_float)
    return next(given, DType.UNDEFINED)


@shape_rule("com.microsoft::GreedySearch", dtype=DType.INT32)
@shape_rule("com.microsoft::Sampling", dtype=[DType.INT32, _score_dtype], effect=Effect.RANDOM)
def single_search(op: Site, ids: Shape) -> list[Result]:
    op.rank(ids, "input_ids", 2, 2)
    return [(ids[0], size_from(op, 1, "max_length", 1)), _unstated(op, 1, 2)]


@shape_rule(
    "com.microsoft::BeamSearch",
    "com.microsoft::WhisperBeamSearch",
    dtype=[DType.INT32, _score_dtype, _score_dtype, DType.FLOAT, _score_dtype],
)
def beam_search(op: Site, ids: Shape) -> list[Result]:
    op.rank(ids, "the input", 2, 3)
    kept = (ids[0], size_from(op, 4, "num_return_sequences", 1))
    sequences = (*kept, size_from(op, 1, "max_length", 2))
    return [sequences, kept, _unstated(op, 2, 4), _unstated(op, 3, 5), ids[:1]]


@shape_rule("com.microsoft::NGramRepeatBlock", dtype=like(1))
def ngram_repeat_block(op: Site, ids: Shape, scores: Shape) -> Shape:
    op.rank(scores, "the scores", 2, 2)
    expect(op, 0, "input_ids", scores[0], None)
    return scores


@shape_rule("com.microsoft::BifurcationDetector")
def bifurcation_detector(op: Site, source: Shape, current: Shape, index: Shape) -> list[Result]:
    """The tokens so far, and the predicted ones up to the first that differs from the source."""
    if op.fact(3) is None:
        return [current, index]
    return [(op.data_dependent(0),), index]


@shape_rule("com.microsoft::DynamicTimeWarping", dtype=DType.INT32)
def dynamic_time_warping(op: Site, costs: Shape) -> Shape:
    op.rank(costs, "the input", 2, 3)
    return (2, op.data_dependent(1, hi=costs[-2] + costs[-1]))


@shape_rule("com.microsoft::NGramHashMapping")
def ngram_hashes(op: Site, ids: Shape) -> list[Result]:
    op.rank(ids, "input_ids", 2, 2)
    history, heads = _ngrams(op)
    return [(*ids, heads), (ids[0], history)]


@shape_rule("com.microsoft::VarlenNGramHashMapping", dtype=[None, None, DType.INT32])
def packed_ngram_hashes(
    op: Site, ids: Shape, multipliers: Shape, sizes: Shape, offsets: Shape
) -> list[Result]:
    op.rank(ids, "input_ids", 1, 1)
    op.rank(offsets, "cumulative_sequence_length", 1, 1)
    (history, heads), batch = _ngrams(op), op.size(offsets[0] - 1)
    state = (batch, history)
    return [(*ids, heads), state, state, (batch, op.attr("state_update_capacity", 0), history)]


def _ngrams(op: Site) -> tuple[int, int]:
    """How many earlier tokens a hash reads, and how many hashes a token gets."""
    history = positive(op, "max_ngram_size") - 1
    return history, history * positive(op, "n_head_per_ngram")


def _unstated(op: Site, output: int, rank: int) -> Shape | None:
    """Sizes that depend on the decoder, such as its vocabulary and the steps that it takes."""
    if output >= len(op.node.outputs) or op.node.outputs[output] is ABSENT:
        return None
    return tuple(op.data_dependent(axis, output=output) for axis in range(rank))
