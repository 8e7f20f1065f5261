"""Operators on strings."""

from __future__ import annotations

from graphopt.ir import DType, Shape
from graphopt.ops.core.operands import listed
from graphopt.ops.core.site import Site
from graphopt.ops.core.table import Result, shape_rule
from graphopt.symbolic import INT64_MAX, bounds, maximum, product


@shape_rule("StringConcat")
def string_concat(op: Site, a: Shape, b: Shape) -> Shape:
    return op.broadcast(a, b)


@shape_rule("RegexFullMatch")
def regex_full_match(op: Site, x: Shape) -> Shape:
    return x


@shape_rule("StringSplit")
def string_split(op: Site, x: Shape) -> list[Result]:
    splits = op.attr("maxsplit", -1)
    most = splits + 1 if 0 <= splits < INT64_MAX else INT64_MAX
    return [(*x, op.data_dependent(len(x), hi=most)), x]


@shape_rule("StringNormalizer")
def string_normalizer(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 1, 2)
    most = maximum(x[-1], 1)  # One empty string stands for none.
    if not op.attr("stopwords"):
        return (*x[:-1], most)
    return (*x[:-1], op.data_dependent(len(x) - 1, lo=1, hi=most))


@shape_rule("TfIdfVectorizer")
def tf_idf_vectorizer(op: Site, x: Shape) -> Shape:
    op.rank(x, "the input", 0, 2)
    indexes = listed(op, "ngram_indexes")
    return (*x[:-1], max(indexes, default=-1) + 1)


@shape_rule("com.microsoft::Tokenizer", dtype=DType.STRING)
def tokenizer(op: Site, x: Shape) -> Shape | None:
    op.rank(x, "the input", 1, 2)
    if bounds(product(x))[0] == 0:
        return None  # An empty input gets no axis for tokens.
    return (*x, op.data_dependent(len(x)))
