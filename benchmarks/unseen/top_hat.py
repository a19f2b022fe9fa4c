"""What an opening by a 15x15 square takes from 8-bit grey: its small bright details."""

import pipe

x, y = pipe.vars("x y")
src = pipe.ImageParam(pipe.UInt(8), 2, "src")
edge = pipe.BoundaryConditions.repeat_edge(src)
r = pipe.RDom([(-7, 15)]).x

lowest, eroded, highest, opened, output = pipe.funcs("lowest eroded highest opened output")
lowest[x, y] = pipe.minimum(edge[x, y + r])
eroded[x, y] = pipe.minimum(lowest[x + r, y])
highest[x, y] = pipe.maximum(eroded[x, y + r])
opened[x, y] = pipe.maximum(highest[x + r, y])
output[x, y] = src[x, y] - opened[x, y]
