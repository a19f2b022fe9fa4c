"""The hand schedules that the benchmark times are legal, and change no result."""

from unittest.mock import Mock

import pytest

import pipe
from benchmarks import halide_peers, workloads
from benchmarks.halide_schedules import SCHEDULES
from benchmarks.measure import TOLERANCES


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_names_only_stages_that_exist(name):
    """A missing stage or Var raises."""
    halide_peers.unscheduled(name).schedule(SCHEDULES[name])


@pytest.mark.parametrize(
    "name", ["raw_camera", "enlarge", "separable_layer", "edges", "stereo", "guided", "lens"]
)
def test_a_scheduled_peer_agrees_with_pipe(name):
    images = workloads.inputs(name, {"raw_camera": (2592, 112), "enlarge": (70, 70)}.get(name, (1030, 130)))
    expected = halide_peers.peers(name, images, TOLERANCES[name], 1, beam=0, checks=True).expected
    run = pipe.compile(workloads.load(name, pipe), "cpu", axes=workloads.axes(name))
    TOLERANCES[name].check(run(*images), expected)


def test_halide_gets_a_default_as_a_constant():
    with pytest.raises(TypeError, match="no input called bulge"):
        halide_peers.unscheduled("lens")(*workloads.inputs("lens", (8, 8)), bulge=0.0)


def test_an_autoscheduler_with_another_result_is_not_timed(monkeypatch, tmp_path):
    monkeypatch.setattr(halide_peers, "_SEARCHED", tmp_path)
    images, never = workloads.inputs("blur", (258, 258)), Mock(**{"check.side_effect": AssertionError})
    searched = halide_peers.peers("blur", images, TOLERANCES["blur"], 1, beam=1, checks=True)
    assert {"mullapudi", "adams"} <= set(searched.calls) and not searched.wrong
    restored = halide_peers.peers("blur", images, never, 1, beam=1, checks=True)
    assert set(restored.calls) == {"halide", "copy"} and restored.wrong == ["mullapudi", "adams"]
