import pytest

from graphopt.analyses import ANALYSES
from graphopt.ops import OPERATORS
from graphopt.pipeline import PASSES


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty current folder, so that no configuration file applies."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def registries():
    """Lets a test register passes, analyses and operators, and takes them out again."""
    import graphopt.passes  # noqa: F401

    saved = [(table, dict(table)) for table in (PASSES, ANALYSES, OPERATORS)]
    yield
    for table, before in saved:
        table.clear()
        table.update(before)
