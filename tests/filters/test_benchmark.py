import json

import numpy as np
import pytest
from scipy import ndimage

import pipe
from benchmarks import auto, everyday, gpu_filters, gpu_peers, timing
from benchmarks.everyday_filters import FILTERS
from benchmarks.filters import __main__ as filter_tables


def test_the_everyday_filters_agree_with_opencv(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(timing, "TURN_SECONDS", 0.01)
    assert everyday.main(["--size", "320x240", "--json", str(tmp_path / "times.json")]) == 0
    times = json.loads((tmp_path / "times.json").read_text())["ms"]
    assert list(times) == list(FILTERS)
    assert set(times["box"]) == {"pipe", "opencv", "copy"}
    assert "geometric mean of 10" in capsys.readouterr().out


def test_the_gpu_benchmarks_check_their_results(opencl, monkeypatch, capsys):
    monkeypatch.setattr(timing, "TURN_SECONDS", 0.002)
    assert gpu_filters.main(["--size", "64x48"]) == 0
    assert auto.main(["box", "--size", "300x200"]) == 0
    printed = capsys.readouterr().out
    assert all(f"| {name} " in printed for name in (*FILTERS, *gpu_filters.LIGHT)) and "At worst" in printed


def test_the_peers_spellings_are_the_same_filters():
    """NumPy and SciPy take the same calls as CuPy."""
    image = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    for name, calls in gpu_peers.cupy_spellings(image, np, ndimage).items():
        expected = pipe.compile(FILTERS[name].ours(pipe.ImageParam(pipe.UInt(8), 3)), "reference")(image)
        for call in calls:
            gpu_filters.check_peer(name, call(), expected)
        with pytest.raises(AssertionError, match="on average"):
            gpu_filters.check_peer(name, ~calls[0](), expected)


def test_the_filter_benchmark_checks_its_results(monkeypatch, capsys):
    monkeypatch.setattr(timing, "TURN_SECONDS", 0.001)
    small = [
        "--size",
        "96x64",
        "--plane",
        "20x12",
        "--depth",
        "6",
        "--arrays",
        "2",
        "--only",
        "erode",
        "box 9 grey",
        "otsu",
    ]
    assert filter_tables.main(small) == 0
    assert capsys.readouterr().out.count("geometric mean of 1") == len(filter_tables.TABLES)
    monkeypatch.setattr(pipe.filters, "erode", pipe.filters.dilate)
    with pytest.raises(AssertionError, match="erode and its peer disagree"):
        filter_tables.main(["volumes", *small])
