"""A depthwise separable layer of a neural network: a 3x3 filter for each channel, then a mix of the channels.

Compile it with `axes="reversed"`. Images are then (N, H, W, C), `spatial` is (3, 3, C in), and `mixing` is
(C in, C out).
"""

import pipe

IMAGES, SIDE, CHANNELS_IN, CHANNELS_OUT = 4, 112, 32, 16

c, x, y, n = pipe.vars("c x y n")
src = pipe.ImageParam(pipe.Float(32), 4, "src")
spatial = pipe.ImageParam(pipe.Float(32), 3, "spatial")
mixing = pipe.ImageParam(pipe.Float(32), 2, "mixing")
bias = pipe.ImageParam(pipe.Float(32), 1, "bias")
for image, shape in (
    (src, (CHANNELS_IN, SIDE, SIDE, IMAGES)),
    (spatial, (CHANNELS_IN, 3, 3)),
    (mixing, (CHANNELS_OUT, CHANNELS_IN)),
):
    for dimension, extent in enumerate(shape):
        image.dim(dimension).set_bounds(0, extent)
padded = pipe.BoundaryConditions.constant_exterior(src, 0.0, [(None, None), (0, SIDE), (0, SIDE)])

tap, channel = pipe.RDom([(0, 3), (0, 3)]), pipe.RDom([(0, CHANNELS_IN)])
filtered, mixed, output = pipe.funcs("filtered mixed output")
filtered[c, x, y, n] += spatial[c, tap.x, tap.y] * padded[c, x + tap.x - 1, y + tap.y - 1, n]
mixed[c, x, y, n] = bias[c]
mixed[c, x, y, n] += mixing[c, channel] * filtered[channel, x, y, n]
output[c, x, y, n] = pipe.max(mixed[c, x, y, n], 0.0)

output.bound(c, 0, CHANNELS_OUT).bound(x, 0, SIDE).bound(y, 0, SIDE).bound(n, 0, IMAGES)
