"""An update over rows is vectorized just where its steps along a row cannot meet."""

import numpy as np
import pytest

import pipe
from pipe.lower.simd import wavefronts
from tests.lower.test_cpu_techniques import agreeing, noise

x, y = pipe.vars("x y")
READS = {
    "the row above": (True, lambda f, left, right, row: pipe.min(f[left, row - 1], f[right, row - 1])),
    "the row below": (True, lambda f, left, right, row: f[left, row + 1] ^ f[right, row - 1]),
    "its own row": (False, lambda f, left, right, row: pipe.min(f[left, row], f[right, row - 1])),
    "a clamped row": (False, lambda f, left, right, row: f[left, pipe.max(row - 2, 1)]),
    "a row that pixels pick": (False, lambda f, left, right, row: f[left, row - pipe.i32(f[0, 0] % 2)]),
}


@pytest.mark.parametrize("has_where", [False, True])
@pytest.mark.parametrize("name", READS)
def test_dynamic_programming(name, has_where, monkeypatch):
    is_independent, read = READS[name]
    src, f = pipe.ImageParam(np.uint16, 2, "src"), pipe.Func("f")
    r = pipe.RDom([(0, src.width()), (1, src.height() - 2)])
    if has_where:
        r.where(src[r.x, r.y] > 50)
    f[x, y] = src[x, y]
    f[r.x, r.y] += read(f, pipe.max(r.x - 1, 0), pipe.min(r.x + 1, src.width() - 1), r.y)
    verdicts, judge = [], wavefronts._has_independent_steps

    def noted(loop):
        verdicts.append(judge(loop))
        return verdicts[-1]

    monkeypatch.setattr(wavefronts, "_has_independent_steps", noted)
    agreeing(f, [[noise(shape, np.uint16)] for shape in ((7, 131), (4, 3))])
    assert any(verdicts) == is_independent
