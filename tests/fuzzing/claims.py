"""Holding what graphopt says of shapes against a run: its facts, and what it writes."""

import numpy as np

from graphopt.inference import Inference
from graphopt.io import read_model
from graphopt.ir import TensorType
from graphopt.ops import Fact
from graphopt.symbolic import Expr, as_declared, substitute
from tests.support import check_fact


def input_sizes(model, feed):
    """By name. Of several axes with one name, the first counts."""
    sizes = {}
    for info in model.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value"):
                name = dim.dim_param or f"{info.name}_dim{axis}"
                sizes.setdefault(name, feed[info.name].shape[axis])
    return sizes


def keeps_to_names(model, feed):
    sizes = input_sizes(model, feed)
    return all(
        sizes[dim.dim_param] == feed[info.name].shape[axis]
        for info in model.graph.input
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
        if dim.dim_param
    )


class Facts:
    def __init__(self, proto, for_rewriting):
        model = read_model(proto)
        inference = Inference(model, for_rewriting=for_rewriting)
        self.facts = {value.name: inference.fact(value) for value in model.graph.values()}

    def check(self, feed, tensors):
        """Yields the float constants, which the caller compares within a tolerance."""
        known = {
            dim: size
            for name, array in feed.items()
            for dim, size in zip(self.facts[name].shape, array.shape, strict=True)
            if isinstance(dim, Expr)
        }
        sizes = {dim.name: size for dim, size in known.items() if not dim.namesake}
        for name, actual in tensors.items():
            fact = self.facts[name]
            if fact.constant is not None and actual.dtype.kind == "f":
                yield name, fact.constant.numpy()
            else:
                check_fact(name, _at_sizes(fact, actual, known), actual, sizes)


def _at_sizes(fact, actual, known):
    """With a number for each namesake. A size that only reads as a formula is taken as it comes."""

    def number(dim, size):
        if not isinstance(dim, Expr) or as_declared(dim) is dim:
            return dim
        dim = substitute(dim, known)
        return dim if as_declared(dim) is dim else known.setdefault(dim, int(size))

    if fact.shape is None or len(fact.shape) != actual.ndim or fact.constant is not None:
        return fact
    symbolic = fact.symbolic
    if symbolic is not None and symbolic.shape == actual.shape and not fact.dtype.is_float:
        numbers = list(map(number, symbolic.flat, actual.flat))
        symbolic = np.array(numbers, object).reshape(actual.shape)
    return Fact(
        TensorType(fact.dtype, tuple(map(number, fact.shape, actual.shape))), None, symbolic
    )


def check_annotations(original, model, feed, tensors):
    """Each number is right, and each name stands for one size."""
    sizes = input_sizes(model, feed)
    for info in (*model.graph.value_info, *model.graph.output):
        if info.name not in tensors or not info.type.tensor_type.HasField("shape"):
            continue
        if info in original.graph.output:
            continue  # It's the generator's own claim, which a mutation may have made untrue.
        shape = tensors[info.name].shape
        for dim, size in zip(info.type.tensor_type.shape.dim, shape, strict=True):
            stated = dim.dim_value if dim.HasField("dim_value") else size
            if dim.dim_param:
                try:
                    stated = eval(dim.dim_param, {}, sizes)
                except NameError:
                    stated = sizes.setdefault(dim.dim_param, size)
            assert stated == size, (info.name, str(dim), shape, sizes)
