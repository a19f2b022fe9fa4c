"""Non-local means denoising of float RGB: average the nearby pixels whose patches look alike."""

import pipe

x, y, c, dx, dy = pipe.vars("x y c dx dy")
src = pipe.ImageParam(pipe.Float(32), 3, "src")
patch_size = pipe.Param(pipe.Int(32), "patch_size", 7)
search_size = pipe.Param(pipe.Int(32), "search_size", 7)
sigma = pipe.Param(pipe.Float(32), "sigma", 0.12)
patch_size.set_range(1, 31)
search_size.set_range(1, 31)
edge = pipe.BoundaryConditions.repeat_edge(src)

# How unlike each other the patches around (x, y) and (x + dx, y + dy) are.
patch = pipe.RDom([(-(patch_size // 2), patch_size)])
difference, columns, distance, weight = pipe.funcs("difference columns distance weight")
difference[x, y, dx, dy] = sum((edge[x, y, i] - edge[x + dx, y + dy, i]) ** 2 for i in range(3))
columns[x, y, dx, dy] = pipe.sum(difference[x, y + patch.x, dx, dy])
distance[x, y, dx, dy] = pipe.sum(columns[x + patch.x, y, dx, dy])
falloff = -1 / (sigma * sigma * patch_size * patch_size)
weight[x, y, dx, dy] = pipe.fast_exp(distance[x, y, dx, dy] * falloff)

# A fourth channel of ones sums the weights.
search = pipe.RDom([(-(search_size // 2), search_size)] * 2)
with_ones, total, output = pipe.funcs("with_ones total output")
with_ones[x, y, c] = pipe.mux(c, [edge[x, y, 0], edge[x, y, 1], edge[x, y, 2], 1.0])
total[x, y, c] += weight[x, y, search.x, search.y] * with_ones[x + search.x, y + search.y, c]
output[x, y, c] = pipe.clamp(total[x, y, c] / total[x, y, 3], 0.0, 1.0)

output.bound(c, 0, 3)
