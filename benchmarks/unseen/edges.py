"""Canny's edges of 8-bit grey, short of tracing them: 255 where strong, and 128 where weak."""

import pipe

x, y = pipe.vars("x y")
src = pipe.ImageParam(pipe.UInt(8), 2, "src")
edge = pipe.BoundaryConditions.repeat_edge(src)

BINOMIAL = {-2: 1, -1: 4, 0: 6, 1: 4, 2: 1}
columns, smooth, dx, dy, strength, output = pipe.funcs("columns smooth dx dy strength output")
columns[x, y] = sum(weight * pipe.u16(edge[x, y + i]) for i, weight in BINOMIAL.items())
smooth[x, y] = pipe.i16(sum(weight * columns[x + i, y] for i, weight in BINOMIAL.items()) >> 8)

SOBEL = {-1: 1, 0: 2, 1: 1}
dx[x, y] = sum(weight * (smooth[x + 1, y + i] - smooth[x - 1, y + i]) for i, weight in SOBEL.items())
dy[x, y] = sum(weight * (smooth[x + i, y + 1] - smooth[x + i, y - 1]) for i, weight in SOBEL.items())
across, down = pipe.abs(dx[x, y]), pipe.abs(dy[x, y])
strength[x, y] = across + down


def beside(i: int, j: int) -> pipe.Expr:
    return pipe.max(strength[x + i, y + j], strength[x - i, y - j])


diagonal = pipe.select((dx[x, y] ^ dy[x, y]) < 0, beside(1, -1), beside(1, 1))
rival = pipe.select(12 * down < 5 * across, beside(1, 0), 12 * across < 5 * down, beside(0, 1), diagonal)
own = strength[x, y]
output[x, y] = pipe.select((own < rival) | (own < 10), pipe.u8(0), own < 30, pipe.u8(128), pipe.u8(255))
