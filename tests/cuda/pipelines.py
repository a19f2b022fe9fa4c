"""Small pipelines on `cuda`, each with what it computes in NumPy."""

import numpy as np

import pipe

x, y = pipe.vars("x y")
IMAGE = np.random.default_rng(0).integers(0, 1000, (37, 48), np.int32)


def tripled(target="cuda", type=np.int32):
    src, f = pipe.ImageParam(type, 2, "src"), pipe.Func("f")
    f[x, y] = src[x, y] * 3
    return pipe.compile(f, target)


def chain(target="cuda"):
    """Three kernels, with scratch memory, a table and a Param."""
    src, gain = pipe.ImageParam(np.int32, 2, "src"), pipe.Param(np.int32, "gain", 2)
    first, second, f = pipe.funcs("first second f")
    first[x, y] = src[x, y] * gain
    second[x, y] = first[x, y] + pipe.Buffer(np.arange(4, dtype=np.int32))[x % 4]
    f[x, y] = second[x, y] ^ 5
    for stage in (first, second, f):
        stage.compute_root().gpu_tile(x, y, *pipe.vars("xo yo xi yi"), 16, 4)
    return pipe.compile(f, target)


def chained(image, gain=2):
    return (image * gain + np.arange(image.shape[1], dtype=np.int32) % 4) ^ 5


def same(image, expected):
    np.testing.assert_array_equal(np.asarray(image), expected, strict=True)
