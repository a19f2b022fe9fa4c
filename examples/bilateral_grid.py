"""Edge-preserving smoothing of one float channel in [0, 1], on a bilateral grid (Chen et al., 2007)."""

import pipe

CELL = 8  # pixels along each side of a grid cell

x, y, z, c = pipe.vars("x y z c")
src = pipe.ImageParam(pipe.Float(32), 2, "src")
range_sigma = pipe.Param(pipe.Float(32), "range_sigma", 0.1)
range_sigma.set_range(0.01, 1.0)
edge = pipe.BoundaryConditions.repeat_edge(src)

# Splat: each cell holds the sum of its values (c = 0) and their count (c = 1).
r = pipe.RDom([(0, CELL), (0, CELL)])
value = pipe.clamp(edge[x * CELL + r.x - CELL // 2, y * CELL + r.y - CELL // 2], 0.0, 1.0)
grid = pipe.Func("grid")
grid[x, y, z, c] = 0.0
grid[x, y, pipe.i32(value * (1 / range_sigma) + 0.5), c] += pipe.mux(c, [value, 1.0])

BINOMIAL = {-2: 1, -1: 4, 0: 6, 1: 4, 2: 1}
blur_z, blur_x, blur_y = pipe.funcs("blur_z blur_x blur_y")
blur_z[x, y, z, c] = sum(weight * grid[x, y, z + i, c] for i, weight in BINOMIAL.items())
blur_x[x, y, z, c] = sum(weight * blur_z[x + i, y, z, c] for i, weight in BINOMIAL.items())
blur_y[x, y, z, c] = sum(weight * blur_x[x, y + i, z, c] for i, weight in BINOMIAL.items())

# Slice: read the grid trilinearly at each pixel's position and value.
depth = pipe.clamp(src[x, y], 0.0, 1.0) * (1 / range_sigma)
cell_x, cell_y, cell_z = x // CELL, y // CELL, pipe.i32(depth)


def along_x(j: pipe.Expr, k: pipe.Expr) -> pipe.Expr:
    return pipe.lerp(blur_y[cell_x, j, k, c], blur_y[cell_x + 1, j, k, c], pipe.f32(x % CELL) / CELL)


def along_y(k: pipe.Expr) -> pipe.Expr:
    return pipe.lerp(along_x(cell_y, k), along_x(cell_y + 1, k), pipe.f32(y % CELL) / CELL)


sliced, output = pipe.funcs("sliced output")
sliced[x, y, c] = pipe.lerp(along_y(cell_z), along_y(cell_z + 1), depth - cell_z)
output[x, y] = sliced[x, y, 0] / sliced[x, y, 1]
