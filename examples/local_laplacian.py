"""Local contrast for 16-bit RGB, by the fast local Laplacian filter (Aubry et al., 2014)."""

import pipe

DEPTH = 8  # levels of each pyramid
STEPS = 256  # entries of the remapping table between two intensity levels

x, y, c, k = pipe.vars("x y c k")
src = pipe.ImageParam(pipe.UInt(16), 3, "src")
levels = pipe.Param(pipe.Int(32), "levels", 8)  # intensity levels
levels.set_range(2, 32)
alpha = pipe.Param(pipe.Float(32), "alpha", 1.0)  # detail: 0 keeps it, more boosts it
beta = pipe.Param(pipe.Float(32), "beta", 1.0)  # tonal range: 1 keeps it, less compresses it
edge = pipe.BoundaryConditions.repeat_edge(src)


def downsample(f: pipe.Func, name: str, *rest: pipe.Var) -> pipe.Func:
    taps = {-1: 1, 0: 3, 1: 3, 2: 1}
    short, small = pipe.Func(f"{name}_short"), pipe.Func(name)
    short[x, y, *rest] = sum(weight * f[x, 2 * y + i, *rest] for i, weight in taps.items()) / 8
    small[x, y, *rest] = sum(weight * short[2 * x + i, y, *rest] for i, weight in taps.items()) / 8
    return small


def upsample(f: pipe.Func, name: str, *rest: pipe.Var) -> pipe.Func:
    wide, large = pipe.Func(f"{name}_wide"), pipe.Func(name)
    along_x, along_y = 0.75 - 0.5 * (x % 2), 0.75 - 0.5 * (y % 2)
    wide[x, y, *rest] = pipe.lerp(f[(x - 1) // 2, y, *rest], f[(x + 1) // 2, y, *rest], along_x)
    large[x, y, *rest] = pipe.lerp(wide[x, (y - 1) // 2, *rest], wide[x, (y + 1) // 2, *rest], along_y)
    return large


luma, boost, remapped = pipe.funcs("luma boost remapped")
luma[x, y] = (0.299 * edge[x, y, 0] + 0.587 * edge[x, y, 1] + 0.114 * edge[x, y, 2]) / 65535

distance = pipe.f32(x) / STEPS
boost[x] = alpha / (levels - 1) * distance * pipe.exp(-distance * distance / 2)

# One copy of the image for each intensity level k, with the contrast around that level boosted.
intensity = k * (1.0 / (levels - 1))
entry = pipe.clamp(pipe.i32(luma[x, y] * (levels - 1) * STEPS), 0, (levels - 1) * STEPS)
remapped[x, y, k] = intensity + beta * (luma[x, y] - intensity) + boost[entry - STEPS * k]

lumas, copies = [luma], [remapped]
for j in range(1, DEPTH):
    lumas.append(downsample(lumas[-1], f"luma_{j}"))
    copies.append(downsample(copies[-1], f"remapped_{j}", k))


def detail(j: int) -> pipe.Expr:
    """Level j of the result's Laplacian pyramid, blended from the two copies nearest in intensity."""
    laplacian = copies[j]
    if j < DEPTH - 1:
        laplacian = pipe.Func(f"laplacian_{j}")
        laplacian[x, y, k] = copies[j][x, y, k] - upsample(copies[j + 1], f"coarse_{j}", k)[x, y, k]
    position = lumas[j][x, y] * (levels - 1)
    below = pipe.clamp(pipe.i32(position), 0, levels - 2)
    return pipe.lerp(laplacian[x, y, below], laplacian[x, y, below + 1], position - below)


result = pipe.Func(f"result_{DEPTH - 1}")
result[x, y] = detail(DEPTH - 1)
for j in reversed(range(DEPTH - 1)):
    base = upsample(result, f"base_{j}")
    result = pipe.Func(f"result_{j}")
    result[x, y] = base[x, y] + detail(j)

output = pipe.Func("output")
output[x, y, c] = pipe.u16_sat(src[x, y, c] * ((result[x, y] + 0.01) / (luma[x, y] + 0.01)))

output.bound(c, 0, 3)
