"""A very large call on the CPU is made in parts, where that saves memory and repeats little work."""

import numpy as np
import pytest

import pipe
from pipe.runtime.partition import tiles

x, y = pipe.vars("x y")
IMAGE = np.random.default_rng(0).integers(0, 256, (400, 300), np.uint8)
src = pipe.ImageParam(pipe.UInt(8), 2, "src")


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(tiles, "_FEWEST_PIXELS_FOR_STRIPS", IMAGE.size)
    monkeypatch.setattr(tiles, "_MOST_SCRATCH", IMAGE.size // 2)


def stencil(reach, is_stored=True):
    edge, (rows, out) = pipe.BoundaryConditions.mirror_image(src), pipe.funcs("rows out")
    rows[x, y] = pipe.u16(edge[x - 1, y]) + edge[x + 1, y]
    out[x, y] = rows[x - reach, y - reach] + rows[x + reach, y + reach]
    rows.compute_root() if is_stored else rows.compute_inline()
    return out


def launches(output, image=IMAGE):
    run, out = pipe.compile(output, "cpu", schedule="auto"), np.zeros(image.shape, np.uint16)
    count = [step.name for step in run.profile(image, out=out)].count("out")
    assert np.array_equal(out, pipe.compile(output, "reference")(image)) and np.array_equal(run(image), out)
    return count


def test_a_stencil_with_a_stored_stage_goes_in_parts():
    assert 4 <= launches(stencil(1)) <= 8


def test_others_go_whole():
    assert launches(stencil(1), IMAGE[1:]) == 1
    assert launches(stencil(1, is_stored=False)) == 1
    assert launches(stencil(150)) == 1
