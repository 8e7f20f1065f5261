"""The steps for adding an operator work as the docs give them."""

import re

from graphopt.ops import OPERATORS, Trait
from tests.inference.models import ROOT
from tests.support import assert_infers


def test_the_example_operator_is_inferred_and_folded(monkeypatch):
    monkeypatch.delitem(OPERATORS, "Det")
    steps = (ROOT / "docs" / "inference.md").read_text("utf-8").partition("## Adding an operator")
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", steps[2], re.DOTALL | re.MULTILINE):
        exec(block, names)
    names["test_det_drops_the_last_two_dims"]()
    folded = assert_infers("() => (float y) <float[2,2] x = {1, 2, 3, 4}> { y = Det(x) }")
    assert folded["y"].constant is not None
    assert Trait.APPROXIMATE in OPERATORS["Det"].traits
