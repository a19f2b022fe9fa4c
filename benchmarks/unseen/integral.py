"""Thresholds 8-bit grey against the mean of a 31x31 window, which an integral image gives."""

import pipe

RADIUS = 15

x, y = pipe.vars("x y")
src = pipe.ImageParam(pipe.UInt(8), 2, "src")
right, down = pipe.RDom([(1, src.width() - 1)]).x, pipe.RDom([(1, src.height() - 1)]).x

rows, table, output = pipe.funcs("rows table output")
rows[x, y] = pipe.u32(src[x, y])
rows[right, y] += rows[right - 1, y]
table[x, y] = rows[x, y]
table[x, down] += table[x, down - 1]

x0, x1 = (pipe.clamp(x + i, 0, src.width() - 1) for i in (-RADIUS - 1, RADIUS))
y0, y1 = (pipe.clamp(y + i, 0, src.height() - 1) for i in (-RADIUS - 1, RADIUS))
total = table[x1, y1] - table[x0, y1] - table[x1, y0] + table[x0, y0]
area = pipe.u32((x1 - x0) * (y1 - y0))
output[x, y] = pipe.select(pipe.u32(src[x, y]) * area * 16 > total * 15, pipe.u8(255), pipe.u8(0))
