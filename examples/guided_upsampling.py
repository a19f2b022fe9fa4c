"""Bilateral guided upsampling (Chen et al., 2016): learn an edit on a small copy, and apply it in full.

All three inputs are float RGB in [0, 1]. `before` and `after` are the small copy, without and with the edit.
"""

from itertools import combinations_with_replacement, product

import pipe

DAMPING = 0.1  # pulls a cell with few pixels toward no change

x, y, z, c = pipe.vars("x y z c")
before, after, src = (pipe.ImageParam(pipe.Float(32), 3, name) for name in ("before", "after", "src"))
cell = pipe.Param(pipe.Int(32), "cell", 16)  # pixels of the small copy along each side of a cell
bins = pipe.Param(pipe.Int(32), "bins", 8)  # cells from black to white
cell.set_range(1, 64)
bins.set_range(1, 32)


def brightness(r: pipe.Expr, g: pipe.Expr, b: pipe.Expr) -> pipe.Expr:
    return pipe.clamp(0.25 * r + 0.5 * g + 0.25 * b, 0.0, 1.0) * bins


# Each cell sums the 22 distinct terms of the normal equations that take (r, g, b, 1) to the edited colour.
r = pipe.RDom([(0, cell), (0, cell)])
place = (x * cell + r.x - cell // 2, y * cell + r.y - cell // 2)
plain, edited = (pipe.BoundaryConditions.repeat_edge(image) for image in (before, after))
values = [*(plain[*place, i] for i in range(3)), 1.0, *(edited[*place, i] for i in range(3))]
PAIRS = [*combinations_with_replacement(range(4), 2), *product(range(4), range(4, 7))]
grid = pipe.Func("grid")
grid[x, y, z, c] = 0.0
level = pipe.i32(brightness(*values[:3]) + 0.5)
grid[x, y, level, c] += pipe.mux(c, [values[i] * values[j] for i, j in PAIRS])

TAPS = {i: 1 / (abs(i) + 1) ** 3 for i in range(-3, 4)}
blur_z, blur_y, blur_x = pipe.funcs("blur_z blur_y blur_x")
blur_z[x, y, z, c] = sum(weight * grid[x, y, z + i, c] for i, weight in TAPS.items())
blur_y[x, y, z, c] = sum(weight * blur_z[x, y + i, z, c] for i, weight in TAPS.items())
blur_x[x, y, z, c] = sum(weight * blur_y[x + i, y, z, c] for i, weight in TAPS.items())

# Solve four equations for three right-hand sides. They are positive definite, so they need no pivoting.
rows = [[blur_x[x, y, z, PAIRS.index((min(i, j), max(i, j)))] for j in range(7)] for i in range(4)]
for i, j in [(0, 0), (1, 1), (2, 2), (3, 3), (0, 4), (1, 5), (2, 6)]:
    rows[i][j] += DAMPING
for i in range(4):
    pivot = [value * (1 / rows[i][i]) for value in rows[i]]
    rows = [pivot if k == i else [a - row[i] * b for a, b in zip(row, pivot)] for k, row in enumerate(rows)]
matrices = pipe.Func("matrices")
matrices[x, y, z, c] = pipe.mux(c, [rows[i][4 + channel] for channel in range(3) for i in range(4)])

# Slice: read the 3x4 matrices trilinearly at each pixel's position and brightness.
span = cell * ((src.width() + before.width() - 1) // before.width())
colour = [src[x, y, i] for i in range(3)]
depth = brightness(*colour)
below = pipe.i32(depth)
along_y, along_x, sliced, output = pipe.funcs("along_y along_x sliced output")
j, i = y // span, x // span
along_y[x, y, z, c] = pipe.lerp(matrices[x, j, z, c], matrices[x, j + 1, z, c], pipe.f32(y % span) / span)
along_x[x, y, z, c] = pipe.lerp(along_y[i, y, z, c], along_y[i + 1, y, z, c], pipe.f32(x % span) / span)
sliced[x, y, c] = pipe.lerp(along_x[x, y, below, c], along_x[x, y, below + 1, c], depth - below)
mapped = sum(sliced[x, y, 4 * c + k] * value for k, value in enumerate([*colour, 1.0]))
output[x, y, c] = pipe.clamp(mapped, 0.0, 1.0)

output.bound(x, 0, src.width()).bound(y, 0, src.height()).bound(c, 0, 3)
