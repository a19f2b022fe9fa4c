import re

import numpy as np
import pytest

import pipe
from pipe.analysis.inequalities import proves_at_most, upper_bound
from pipe.backends.cpu.driver import jit
from pipe.ir.node import var
from pipe.ir.simplify import maximum, minimum
from pipe.lower.loops import sharing

x, y = pipe.vars("x y")
PIXELS = np.random.default_rng(0).random((70, 93), np.float32)


def chain(stages=10, last=1.0):
    src = pipe.ImageParam(pipe.Float(32), 2, "src")
    box, f = [(0, src.width()), (0, src.height())], src
    for n in range(stages):
        edge, f = pipe.BoundaryConditions.constant_exterior(f, 0.5, box), pipe.Func(f"f{n}")
        weight = last if n == stages - 1 else 1.0
        f[x, y] = sum(
            edge[x + i, y + j] * (i + 3 * j + 5) * weight / 45 for i in (-1, 0, 1) for j in (-1, 0, 1)
        )
        f.compute_root().vectorize(x, 8).parallel(y)
    return f


def pyramid():
    f = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.Float(32), 2, "src"))
    for n in range(5):
        finer, f = f, pipe.Func(f"down{n}")
        f[x, y] = sum(finer[2 * x + i, 2 * y + j] for i in (-1, 0, 1) for j in (-1, 0, 1)) / 9
        f.compute_root().vectorize(x, 8)
    for n in range(5):
        coarser, f = f, pipe.Func(f"up{n}")
        f[x, y] = sum(coarser[(x + i) // 2, (y + j) // 2] for i in (0, 1) for j in (0, 1)) / 4
        f.compute_root().vectorize(x, 8)
    return f


def fused():
    f, stages = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.Float(32), 2, "src")), []
    for n in range(17):
        before, f = f, pipe.Func(f"f{n}")
        f[x, y] = pipe.max(before[x - 1, y - 1], before[x + 1, y]) * 0.75 + before[x, y + 1] * 0.25
        stages.append(f)
    row = pipe.Var("row")
    f.split(y, y, row, 64).parallel(y).vectorize(x, 8)
    for stage in stages[:-1]:
        stage.store_at(f, y).compute_at(f, row).vectorize(x, 8)
    return f


@pytest.mark.parametrize(("make", "most"), [(chain, 2), (pyramid, 3), (fused, 2)])
def test_like_stages_call_one_function_and_give_the_same_bits(make, most, monkeypatch, tmp_path):
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path / "shared"))
    run = pipe.compile(make(), "cpu")
    result, (source,) = run(PIXELS, size=[93, 70]), run.source.values()
    calls = re.findall(r"call i32 @(shared\d+)", source)
    assert len(calls) >= 7 and len(set(calls)) <= most
    np.testing.assert_allclose(result, pipe.compile(make(), "reference")(PIXELS, size=[93, 70]), rtol=1e-5)

    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path / "apart"))
    monkeypatch.setattr(sharing, "_FEWEST_NESTS", 100)
    apart = pipe.compile(make(), "cpu")
    np.testing.assert_array_equal(result, apart(PIXELS, size=[93, 70]))
    assert "@shared" not in "".join(apart.source.values())


def test_a_change_to_the_last_stage_leaves_the_other_groups_in_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sharing, "_FEWEST_NESTS", 100)
    built, translate = [], jit.translate
    monkeypatch.setattr(
        jit, "translate", lambda source, *rest: built.append(source) or translate(source, *rest)
    )
    first = pipe.compile(chain(), "cpu")(PIXELS)
    whole, built[:] = len("".join(built)), []
    np.testing.assert_allclose(pipe.compile(chain(last=2.0), "cpu")(PIXELS), first * 2, rtol=1e-6)
    assert 0 < len("".join(built)) < whole / 3


def test_a_search_that_ends_early_still_finds_the_least_bound():
    tile, width = var("tile", limits=(0, 1 << 20)), var("width", limits=(1, 1 << 30))
    low, high = maximum(tile * 8 - 1, 0), minimum(tile * 8 + 8, width - 1)
    assert upper_bound(high - low + 1) == 10
    assert upper_bound(high // 2 - low // 2 + 1) == 6
    assert proves_at_most(high, low + 9) and not proves_at_most(high, low + 8)
