"""A stress test for fusion: 32 stencils of 5x5 in a row, on one 16-bit channel. The sums wrap."""

import pipe

STAGES = 32

x, y = pipe.vars("x y")
src = pipe.ImageParam(pipe.UInt(16), 2, "src")

output = pipe.BoundaryConditions.repeat_edge(src)
for n in range(1, STAGES + 1):
    previous, output = output, pipe.Func(f"stage_{n}")
    output[x, y] = sum(i * j * previous[x + i - 3, y + j - 3] for j in range(1, 6) for i in range(1, 6))
