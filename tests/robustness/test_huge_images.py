"""Images past 2**31 bytes. Most of their pages are never touched, unless LONG_RUN=1."""

import mmap
import os

import numpy as np
import pytest

import pipe
from tests.robustness.samples import blur, blurred, noise, x, y

SHAPE = 66_000, 66_000
"""Past 2**32 bytes too."""


def untouched(shape):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    return np.ndarray(shape, np.uint8, mmap.mmap(-1, shape[0] * shape[1], flags))


@pytest.mark.parametrize("flip", [1, -1])
@pytest.mark.parametrize("row", [32_530, 65_960])
def test_windows_of_an_input_and_an_out(row, flip):
    image, out = untouched(SHAPE)[::flip], untouched(SHAPE)[::flip]
    part = np.s_[row : row + 40, -300:]
    image[part] = noise(40, 300)
    pipe.compile(blur(), "cpu")(image, origin=[SHAPE[1] - 300, row], out=out[part])
    np.testing.assert_array_equal(out[part][1:-1, 1:], blurred(image[part])[1:-1, 1:])


def test_a_gather_and_a_scatter_across_the_whole():
    image, src = untouched(SHAPE), pipe.ImageParam(pipe.UInt(8), 2, "src")
    diagonal, places = pipe.Func("diagonal"), np.arange(100) * 666
    diagonal[x, y] = src[x * 666, x * 666 + y]
    image[places, places] = np.arange(100)
    assert pipe.compile(diagonal, "cpu")(image, size=[100, 1]).tolist() == [list(range(100))]
    columns = pipe.Func("columns")
    columns[x, y] = pipe.u8(x + y)
    out = image[::666, :3].T
    pipe.compile(columns.vectorize(x, 16), "cpu")(out=out)
    np.testing.assert_array_equal(out, np.add.outer(range(3), range(100)))


if os.environ.get("LONG_RUN"):

    def test_every_pixel(compiled_target):
        tile = noise(1001, 1000)
        image = np.tile(tile, (47, 47))
        assert image.nbytes > 2**31
        run = pipe.compile(blur(), compiled_target)
        result = run(image)
        assert run.placement["out"] == compiled_target
        expected = np.tile(blurred(np.tile(tile, (3, 3)))[1001:2002, 1000:2000], (1, 47))
        for top in range(0, len(image), 1001):
            assert np.array_equal(result[top + 1 : top + 1000, 1:-1], expected[1:-1, 1:-1])
