import pytest

from tests.rewriting import optimized
from tests.traps import TRAPS, check_trap


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_trap(path):
    check_trap(path, lambda model: optimized(model, trust_names=False)[0])
