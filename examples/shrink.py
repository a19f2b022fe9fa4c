"""Shrinks an 8-bit image by `scale`, with a cubic kernel, widened so that fine detail does not alias."""

import pipe

x, y, c, k = pipe.vars("x y c k")
src = pipe.ImageParam(pipe.UInt(8), 3, "src")
scale = pipe.Param(pipe.Float(32), "scale", 0.25)
scale.set_range(1 / 32, 1.0)
edge = pipe.BoundaryConditions.repeat_edge(src)
tap = pipe.RDom([(0, pipe.i32(pipe.ceil(4 / scale)))])


def cubic(distance: pipe.Expr) -> pipe.Expr:
    t = pipe.abs(distance)
    return pipe.select(t < 1, (1.5 * t - 2.5) * t * t + 1, t < 2, ((2.5 - 0.5 * t) * t - 4) * t + 2, 0.0)


def taps(v: pipe.Var) -> tuple[pipe.Expr, pipe.Func]:
    """The first pixel that `v` reads, and a table of weights that sum to one."""
    centre = (v + 0.5) / scale - 0.5
    first = pipe.i32(pipe.ceil(centre - 2 / scale))
    kernel, weights = pipe.funcs(f"kernel_{v.name()} weights_{v.name()}")
    kernel[v, k] = cubic((first + k - centre) * scale)
    weights[v, k] = kernel[v, k] / pipe.sum(kernel[v, tap])
    return first, weights


# Along y first: that pass reads whole vectors, and leaves fewer pixels for the other.
(left, weights_x), (top, weights_y) = taps(x), taps(y)
short, small, output = pipe.funcs("short small output")
short[x, y, c] += weights_y[y, tap] * edge[x, top + tap, c]
small[x, y, c] += weights_x[x, tap] * short[left + tap, y, c]
output[x, y, c] = pipe.u8_sat(small[x, y, c] + 0.5)

output.bound(x, 0, pipe.i32(pipe.ceil(src.width() * scale)))
output.bound(y, 0, pipe.i32(pipe.ceil(src.height() * scale)))
