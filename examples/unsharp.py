"""Unsharp masking of a float RGB image: sharpen the luma, and scale each channel to match."""

import math

import pipe

SIGMA = 1.5

x, y, c = pipe.vars("x y c")
src = pipe.ImageParam(pipe.Float(32), 3, "src")
edge = pipe.BoundaryConditions.repeat_edge(src)


def gaussian(distance: int) -> float:
    return math.exp(-(distance**2) / (2 * SIGMA**2)) / (SIGMA * math.sqrt(2 * math.pi))


luma, columns, blurred, ratio, output = pipe.funcs("luma columns blurred ratio output")
luma[x, y] = 0.299 * edge[x, y, 0] + 0.587 * edge[x, y, 1] + 0.114 * edge[x, y, 2]
columns[x, y] = sum(gaussian(i) * luma[x, y + i] for i in range(-3, 4))
blurred[x, y] = sum(gaussian(i) * columns[x + i, y] for i in range(-3, 4))
ratio[x, y] = (2 * luma[x, y] - blurred[x, y]) / pipe.max(luma[x, y], 1e-6)  # black stays black
output[x, y, c] = ratio[x, y] * src[x, y, c]

output.bound(c, 0, 3)
