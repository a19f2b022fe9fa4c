"""A 3x3 convolution layer of a neural network, with a bias and a ReLU, and no padding.

Compile it with `axes="reversed"`. Images are then (N, H, W, C), and weights are (C in, 3, 3, C out).
"""

import pipe

IMAGES, WIDTH, HEIGHT, CHANNELS = 5, 100, 80, 128

c, x, y, n = pipe.vars("c x y n")
src = pipe.ImageParam(pipe.Float(32), 4, "src")
weights = pipe.ImageParam(pipe.Float(32), 4, "weights")
bias = pipe.ImageParam(pipe.Float(32), 1, "bias")
for image, shape in ((src, (CHANNELS, WIDTH + 2, HEIGHT + 2, IMAGES)), (weights, (CHANNELS, 3, 3, CHANNELS))):
    for dimension, extent in enumerate(shape):
        image.dim(dimension).set_bounds(0, extent)

r = pipe.RDom([(0, CHANNELS), (0, 3), (0, 3)])
total, output = pipe.funcs("total output")
total[c, x, y, n] = bias[c]
total[c, x, y, n] += weights[c, r.y, r.z, r.x] * src[r.x, x + r.y, y + r.z, n]
output[c, x, y, n] = pipe.max(total[c, x, y, n], 0.0)

output.bound(c, 0, CHANNELS).bound(x, 0, WIDTH).bound(y, 0, HEIGHT).bound(n, 0, IMAGES)
