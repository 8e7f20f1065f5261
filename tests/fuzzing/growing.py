"""Adding one random motif to a graph."""

from tests.fuzzing.builder import MOTIFS
from tests.fuzzing.sizes import most_elements, size_in

_MOST_TENSORS = 120


def grow(b, x):
    """The result of a motif on x, or x if there is none to go on from."""
    if len(b.tensors) > _MOST_TENSORS or not is_handy(x):
        return x
    suited = [(function, weight) for function, weight, suits in MOTIFS if suits(b, x)]
    functions, weights = zip(*suited, strict=True)
    # Favouring a few motifs in each graph makes those meet themselves and each other.
    weights = [weight * (8 if f in b.favourites else 1) for f, weight in suited]
    return b.choices(functions, weights)[0](b, x) or x


def is_handy(x):
    """Small enough, and with elements in the first trial."""
    return x.rank <= 5 and most_elements(x.shape) <= 3000 and all(size_in(0, d) for d in x.shape)
