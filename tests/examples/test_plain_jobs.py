"""The plain jobs compute what their peers do, and their benchmark says so only when they do."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest

import pipe
from benchmarks import timing
from benchmarks.plain import JOBS, twins
from benchmarks.plain.__main__ import main as benchmark
from benchmarks.plain.measure import race


@pytest.fixture(autouse=True)
def one_call_each(monkeypatch):
    monkeypatch.setattr(timing, "TURN_SECONDS", 0.001)


@pytest.mark.parametrize("name", [name for name in JOBS if name != "fft"])
def test_a_job_agrees_with_its_peers(name):
    job = JOBS[name]()
    result = job.call(job.compile())
    assert job.peers
    for peer in job.peers:
        job.check(result, peer)


@pytest.mark.parametrize("at_root", [False, True])
def test_the_fft_is_numpys(at_root):
    image = np.random.default_rng(0).random((16, 16), np.float32)
    real, imaginary = pipe.compile(twins.spectrum(16, at_root=at_root), "cpu")(image)
    np.testing.assert_allclose(real + 1j * imaginary, np.fft.fft2(image), atol=1e-4)


def test_a_wrong_result_is_not_timed_as_right():
    job = JOBS["swap_channels"]()
    with pytest.raises(AssertionError, match="pipe and a copy disagree"):
        race(replace(job, peers={"a copy": job.images[0].copy}), time.perf_counter)


def test_the_benchmark_reports_each_job_and_the_mean(tmp_path, capsys):
    file = tmp_path / "results.json"
    assert benchmark(["argmax_u8", "nv12_exported", "--cpu-time", "--json", str(file)]) == 0
    assert set(json.loads(file.read_text())["argmax_u8"]["peers"]) == {"NumPy", "OpenCV"}
    assert "geometric mean of 2" in capsys.readouterr().out
