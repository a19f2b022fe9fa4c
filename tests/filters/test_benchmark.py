import json

from benchmarks import everyday, timing
from benchmarks.everyday_filters import FILTERS


def test_the_everyday_filters_agree_with_opencv(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(timing, "TURN_SECONDS", 0.01)
    assert everyday.main(["--size", "320x240", "--json", str(tmp_path / "times.json")]) == 0
    times = json.loads((tmp_path / "times.json").read_text())["ms"]
    assert list(times) == list(FILTERS)
    assert set(times["box"]) == {"pipe", "opencv", "copy"}
    assert "geometric mean of 10" in capsys.readouterr().out
