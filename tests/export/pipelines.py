"""Small pipelines, each made afresh, and images for them."""

from unittest import mock

import numpy as np

import pipe

x, y, c, i = pipe.vars("x y c i")


def image(shape, dtype=np.uint8, seed=0):
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return random.random(shape).astype(dtype)
    return random.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def planar(array):
    return np.moveaxis(np.moveaxis(array, -1, 0).copy(), 0, -1)


def reference(outputs, *images, **values):
    return pipe.compile(outputs, "reference")(*images, **values)


def draws_in_python(outputs, pixels, limit, **values):
    """A host that tiles as Python does makes as many."""
    import moderngl  # One test imports this module with no driver to be had.

    run = pipe.compile(outputs, pipe.Target("opengl", max_texture_size=limit))
    render = moderngl.VertexArray.render
    with mock.patch.object(moderngl.VertexArray, "render", autospec=True, side_effect=render) as watched:
        run(pixels, **values)
    return watched.call_count


def blur(schedule=None):
    """Two passes over any channels, in integers. `schedule` takes the two Funcs."""
    src = pipe.ImageParam(pipe.UInt(8), 3, "src")
    gain = pipe.Param(pipe.Int(32), "gain", 4)
    gain.set_range(0, 16)
    edge = pipe.BoundaryConditions.repeat_edge(src)
    rows, out = pipe.funcs("rows blur")
    rows[x, y, c] = pipe.u16(edge[x - 1, y, c]) + edge[x + 1, y, c]
    out[x, y, c] = pipe.u8_sat(gain * (rows[x, y - 1, c] + rows[x, y + 1, c]) // 16)
    if schedule:
        schedule(rows, out)
    return out


def on_device(rows, out):
    for func in (rows.compute_root(), out):
        func.gpu_tile(x, y, *pipe.vars("xo yo xi yi"), 8, 4)


def in_shaders(rows, out):
    rows.compute_root().glsl()
    out.glsl()


def equalise(schedule=None):
    """A histogram, a scan, a constant table and a look-up. `schedule` takes three of its Funcs."""
    src = pipe.ImageParam(pipe.UInt(8), 2, "src")
    curve = pipe.Buffer(((np.arange(256) / 255) ** 0.8 * 255).astype(np.uint8), "curve")
    pixel, level = pipe.RDom(src), pipe.RDom([(1, 255)])
    histogram, total, mapping, out = pipe.funcs("histogram total mapping equalise")
    histogram[i] = 0
    histogram[src[pixel.x, pixel.y]] += 1
    total[i] = histogram[0]
    total[level.x] = total[level.x - 1] + histogram[level.x]
    mapping[i] = pipe.u8_sat(total[i] * 255 // (src.width() * src.height()))
    out[x, y] = curve[mapping[src[x, y]]]
    if schedule:
        schedule(out, histogram, total)
    return out


def counted_on_the_cpu(out, histogram, total):
    histogram.compute_root()
    total.compute_root()
    out.gpu_tile(x, y, *pipe.vars("xo yo xi yi"), 8, 4)


def widest():
    """The largest sample in a window that a Param sizes."""
    src = pipe.ImageParam(pipe.UInt(8), 3, "src")
    src.dim(2).set_bounds(0, 1)
    reach = pipe.Param(pipe.Float(32), "reach", 1.1)
    reach.set_range(0, 5)
    window = pipe.RDom([(0, 1 + pipe.i32(2 * reach))])
    out = pipe.Func("widest")
    out[x, y, c] = pipe.maximum(pipe.BoundaryConditions.repeat_edge(src)[x, y + window.x, c])
    return out


def stencils():
    """A chain of shader passes, whose margins grow with a Param."""
    src, reach = pipe.ImageParam(pipe.UInt(8), 2, "src"), pipe.Param(pipe.Int(32), "reach", 1)
    last = pipe.BoundaryConditions.repeat_edge(src)
    for number in range(4):
        stage = pipe.Func(f"stage{number}")
        stage[x, y] = last[x - reach, y] + 3 * last[x + reach, y + 1]
        last = stage.compute_root().glsl()
    return last


def guarded():
    """It has a `require`, a branch and a stride, and the newer math functions set the length of a loop."""
    src, gain = pipe.ImageParam(pipe.UInt(8), 2, "src"), pipe.Param(pipe.Float(32), "gain", 4)
    steps = pipe.RDom([(0, pipe.i32(pipe.clamp(pipe.log2(gain) + pipe.exp2(gain) + pipe.cbrt(gain), 0, 20)))])
    out = pipe.Func("guarded")
    value = pipe.maximum(pipe.u8(steps) + src[x, y] / 2) + pipe.u8(src.dim(0).stride())
    out[x, y] = pipe.require(gain > 0, value, '100% "wrong" %s */\\', gain, gain < -1)
    out.specialize(gain > 3)
    return out


def shift():
    """It reads past the pixel, with no edge rule."""
    src = pipe.ImageParam(pipe.UInt(16), 2, "src")
    step = pipe.Param(pipe.Int(32), "step", 1)
    out = pipe.Func("shifted")
    out[x, y] = src[x + step, y] - src[x, y]
    return out
