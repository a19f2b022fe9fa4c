"""Each workload's spellings give one result, and their benchmark says so only when they do."""

import time

import pytest

from benchmarks import timing
from benchmarks.spellings import WORKLOADS, swap_channels
from benchmarks.spellings.__main__ import main as benchmark
from benchmarks.spellings.measure import measure


@pytest.fixture(autouse=True)
def one_call_each(monkeypatch):
    monkeypatch.setattr(timing, "TURN_SECONDS", 0.001)


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_spellings_agree(name):
    first, *others = WORKLOADS[name]().values()
    expected = first.call(first.compile())
    assert others and expected.min() < expected.max()
    for job in others:
        job.tolerance.check(job.call(job.compile()), expected)


def test_a_spelling_with_another_result_is_refused(monkeypatch):
    jobs = swap_channels()
    jobs["an index"].images = [~jobs["an index"].images[0]]
    monkeypatch.setitem(WORKLOADS, "wrong", lambda: jobs)
    with pytest.raises(AssertionError, match="'an index' and 'mux of pixels' disagree"):
        measure("wrong", time.perf_counter)


def test_the_benchmark_reports_each_spelling(capsys):
    assert benchmark(["swap_channels"]) == 0
    printed = capsys.readouterr().out
    assert all(spelling in printed for spelling in swap_channels()) and "at worst" in printed
