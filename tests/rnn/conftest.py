import pytest

from sestet.rnn import recurrence


@pytest.fixture
def runs(monkeypatch):
    """Has an entry for each use of the fast path."""
    calls, run = [], recurrence.run
    monkeypatch.setattr(recurrence, "run", lambda *args: calls.append(1) or run(*args))
    return calls
