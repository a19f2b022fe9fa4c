"""What `schedule="tune"` does at the first call."""

import json
import os
import pty
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import pipe
from pipe.cli import main
from pipe.runtime.builds.build import Build
from pipe.runtime.tuning import search, trials
from tests.tuning.samples import IMAGE, check, rarity, x, y


def tuned(output, target="cpu", **options):
    return pipe.compile(output, target, schedule="tune", **options)


def test_the_winner_is_used_and_remembered(target, contests, shelf, capfd):
    run, untuned = tuned(rarity(), target), pipe.compile(rarity(), target)
    assert run.explain().startswith("# Not tuned yet")
    check(run(IMAGE)), check(untuned(IMAGE))
    assert contests and run.source != untuned.source and run.placement["out"] == target
    (file,) = shelf.iterdir()
    assert "2.00x" in run.explain() and file.name in run.explain()

    contests.clear()
    again = tuned(rarity(), target)
    check(again(IMAGE[:50].copy()), IMAGE[:50])
    assert not contests and again.source == run.source
    assert capfd.readouterr() == ("", "")


def test_each_device_and_variant_has_its_own_winner(contests, shelf):
    run = tuned(rarity())
    for image in (IMAGE, IMAGE.T, np.tile(IMAGE, (3, 3)), IMAGE[:60]):
        check(run(image), image)
    check(tuned(rarity(), pipe.Target("cpu", threads=77))(IMAGE))
    assert len(list(shelf.iterdir())) == 4


def test_only_a_larger_budget_tunes_again(contests):
    for seconds, tunes in [(0, False), (5, True), (None, False), (5, False), (6, True)]:
        contests.clear()
        check(tuned(rarity(), tune_seconds=seconds)(IMAGE))
        assert bool(contests) == tunes, seconds


def test_no_candidate_starts_once_the_time_is_up(shelf):
    check(tuned(rarity(), tune_seconds=1e-6)(IMAGE))
    (file,) = shelf.iterdir()
    assert json.loads(file.read_text())["candidates"] == 0


def test_a_candidate_that_writes_nothing_never_wins(target, contests, monkeypatch):
    bind, bound = Build.bind, []

    def idle_but_for_the_untuned(build, *arguments):
        if type(build) is Build and build.request.steps is not None:
            bound.append(build)
            if len(bound) > 1:
                return SimpleNamespace(run=lambda *_: None)
        return bind(build, *arguments)

    monkeypatch.setattr(Build, "bind", idle_but_for_the_untuned)
    run = tuned(rarity(), target)
    check(run(IMAGE))
    assert len(bound) > 1 and not contests and "1.00x" in run.explain()


def test_floats_may_differ_only_by_what_regrouping_explains():
    expected = np.array([1000, 1, np.nan, np.inf], np.float32)
    nudged = expected + np.float32(0.001)
    assert trials._agree(expected.copy(), expected, exactly=True)
    assert trials._agree(nudged, expected, exactly=False) and not trials._agree(
        nudged, expected, exactly=True
    )
    assert not trials._agree(expected + 1, expected, exactly=False)


def test_the_quicker_of_two_is_found_and_a_tie_is_no_gain(monkeypatch):
    clock = [0.0]
    for name in ("perf_counter", "monotonic"):
        monkeypatch.setattr(trials.time, name, lambda: clock[0])

    def taking(seconds):
        return lambda: clock.__setitem__(0, clock[0] + seconds)

    assert trials.speedup(taking(1), taking(4), deadline=1000) == 4
    assert trials.speedup(taking(2), taking(2), deadline=1000) == 1
    clock[0] = 0
    assert trials.speedup(taking(4), taking(1), deadline=7) == 0.25 and clock[0] <= 7


def test_a_users_directives_outlast_every_move(monkeypatch):
    monkeypatch.setattr(trials, "speedup", lambda *_: 2.0)
    monkeypatch.setattr(search.Search, "_has_time", lambda self: self._timed < 6)
    out = rarity()
    pipe.stages(out)["rows"].compute_inline()
    out.split(y, y, "mine", 7).vectorize(x, 4)
    run = tuned(out)
    check(run(IMAGE))
    lines = [
        line for line in run.explain().splitlines() if line.startswith(("stages['out']", "stages['rows']"))
    ]
    assert lines == [
        "stages['rows'].compute_inline()",
        "stages['out'].split('y', 'y', 'mine', 7).vectorize('x', 4)",
    ]


def test_an_out_of_any_layout_and_a_call_in_place(target, contests):
    padded = np.full((70, 100), -1, np.int32)
    tuned(rarity(), target)(IMAGE, out=padded[::-1, 5:95])
    check(padded[::-1, 5:95])
    assert (padded[:, :5] == -1).all() and (padded[:, 95:] == -1).all()

    src, (doubled, out), image = pipe.ImageParam(pipe.UInt(8), 2), pipe.funcs("doubled out"), IMAGE.copy()
    doubled[x, y] = src[x, y] * 2
    out[x, y] = doubled[x, y] + 1
    tuned(out, target)(image, out=image)
    assert np.array_equal(image, IMAGE * 2 + 1)


def test_device_images(opencl, contests):
    check(np.asarray(tuned(rarity(), opencl)(pipe.to_device(IMAGE, opencl))))
    assert contests


@pytest.mark.parametrize("seconds", [-1, "3", float("nan"), float("inf")])
def test_a_bad_budget(seconds):
    with pytest.raises(pipe.InputError, match="number of seconds"):
        tuned(rarity(), tune_seconds=seconds)


def test_a_budget_without_tuning():
    with pytest.raises(pipe.InputError, match='schedule="tune"'):
        pipe.compile(rarity(), "cpu", tune_seconds=3)


def test_the_command_shows_a_bar_on_a_terminal_and_later_ones_use_the_winner(tmp_path, shelf, capsys):
    pipe.save(tmp_path / "in.png", IMAGE)
    words = ["gaussian", str(tmp_path / "in.png"), "--set", "sigma=1", "--target", "cpu"]
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pipe", "run", *words, "-o", tmp_path / "out.png", "--tune-seconds", "1"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as child:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # That is how a terminal says that the other end has closed.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert child.returncode == 0 and b"tuning gaussian" in shown
    (file,) = shelf.iterdir()
    stored = file.read_text()
    with pytest.raises(SystemExit, match="0"):
        main(["bench", *words, "--tune"])
    assert list(shelf.iterdir()) == [file] and file.read_text() == stored
