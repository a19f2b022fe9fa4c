import io
import sys
import time

import numpy as np
import pytest

import pipe
from pipe.runtime.builds import compilation, status

x, y = pipe.vars("x y")
PIXELS = np.random.default_rng(0).random((64, 256), np.float32)


def stages(name="heavy"):
    src, r = pipe.ImageParam(pipe.Float(32), 2, "src"), pipe.RDom([(0, 300)])
    first, heavy, out = pipe.Func("first"), pipe.Func(name), pipe.Func("out")
    first[x, y] = src[x, y] + 1
    heavy[x, y] = 0.0
    heavy[x, y] = pipe.sin(heavy[x, y] + first[x, y] + r.x)
    out[x, y] = heavy[x, y] * 2
    first.compute_root()
    return heavy, out


@pytest.mark.parametrize("place", ["root", "fused", "parallel"])
def test_a_profile_gives_each_stored_stage_its_own_time(place):
    heavy, out = stages(name := 'he"avy\n @kernel:')
    heavy.compute_root() if place == "root" else heavy.compute_at(out, y)
    if place == "parallel":
        out.parallel(y)
    run, result = pipe.compile(out, "cpu"), np.empty_like(PIXELS)
    profiles = [run.profile(PIXELS, out=result) for _ in range(3)]
    assert [(step.name, step.device) for step in profiles[0]] == [(n, "cpu") for n in ("first", name, "out")]
    least = [min(step.seconds for step in steps) for steps in zip(*profiles)]
    assert least[1] > 10 * max(least[0], least[2]) > 0
    np.testing.assert_array_equal(result, run(PIXELS))
    assert "readcyclecounter" not in "".join(run.source.values())


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "quiet", "is_shown"), [(Screen, 0, True), (Screen, 600, False), (io.StringIO, 0, False)]
)
def test_only_a_slow_build_on_a_terminal_shows_progress(stream, quiet, is_shown, monkeypatch, tmp_path):
    screen, schedule = stream(), compilation.schedule
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(status, "_QUIET_SECONDS", quiet)
    monkeypatch.setattr(compilation, "schedule", lambda *args: time.sleep(0.3) or schedule(*args))
    f = pipe.Func("f")
    f[x] = x
    assert pipe.compile(f, "cpu")(size=[3]).tolist() == [0, 1, 2]
    if is_shown:
        *drawn, blank, end = screen.getvalue().split("\r")
        assert any(line.startswith("pipe: building 'f': scheduling") for line in drawn)
        assert (blank, end) == (" " * max(map(len, drawn)), "")
    else:
        assert not screen.getvalue()
