from contextlib import closing
from types import SimpleNamespace

import pytest

from graphopt.verify import sampling


@pytest.fixture(scope="package")
def lasting_runtime():
    with closing(sampling.Runtime()) as runtime:
        runtime.open_models = 4
        yield SimpleNamespace(run=runtime.run, refusal=runtime.refusal, close=lambda: None)


@pytest.fixture(autouse=True)
def one_process(lasting_runtime, monkeypatch, folder):
    """Starting the runtime takes longer than verifying a tiny model."""
    monkeypatch.setattr(sampling, "Runtime", lambda: lasting_runtime)
