import json

import pytest

from pipe.cli import reports


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(reports, "_BENCH_SECONDS", 0)


def test_explain(shell):
    report = json.loads(shell("explain gain.py --json").out)
    assert report["inputs"] == [{"name": "src", "type": "float32", "dimensions": 3}]
    assert report["params"] == [{"name": "gain", "type": "float32", "default": 1, "min": 0, "max": 4}]
    assert "output" in report["placement"]
    text = shell("explain gain.py").out
    assert "float32" in text
    assert report["explanation"].strip() in text


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("gain.py in.png --set gain=2", [6, 8, 3]),
        ("invert.py --size 5x4", [4, 5, 3]),
        ("gain.py --size 5x4x2", [4, 5, 2]),
        ("ramp.py --size 5x4", [4, 5]),
    ],
)
def test_bench(shell, line, shape):
    report = json.loads(shell(f"bench {line} --json").out)
    assert (report["shape"], report["runs"]) == (shape, 3)
    assert report["megapixels_per_second"] == pytest.approx(
        shape[0] * shape[1] / 1e6 / report["median_seconds"]
    )
    assert "Median ms" in shell(f"bench {line}").out
