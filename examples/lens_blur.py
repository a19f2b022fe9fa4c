"""A shallow depth of field from an 8-bit stereo pair: find the depths, then blur what is out of focus."""

import pipe

LEVELS = 8

x, y, z, c = pipe.vars("x y z c")
left = pipe.ImageParam(pipe.UInt(8), 3, "left")
right = pipe.ImageParam(pipe.UInt(8), 3, "right")
depths = pipe.Param(pipe.Int(32), "depths", 32)  # each is two pixels of disparity
focus = pipe.Param(pipe.Int(32), "focus", 13)  # the depth that stays sharp
aperture = pipe.Param(pipe.Float(32), "aperture", 0.5)  # pixels of blur radius for each depth from there
samples = pipe.Param(pipe.Int(32), "samples", 32)
depths.set_range(1, 64)
focus.set_range(0, 63)
aperture.set_range(0.0, 1.0)
samples.set_range(1, 64)
seen, other = (pipe.BoundaryConditions.repeat_edge(image) for image in (left, right))


def mismatch(channel: int) -> pipe.Expr:
    nearest = pipe.min(*(pipe.absd(seen[x, y, channel], other[x + 2 * z + i, y, channel]) for i in (0, 1)))
    return pipe.f32(nearest) ** 2


# A pixel whose cost hardly varies with depth says little, so the variance is its weight.
every = pipe.RDom([(0, depths)])
cost, confidence, weighted = pipe.funcs("cost confidence down_0")
cost[x, y, z] = sum(map(mismatch, range(3)))
variance = pipe.sum(cost[x, y, every] ** 2) / depths - (pipe.sum(cost[x, y, every]) / depths) ** 2
confidence[x, y] = pipe.max(variance, 1.0)
weighted[x, y, z, c] = pipe.mux(c, [cost[x, y, z] * confidence[x, y], confidence[x, y]])

# A pyramid spreads the confident costs over their surroundings.
TAPS = {-1: 1, 0: 3, 1: 3, 2: 1}
pyramid = [weighted]
for j in range(1, LEVELS):
    narrow, down = pipe.funcs(f"narrow_{j} down_{j}")
    narrow[x, y, z, c] = sum(weight * pyramid[-1][2 * x + i, y, z, c] for i, weight in TAPS.items()) / 8
    down[x, y, z, c] = sum(weight * narrow[x, 2 * y + i, z, c] for i, weight in TAPS.items()) / 8
    inside = [(0, pipe.max(size // 2**j, 1)) for size in (left.width(), left.height())]
    pyramid.append(pipe.BoundaryConditions.repeat_edge(down, inside))

blended = pyramid[-1]
for j in reversed(range(LEVELS - 1)):
    coarser = blended
    wide, blended = pipe.funcs(f"wide_{j} blended_{j}")
    wide[x, y, z, c] = 0.75 * coarser[x // 2, y, z, c] + 0.25 * coarser[x // 2 - 1 + 2 * (x % 2), y, z, c]
    up = 0.75 * wide[x, y // 2, z, c] + 0.25 * wide[x, y // 2 - 1 + 2 * (y % 2), z, c]
    blended[x, y, z, c] = (up + pyramid[j][x, y, z, c]) / 2

depth, radius, tallest, widest = pipe.funcs("depth radius tallest widest")
depth[x, y] = pipe.argmin(blended[x, y, every, 0] / blended[x, y, every, 1])[0]
radius[x, y] = pipe.f32(pipe.abs(depth[x, y] - focus)) * aperture

# The largest blur that can reach each pixel.
limit = pipe.i32(pipe.max(depths - focus, focus) * aperture)
near = pipe.RDom([(-limit, 2 * limit + 1)])
tallest[x, y] = pipe.maximum(radius[x, y + near])
widest[x, y] = pipe.maximum(tallest[x + near, y])

# Random offsets within that reach. They come from a hash, so that any implementation gives the same picture.
mixed = pipe.u32(x) * 0x9E3779B1 + pipe.u32(y) * 0x85EBCA77 + pipe.u32(z) * 0xC2B2AE3D
bits = (mixed ^ (mixed >> 15)) * 0x2C1B3C6D
offset = pipe.Func("offset")
offset[x, y, z] = [
    pipe.clamp(pipe.i32((pipe.f32((bits >> shift) & 1023) / 512 - 1) * widest[x, y]), -limit, limit)
    for shift in (22, 12)
]

# A sample counts if its own blur covers this pixel, and it is in front or within this pixel's blur.
u, v = offset[x, y, z]
distance = pipe.f32(u * u + v * v)
visible = (depth[x + u, y + v] < depth[x, y]) | (distance < radius[x, y] ** 2)
counts = pipe.Func("counts")
counts[x, y, z] = pipe.select(visible & (distance < radius[x + u, y + v] ** 2), 1.0, 0.0)

# A fourth channel sums the weights.
sample = pipe.RDom([(0, samples)])
u, v = offset[x, y, sample]
with_white, total, output = pipe.funcs("with_white total output")
with_white[x, y, c] = pipe.mux(c, [*(pipe.f32(seen[x, y, i]) for i in range(3)), 255.0])
total[x, y, c] = with_white[x, y, c]
total[x, y, c] += counts[x, y, sample] * with_white[x + u, y + v, c]
output[x, y, c] = total[x, y, c] / total[x, y, 3]

output.bound(c, 0, 3)
