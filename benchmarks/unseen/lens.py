"""Undoes a lens's barrel distortion and vignetting in float RGB, with bilinear samples."""

import pipe

x, y, c = pipe.vars("x y c")
src = pipe.ImageParam(pipe.Float(32), 3, "src")
bulge = pipe.Param(pipe.Float(32), "bulge", -0.08)

middle_x, middle_y = src.width() * 0.5, src.height() * 0.5
dx, dy = x - middle_x, y - middle_y
radius2 = (dx * dx + dy * dy) * (1 / (middle_x * middle_x + middle_y * middle_y))
u, v = middle_x + dx * (1 + bulge * radius2), middle_y + dy * (1 + bulge * radius2)
column = pipe.clamp(pipe.i32(u), 0, src.width() - 2)
row = pipe.clamp(pipe.i32(v), 0, src.height() - 2)

upper, lower = (pipe.lerp(src[column, row + j, c], src[column + 1, row + j, c], u - column) for j in (0, 1))
output = pipe.Func("output")
output[x, y, c] = pipe.lerp(upper, lower, v - row) * (1 + 0.3 * radius2)

output.bound(c, 0, 3)
