"""Enlarges the top left of float RGB by 4/3, with a cubic kernel whose weights are in tables."""

import pipe

x, y, c, k = pipe.vars("x y c k")
src = pipe.ImageParam(pipe.Float(32), 3, "src")
edge = pipe.BoundaryConditions.repeat_edge(src)

weights, columns, output = pipe.funcs("weights columns output")
distance = pipe.abs(pipe.f32(3 * x % 4) * 0.25 - pipe.f32(k - 1))
near = (1.5 * distance - 2.5) * distance * distance + 1
far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
weights[x, k] = pipe.select(distance < 1, near, far)

columns[x, y, c] = sum(weights[y, i] * edge[x, 3 * y // 4 + i - 1, c] for i in range(4))
output[x, y, c] = sum(weights[x, i] * columns[3 * x // 4 + i - 1, y, c] for i in range(4))

output.bound(c, 0, 3)
