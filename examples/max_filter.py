"""Dilation of float RGB by a disc. Each column of the disc takes two reads from a table of maxima."""

import pipe

RADIUS = 26
LEVELS = (2 * RADIUS + 1).bit_length()

x, y, c, k, reach = pipe.vars("x y c k reach")
src = pipe.ImageParam(pipe.Float(32), 3, "src")
edge = pipe.BoundaryConditions.repeat_edge(src)


def span(level: pipe.Expr) -> pipe.Expr:
    return pipe.clamp(1 << level, 1, 2 * RADIUS)  # the clamp only bounds the rows that are read


# table[x, y, c, k] is the maximum of the 2**k pixels from row y down.
r = pipe.RDom([(-RADIUS, src.height() + RADIUS), (1, LEVELS - 1)])
table = pipe.Func("table")
table[x, y, c, k] = edge[x, y, c]
table[x, r.x, c, r.y] = pipe.max(table[x, r.x, c, r.y - 1], table[x, r.x + span(r.y - 1), c, r.y - 1])

# Two overlapping spans cover the rows from y - reach to y + reach.
level = pipe.clamp(31 - pipe.count_leading_zeros(2 * reach + 1), 0, LEVELS - 1)
column = pipe.Func("column")
column[x, y, c, reach] = pipe.max(
    table[x, y - reach, c, level], table[x, y + reach + 1 - span(level), c, level]
)

# How far the disc reaches above and below its middle row, x pixels from its centre.
dy = pipe.RDom([(1, RADIUS)]).x
half_height = pipe.Func("half_height")
half_height[x] = pipe.sum(pipe.select(x * x + dy * dy <= RADIUS * RADIUS, 1, 0))

dx = pipe.RDom([(-RADIUS, 2 * RADIUS + 1)]).x
output = pipe.Func("output")
output[x, y, c] = pipe.maximum(column[x + dx, y, c, pipe.clamp(half_height[dx], 0, RADIUS)])

output.bound(c, 0, 3)
