import pytest

from pipe.runtime.tuning import search, trials


@pytest.fixture(autouse=True)
def shelf(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tuned"


@pytest.fixture
def contests(monkeypatch):
    """Every challenger is judged twice as fast, and a search ends at its first. Lists the contests held."""
    held = []
    monkeypatch.setattr(trials, "speedup", lambda *contest: held.append(contest) or 2.0)
    monkeypatch.setattr(search.Search, "_has_time", lambda self: not self._timed)
    return held
