"""Loops that are cut into the periods of an index are right for any period and any window."""

import numpy as np
import pytest

import pipe
from tests.lower.test_cpu_techniques import as_if_large, noise

x, y = pipe.vars("x y")
CALLS = [(150, 70, -333, 700), (17, 0, 5, 90), (3, -40, 0, 50), (64, 17, 63, 2)]
FORMS = {
    "roll": lambda src, n: src[(x + n) % src.width(), y],
    "torus": lambda src, n: sum(src[(x + i) % src.width(), y] for i in (-2, 0, 1)),
    "reshape": lambda src, n: src[x % src.width(), (x // src.width() + y) % 3],
    "blocks": lambda src, n: src[x // 100 % src.width(), y] + src[(x + 1) % 100 % src.width(), y],
    "a Param's period": lambda src, n: src[pipe.clamp(x % n + x // n, 0, src.width() - 1), y] + x,
}


@pytest.mark.parametrize("is_update", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_periods(name, is_update):
    src, n, f = pipe.ImageParam(np.int32, 2, "src"), pipe.Param(np.int32, "n"), pipe.Func("f")
    f[x, y] = x + n if is_update else FORMS[name](src, n) + n
    if is_update:
        f[x, y] += FORMS[name](src, n)
        f.update().vectorize(x, 16)
    f.vectorize(x, 16)
    run, reference = (pipe.compile(as_if_large(f, src), target) for target in ("cpu", "reference"))
    for width, value, first, count in CALLS:
        arguments = {"src": noise((3, width), np.int32), "n": value, "size": [count, 3], "origin": [first, 0]}
        np.testing.assert_array_equal(run(**arguments), reference(**arguments))


@pytest.mark.parametrize(("rule", "is_cut"), [("repeat_image", False), ("mirror_image", False), (None, True)])
def test_an_edge_rule_is_not_cut(rule, is_cut, tmp_path, monkeypatch):
    src, f = pipe.ImageParam(np.int32, 2, "src"), pipe.Func("f")
    f[x, y] = getattr(pipe.BoundaryConditions, rule)(src)[x - 1, y] if rule else src[(x - 1) % src.width(), y]
    monkeypatch.setenv("PIPE_DUMP", str(tmp_path))
    pipe.compile(f.vectorize(x, 16))(noise((3, 150), np.int32))
    assert any("quotient" in dump.read_text() for dump in tmp_path.glob("*/*split_periods*")) == is_cut
