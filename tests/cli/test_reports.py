import json
from pathlib import Path

import pytest

from pipe.cli import reports
from pipe.io import load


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


def test_inspect_writes_each_stage_and_warns(shell, write_filter, photo):
    write_filter(
        "mean",
        """
        src = pipe.ImageParam(pipe.UInt(8), 3, "src")
        total, root, pair = pipe.Func("../total"), pipe.Func("root"), pipe.Func("in")
        total[x, y] = src[x, y, 0] + src[x, y, 1]
        root[x, y] = pipe.sqrt(x - 1.0)
        pair[x, y, c] = (x * 1000, x > c)
        output[x, y] = total[x, y] + root[x, y] + pair[x, y, x % 2][0]""",
    )
    report = json.loads(shell("inspect mean.py in.png -o stages --json", target=None).out)
    files = ["_._total.png", "root.png", "in.0.png", "in.1.png", "output.png"]
    assert [stage["file"] for stage in report["stages"]] == files
    assert sorted(path.name for path in Path("stages").iterdir()) == sorted(files)
    assert (load("stages/_._total.png") == photo[..., 0] + photo[..., 1]).all()
    assert load("stages/root.png")[0, [0, 1, 7]].tolist() == [[255, 0, 255], [0, 0, 0], [255, 255, 255]]
    assert load("stages/in.0.png").shape == (6, 16)
    wrapped, nan = report["warnings"]
    assert "mean.py:6: in '../total'" in wrapped and "mean.py:7: in 'root'" in nan
    assert nan in shell("inspect mean.py in.png -o stages", target=None).out


def test_inspect_takes_a_built_in_and_spares_its_input(shell, photo):
    assert "No integer wrapped" in shell("inspect gaussian in.png -o seen --set sigma=1", target=None).out
    assert load("seen/gaussian.png").shape == photo.shape
    before = Path("seen/gaussian.png").read_bytes()
    failed = shell("inspect gaussian seen/gaussian.png -o seen --set sigma=3", 1, target=None)
    assert "would replace the input" in failed.err and Path("seen/gaussian.png").read_bytes() == before
