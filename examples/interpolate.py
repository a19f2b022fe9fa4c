"""Fill the transparent parts of a float RGBA image from their surroundings, through a pyramid."""

import pipe

DEPTH = 10
CLAMPED_LEVEL = 3  # with no edge rule this deep, the coarsest level would read 512 pixels past each side

x, y, c = pipe.vars("x y c")
src = pipe.ImageParam(pipe.Float(32), 3, "src")
edge = pipe.BoundaryConditions.repeat_edge(src)

premultiplied = pipe.Func("down_0")
premultiplied[x, y, c] = pipe.select(c < 3, edge[x, y, c] * edge[x, y, 3], edge[x, y, 3])

pyramid = [premultiplied]
for j in range(1, DEPTH):
    finer = pyramid[-1]
    if j - 1 == CLAMPED_LEVEL:
        inside = [(0, size // 2**CLAMPED_LEVEL + 1) for size in (src.width(), src.height())]
        finer = pipe.BoundaryConditions.repeat_edge(finer, inside)
    narrow, down = pipe.funcs(f"narrow_{j} down_{j}")
    narrow[x, y, c] = (finer[2 * x - 1, y, c] + 2 * finer[2 * x, y, c] + finer[2 * x + 1, y, c]) / 4
    down[x, y, c] = (narrow[x, 2 * y - 1, c] + 2 * narrow[x, 2 * y, c] + narrow[x, 2 * y + 1, c]) / 4
    pyramid.append(down)

filled = pyramid[-1]
for j in reversed(range(DEPTH - 1)):
    coarser = filled
    wide, up, filled = pipe.funcs(f"wide_{j} up_{j} filled_{j}")
    wide[x, y, c] = (coarser[x // 2, y, c] + coarser[(x + 1) // 2, y, c]) / 2
    up[x, y, c] = (wide[x, y // 2, c] + wide[x, (y + 1) // 2, c]) / 2
    filled[x, y, c] = pyramid[j][x, y, c] + (1 - pyramid[j][x, y, 3]) * up[x, y, c]

output = pipe.Func("output")
output[x, y, c] = filled[x, y, c] / filled[x, y, 3]

output.bound(c, 0, 3)
