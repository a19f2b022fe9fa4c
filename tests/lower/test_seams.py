"""Loops that are cut where a picture ends in the middle of the result."""

import numpy as np
import pytest

import pipe
from tests.lower.test_cpu_techniques import as_if_large, noise

x, y, c = pipe.vars("x y c")
rules = pipe.BoundaryConditions
FORMS = {
    "side by side": lambda src, edge: pipe.select(
        x < src.width(), edge[x, y, c], edge[x - src.width(), y, c] + 1
    ),
    "wipe": lambda src, edge: pipe.select(x >= src.width() // 2, edge[x, y, c], edge[x, y, c] * 2),
    "inset": lambda src, edge: pipe.select(
        (x >= 70) & (x < 190) & (y > 0), edge[x - 70, y, c], edge[x, y, c]
    ),
    "bar": lambda src, edge: pipe.select((x < 50) | (x > 300), 7, edge[x, y, c]),
    "constant border": lambda src, edge: rules.constant_exterior(src, 9)[x - 75, y, c],
    "repeated border": lambda src, edge: edge[x - 75, y, c],
    "mirrored border": lambda src, edge: rules.mirror_image(src)[x - 75, y, c],
    "flipped": lambda src, edge: edge[250 - x, y, c],
    "halved": lambda src, edge: edge[2 * x - 151, y, c],
    "doubled": lambda src, edge: edge[x // 2 - 41, y, c],
}


@pytest.mark.parametrize("dtype, planar", [(np.uint8, False), (np.float32, True)])
@pytest.mark.parametrize("form", FORMS)
def test_every_piece_is_right_wherever_the_seams_fall(form, dtype, planar):
    src, output = pipe.ImageParam(dtype, 3, "src"), pipe.Func("output")
    output[x, y, c] = FORMS[form](src, rules.repeat_edge(src))
    run, reference = (pipe.compile(as_if_large(output, src), target) for target in ("cpu", "reference"))
    for width, wanted in [(150, 420), (150, 74), (150, 76), (150, 226), (3, 420), (500, 130)]:
        image = noise((5, width, 3), dtype, planar)
        ours, right = (each(image, size=[wanted, 5, 3]) for each in (run, reference))
        np.testing.assert_array_equal(ours, right, strict=True)


@pytest.mark.parametrize("offset, loops", [(1, 1), (75, 3)])
def test_only_a_wide_border_gets_vector_loops_of_its_own(offset, loops):
    src, output = pipe.ImageParam(np.float32, 2, "src"), pipe.Func("output")
    output[x, y] = rules.repeat_edge(src)[x - offset, y]
    run = pipe.compile(output.vectorize(x, 8), "cpu")
    run(noise((5, 300), np.float32))
    assert "".join(run.source.values()).count("store <8 x float>") == loops


@pytest.mark.parametrize("rows", [1, 4])
def test_a_seam_that_each_row_loads(rows):
    src, shifts, f = pipe.ImageParam(np.uint8, 2), pipe.ImageParam(np.int8, 2), pipe.Func("f")
    f[x, y] = src[pipe.clamp(x + shifts[1, y], 0, 89), y]
    f.split(y, y, "yi", rows, pipe.TailStrategy.GuardWithIf).reorder("yi", x).unroll("yi").vectorize(x, 16)
    rng = np.random.default_rng(0)
    pixels, table = rng.integers(0, 256, (7, 90), np.uint8), rng.integers(-40, 40, (7, 3), np.int8)
    expected = np.take_along_axis(pixels, (np.arange(90) + table[:, 1:2]).clip(0, 89), 1)
    np.testing.assert_array_equal(pipe.compile(f)(pixels, table, size=[90, 7]), expected)
