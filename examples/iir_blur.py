"""A wide blur of float RGB at a fixed cost: a first-order recursive filter run in all four directions."""

import pipe

x, y, c = pipe.vars("x y c")
src = pipe.ImageParam(pipe.Float(32), 3, "src")
alpha = pipe.Param(pipe.Float(32), "alpha", 0.1)  # less is blurrier
alpha.set_range(0.0, 1.0)

columns, output = pipe.funcs("columns output")

down = pipe.RDom([(1, src.height() - 1)]).x
up = src.height() - 1 - down
columns[x, y, c] = src[x, y, c]
columns[x, down, c] = (1 - alpha) * columns[x, down - 1, c] + alpha * columns[x, down, c]
columns[x, up, c] = (1 - alpha) * columns[x, up + 1, c] + alpha * columns[x, up, c]

right = pipe.RDom([(1, src.width() - 1)]).x
left = src.width() - 1 - right
output[x, y, c] = columns[x, y, c]
output[right, y, c] = (1 - alpha) * output[right - 1, y, c] + alpha * output[right, y, c]
output[left, y, c] = (1 - alpha) * output[left + 1, y, c] + alpha * output[left, y, c]

output.bound(c, 0, 3)
