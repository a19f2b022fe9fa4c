from functools import partial
from runpy import run_path

import pytest

import pipe
from benchmarks import workloads
from pipe.autoschedule.candidates import Candidate, Pin, moves
from pipe.runtime.tuning.records import TuningRecord
from tests.lower.pipelines import blur, brightest, equalise

PIPELINES = {"own_blur": blur, "equalise": equalise, "brightest": brightest} | {
    name: partial(run_path, str(workloads.EXAMPLES / f"{name}.py"))
    for name in workloads.NAMES
    if name != "stencil_chain"  # It takes a minute, and has no directive that harris lacks.
}
SLOW = {"local_laplacian", "interpolate", "camera"}


def check_pasting(run, name, target):
    names = PIPELINES[name]()
    exec(run.explain(), names | {names["output"].name(): names["output"]})
    pasted = pipe.compile(names["output"], target, schedule="manual")
    assert pasted.placement == run.placement
    assert pasted.source == run.source


@pytest.mark.parametrize("name", PIPELINES)
def test_the_printed_schedule_gives_the_same_source_when_pasted(name, target):
    check_pasting(pipe.compile(PIPELINES[name]()["output"], target), name, target)


@pytest.mark.parametrize("name", [name for name in PIPELINES if name not in SLOW])
def test_so_does_a_tuned_one(name, target, tmp_path, monkeypatch):
    """The winner is a candidate a few moves away, put on disk without any timing."""
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path))
    untuned = pipe.compile(PIPELINES[name]()["output"], target, schedule="tune")
    pipeline, build = untuned._pipeline, untuned._dispatcher.latest().build
    every, candidate = list(moves(pipeline, build.machine, [])), Candidate(build.machine)
    for move in [every[0], every[2], *[move for move in every if isinstance(move, Pin)][:1]]:
        candidate = move(candidate)
    steps = candidate.steps(pipeline, build.variant.arguments, build.variant.side, strict=False)
    device = build.renderer and build.target._open()
    untuned._dispatcher.engine.cache(build.variant, device).write(TuningRecord(steps, 1.0, 1, 2.0))

    tuned = pipe.compile(PIPELINES[name]()["output"], target, schedule="tune")
    assert tuned.explain().startswith("# Tuned")
    check_pasting(tuned, name, target)
