"""Models whose weights are too many to spell out."""

import numpy as np
from onnx import numpy_helper

from tests.support import parse


def weighted(text, opset=18, dtype=np.float32, **weights):
    """Each weight is an array, or the shape of a random one with elements from 0.5 to 1.5."""
    model, rng = parse(text, opset), np.random.default_rng(0)
    for name, given in weights.items():
        data = rng.uniform(0.5, 1.5, given).astype(dtype) if isinstance(given, tuple) else given
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(data), name))
    return model
