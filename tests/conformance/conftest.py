import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Keeps the garbage collector from walking all of TensorFlow each time that it runs."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def _strict_autograph(monkeypatch):
    """Code that AutoGraph cannot convert raises an error, where users would get a warning."""
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")
