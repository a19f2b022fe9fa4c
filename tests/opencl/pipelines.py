"""What the tests here run, and what it should give."""

import numpy as np

import pipe

x, y, c = pipe.vars("x y c")


def blur():
    """Two kernels, with an image between them."""
    src, gain = pipe.ImageParam(pipe.UInt(8), 3, "src"), pipe.Param(pipe.UInt(16), "gain", 1)
    edge = pipe.BoundaryConditions.repeat_edge(src)
    rows, output = pipe.funcs("rows blur")
    rows[x, y, c] = pipe.u16(edge[x - 1, y, c]) + edge[x, y, c] + edge[x + 1, y, c]
    output[x, y, c] = pipe.u8_sat((rows[x, y - 1, c] + rows[x, y, c] + rows[x, y + 1, c]) // 9 * gain)
    rows.compute_root().gpu_tile(x, y, "xi", "yi", 8, 8)
    return output.gpu_tile(x, y, "xi", "yi", 8, 8)


def blurred(image, gain=1):
    height, width = image.shape[:2]
    padded = np.pad(image.astype(int), [(1, 1), (1, 1), (0, 0)], "edge")
    total = sum(padded[j : j + height, i : i + width] for i in range(3) for j in range(3))
    return np.minimum(total // 9 * gain, 255).astype(np.uint8)


def half_on_the_cpu():
    """Gives `2 * (src + step)`."""
    src, step = pipe.ImageParam(pipe.Int(32), 1, "src"), pipe.Param(pipe.Int(32), "step", 1)
    first, second = pipe.funcs("first second")
    first[x] = src[x] + step
    second[x] = first[x] * 2
    first.compute_root()
    return second.gpu_tile(x, "xi", 8)


def frames(count, shape=(37, 53, 3)):
    return list(np.random.default_rng(count).integers(0, 256, (count, *shape), np.uint8))


def equal(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)
