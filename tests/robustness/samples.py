"""Small pipelines, each with its answer in NumPy."""

import numpy as np

import pipe

x, y = pipe.vars("x y")


def blur(weight=1):
    """Two stages and a table, on bytes. Each weight gives other code."""
    src = pipe.ImageParam(pipe.UInt(8), 2, "src")
    edge = pipe.BoundaryConditions.repeat_edge(src)
    halves = pipe.Buffer(np.arange(256, dtype=np.uint8) // 2)
    rows, out = pipe.funcs("rows out")
    rows[x, y] = pipe.u16(edge[x - 1, y]) * weight + edge[x + 1, y]
    out[x, y] = halves[pipe.u8((rows[x, y - 1] + rows[x, y + 1]) % 251)]
    return out


def blurred(image, weight=1):
    edge = np.pad(image, 1, "edge").astype(np.uint16)
    rows = edge[:, :-2] * np.uint16(weight) + edge[:, 2:]
    return ((rows[:-2] + rows[2:]) % 251 // 2).astype(np.uint8)


def noise(height, width):
    return np.random.default_rng(height * width).integers(0, 256, (height, width), np.uint8)


def check_blur(run, target, height=40, width=50, weight=1):
    image = noise(height, width)
    np.testing.assert_array_equal(run(image), blurred(image, weight), strict=True)
    assert run.placement["out"] == ("cpu" if target == "reference" else target)


def compile_and_check(target, weight=1):
    check_blur(pipe.compile(blur(weight), target), target, weight=weight)


DAYS = {"steps": 2**31 - 1, "rounds": 1 << 16}
"""Params under which a run that is not stopped outlasts any test."""


def churn():
    steps, rounds = (pipe.Param(pipe.Int(32), name, 3) for name in ("steps", "rounds"))
    r = pipe.RDom([(0, steps), (0, rounds)])
    f = pipe.Func("f")
    f[x, y] = pipe.u32(x + y)
    f[x, y] = f[x, y] * f[x, y] + pipe.u32(r.x + r.y)
    return f
