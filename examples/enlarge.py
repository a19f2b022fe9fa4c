"""Enlarges an 8-bit image by `scale`, with a cubic kernel."""

import pipe

x, y, c, k = pipe.vars("x y c k")
src = pipe.ImageParam(pipe.UInt(8), 3, "src")
scale = pipe.Param(pipe.Float(32), "scale", 4.0)
scale.set_range(1.0, 32.0)
edge = pipe.BoundaryConditions.repeat_edge(src)
tap = pipe.RDom([(0, 4)])


def cubic(distance: pipe.Expr) -> pipe.Expr:
    t = pipe.abs(distance)
    return pipe.select(t < 1, (1.5 * t - 2.5) * t * t + 1, t < 2, ((2.5 - 0.5 * t) * t - 4) * t + 2, 0.0)


def taps(v: pipe.Var) -> tuple[pipe.Expr, pipe.Func]:
    """The first pixel that `v` reads, and a table of weights that sum to one."""
    centre = (v + 0.5) / scale - 0.5
    first = pipe.i32(pipe.ceil(centre - 2))
    kernel, weights = pipe.funcs(f"kernel_{v.name()} weights_{v.name()}")
    kernel[v, k] = cubic(first + k - centre)
    weights[v, k] = kernel[v, k] / pipe.sum(kernel[v, tap])
    return first, weights


# Along x first: that pass gathers, so it runs while there are few rows.
(left, weights_x), (top, weights_y) = taps(x), taps(y)
wide, large, output = pipe.funcs("wide large output")
wide[x, y, c] += weights_x[x, tap] * edge[left + tap, y, c]
large[x, y, c] += weights_y[y, tap] * wide[x, top + tap, c]
output[x, y, c] = pipe.u8_sat(large[x, y, c] + 0.5)

output.bound(x, 0, pipe.i32(pipe.ceil(src.width() * scale)))
output.bound(y, 0, pipe.i32(pipe.ceil(src.height() * scale)))
