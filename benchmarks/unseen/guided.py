"""The guided filter on float grey, with the image as its own guide, over windows of 9x9."""

import pipe

x, y = pipe.vars("x y")
src = pipe.ImageParam(pipe.Float(32), 2, "src")
edge = pipe.BoundaryConditions.repeat_edge(src)
window = pipe.RDom([(-4, 9)])


def mean(f: pipe.Func, name: str) -> pipe.Func:
    columns, result = pipe.Func(f"{name}_columns"), pipe.Func(name)
    columns[x, y] = pipe.sum(f[x, y + window.x])
    result[x, y] = pipe.sum(columns[x + window.x, y]) / 81
    return result


square, slope, offset, output = pipe.funcs("square slope offset output")
square[x, y] = edge[x, y] * edge[x, y]
level, power = mean(edge, "level"), mean(square, "power")
variance = power[x, y] - level[x, y] * level[x, y]
slope[x, y] = variance / (variance + 0.01)
offset[x, y] = level[x, y] * (1 - slope[x, y])
output[x, y] = mean(slope, "mean_slope")[x, y] * edge[x, y] + mean(offset, "mean_offset")[x, y]
