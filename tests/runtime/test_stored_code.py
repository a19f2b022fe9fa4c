"""A pipeline that was compiled before runs without the compiler, and no other pipeline gets its code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pipe
from pipe.runtime.builds.compilation import Compilation

x, y, c, xi = pipe.vars("x y c xi")
IMAGE = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)


@pytest.fixture(autouse=True)
def compilations(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path / "cache"))
    made, initialise = [], Compilation.__init__
    monkeypatch.setattr(Compilation, "__init__", lambda *a, **k: made.append(1) or initialise(*a, **k))
    return made


def graded(table=range(256), offset=0.0, gain=1.0, most=4.0, factor=None):
    src, scale = pipe.ImageParam(pipe.UInt(8), 2, "src"), pipe.Param(pipe.Float(32), "gain", gain)
    scale.set_range(0.0, most)
    r, counts, out = pipe.RDom(src), *pipe.funcs("counts out")
    counts[src[r.x, r.y]] += 1
    curve = pipe.Buffer(np.array(table, np.uint8))
    out[x, y] = (curve[src[x, y]] + counts[src[x, y]]) * scale + offset
    return out.split(x, x, xi, factor) if factor else out


def expected(table=range(256), offset=0.0, gain=1.0, **_):
    return (np.array(table)[IMAGE] + np.bincount(IMAGE.ravel(), minlength=256)[IMAGE]) * gain + offset


@pytest.mark.parametrize("factor", [None, 4])
def test_the_second_time_nothing_is_compiled_until_it_is_explained(target, compilations, factor):
    first = pipe.compile(graded(factor=factor), target)
    first(IMAGE)
    compilations.clear()
    again = pipe.compile(graded(factor=factor, gain=2.0), target)
    assert np.array_equal(again(IMAGE), expected(gain=2.0))
    assert np.array_equal(again(IMAGE[:9, :9].copy(), gain=3.0), first(IMAGE[:9, :9].copy(), gain=3.0))
    assert (again.placement, again.source) == (first.placement, first.source) and not compilations
    assert (again.explain(), again.loop_nest()) == (first.explain(), first.loop_nest()) and compilations


@pytest.mark.parametrize(
    "change", [{"table": range(255, -1, -1)}, {"offset": 0.5}, {"offset": -0.0}, {"most": 9.0}, {"factor": 8}]
)
def test_any_change_to_the_pipeline_is_compiled(compilations, change):
    pipe.compile(graded(), "cpu")(IMAGE)
    compilations.clear()
    assert np.array_equal(pipe.compile(graded(**change), "cpu")(IMAGE), expected(**change)) and compilations


@pytest.mark.parametrize(
    "options",
    [{"strict": True}, {"schedule": "manual"}, {"target": pipe.Target("cpu", threads=77)}],
    ids=str,
)
def test_any_change_to_the_options_is_compiled(compilations, options):
    pipe.compile(graded(), "cpu")(IMAGE)
    compilations.clear()
    assert np.array_equal(pipe.compile(graded(), **{"target": "cpu"} | options)(IMAGE), expected())
    assert compilations


def test_an_illegal_schedule_is_refused_every_time():
    for _ in range(2):
        with pytest.raises(pipe.ScheduleError, match="unroll"):
            pipe.compile(graded().unroll(x), "cpu")


SCRIPT = """
import sys, numpy as np, pipe
for step in (1, 2):
    x, f = pipe.Var(), pipe.Func()
    f[x] = x * step
    assert list(f.realize([3], "cpu")) == [0, step, 2 * step]
print("pipe.lower.passes" in sys.modules)
"""


def test_a_new_process_loads_the_compiler_only_if_it_has_been_edited(tmp_path):
    package = shutil.copytree(Path(pipe.__file__).parent, tmp_path / "site" / "pipe")

    def loads_the_compiler():
        environment = os.environ | {"PYTHONPATH": str(package.parent)}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment).strip() == b"True"

    assert loads_the_compiler() and not loads_the_compiler()
    with (package / "lower" / "passes.py").open("a") as file:
        file.write("# Edited.\n")
    assert loads_the_compiler()
