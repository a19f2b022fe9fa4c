"""Denoises float grey in blocks of 8x8: a cosine transform, soft shrinking, and the inverse."""

import math

import pipe

x, y, i, j = pipe.vars("x y i j")
src = pipe.ImageParam(pipe.Float(32), 2, "src")
edge = pipe.BoundaryConditions.repeat_edge(src)

basis = pipe.Func("basis")
basis[i, j] = pipe.select(j == 0, math.sqrt(1 / 8), 0.5) * pipe.cos((2 * i + 1) * j * (math.pi / 16))

r = pipe.RDom([(0, 8)])
left, top = x // 8 * 8, y // 8 * 8
columns, spectrum, shrunk, rows, output = pipe.funcs("columns spectrum shrunk rows output")
columns[x, y] = pipe.sum(edge[x, top + r.x] * basis[r.x, y % 8])
spectrum[x, y] = pipe.sum(columns[left + r.x, y] * basis[r.x, x % 8])
shrunk[x, y] = spectrum[x, y] - pipe.clamp(spectrum[x, y], -0.03, 0.03)
rows[x, y] = pipe.sum(shrunk[left + r.x, y] * basis[x % 8, r.x])
output[x, y] = pipe.sum(rows[x, top + r.x] * basis[y % 8, r.x])
