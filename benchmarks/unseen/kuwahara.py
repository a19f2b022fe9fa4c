"""Kuwahara's filter on 8-bit grey: the mean of whichever of four 4x4 quadrants varies least."""

import pipe

x, y = pipe.vars("x y")
src = pipe.ImageParam(pipe.UInt(8), 2, "src")
edge = pipe.BoundaryConditions.repeat_edge(src)

columns, squares, total, spread, output = pipe.funcs("columns squares total spread output")
columns[x, y] = sum(pipe.u16(edge[x, y + i]) for i in range(4))
squares[x, y] = sum(pipe.u32(edge[x, y + i]) * edge[x, y + i] for i in range(4))
total[x, y] = sum(columns[x + i, y] for i in range(4))
spread[x, y] = 16 * sum(squares[x + i, y] for i in range(4)) - pipe.u32(total[x, y]) * total[x, y]

least, chosen = spread[x, y], total[x, y]
for i, j in ((-3, 0), (0, -3), (-3, -3)):
    chosen = pipe.select(spread[x + i, y + j] < least, total[x + i, y + j], chosen)
    least = pipe.min(spread[x + i, y + j], least)
output[x, y] = pipe.u8((chosen + 8) >> 4)
