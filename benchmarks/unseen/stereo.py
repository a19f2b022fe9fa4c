"""Block matching of 8-bit grey: the shift, of 16, at which a 5x5 block best matches a lower row's."""

import pipe

x, y, k = pipe.vars("x y k")
src = pipe.ImageParam(pipe.UInt(8), 2, "src")
edge = pipe.BoundaryConditions.repeat_edge(src)

difference, columns, cost, best, output = pipe.funcs("difference columns cost best output")
difference[x, y, k] = pipe.u16(pipe.absd(edge[x, y], edge[x + k - 8, y + 3]))
columns[x, y, k] = sum(difference[x, y + i, k] for i in range(-2, 3))
cost[x, y, k] = sum(columns[x + i, y, k] for i in range(-2, 3))

shift = pipe.RDom([(0, 16)])
best[x, y] = (pipe.u16(65535), pipe.u8(0))
here, (lowest, place) = cost[x, y, shift.x], best[x, y]
best[x, y] = (pipe.min(here, lowest), pipe.select(here < lowest, pipe.u8(shift.x), place))
output[x, y] = best[x, y][1]
