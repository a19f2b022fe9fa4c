"""Sharpen an 8-bit photo: push each sample away from a 5x5 Gaussian blur of its channel."""

import pipe

x, y, c = pipe.vars("x y c")
src = pipe.ImageParam(pipe.UInt(8), 3, "src")
amount = pipe.Param(pipe.Float(32), "amount", 1.5)  # 0 changes nothing
edge = pipe.BoundaryConditions.repeat_edge(src)

BINOMIAL = {-2: 1, -1: 4, 0: 6, 1: 4, 2: 1}
columns, blurred, output = pipe.funcs("columns blurred output")
columns[x, y, c] = sum(weight * pipe.u16(edge[x, y + i, c]) for i, weight in BINOMIAL.items())
blurred[x, y, c] = sum(weight * columns[x + i, y, c] for i, weight in BINOMIAL.items())

detail = src[x, y, c] - pipe.f32(blurred[x, y, c]) / 256
output[x, y, c] = pipe.u8_sat(src[x, y, c] + amount * detail + 0.5)
