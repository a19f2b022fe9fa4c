"""Fit a sharpening kernel and a tone curve that turn one photo into another, by gradient descent.

python examples/gradients/fit_look.py BEFORE AFTER FITTED
"""

import sys

import numpy as np

import pipe

x, y, c = pipe.vars("x y c")
before, after = (pipe.ImageParam(pipe.Float(32), 3, name) for name in ("before", "after"))
kernel, curve = pipe.ImageParam(pipe.Float(32), 2, "kernel"), pipe.ImageParam(pipe.Float(32), 1, "curve")

# The kernel weighs each neighbour's difference from the centre, so it cannot change the brightness.
edge, tap = pipe.BoundaryConditions.repeat_edge(before), pipe.RDom([(0, 5), (0, 5)])
sharp, loss = pipe.funcs("sharp loss")
differences = edge[x + tap.x - 2, y + tap.y - 2, c] - before[x, y, c]
sharp[x, y, c] = before[x, y, c] + pipe.sum(kernel[tap.x, tap.y] * differences)
for d, var in enumerate((x, y, c)):
    sharp.bound(var, 0, before.dim(d).extent())
look = pipe.filters.lut(sharp, curve, alpha=False)

pixel = pipe.RDom(before)
error = look[pixel.x, pixel.y, pixel.z] - after[pixel.x, pixel.y, pixel.z]
loss[()] = pipe.sum(error**2) / pipe.f32(before.width() * before.height() * before.channels())


def fit(photo, edited, steps=300):
    """Gives the kernel, the curve and the mean squared error that is left."""
    d = pipe.propagate_adjoints(loss)
    step = pipe.compile([loss, d[kernel], d[curve]], "cpu")
    weights = [np.zeros((5, 5), np.float32), np.linspace(0, 1, 17, dtype=np.float32)]
    means, squares = ([np.zeros_like(each) for each in weights] for _ in range(2))
    for i in range(1, steps + 1):
        left, *gradients = step(photo, edited, *weights)
        for weight, gradient, mean, square in zip(weights, gradients, means, squares):  # Adam
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            weight -= 0.02 * (1 - i / steps) * mean / (np.sqrt(square / (1 - 0.99**i)) + 1e-12)
    return *weights, float(left)


def main(first, second, result):
    photo, edited = (pipe.load(path) for path in (first, second))
    if photo.shape != edited.shape or photo.dtype != np.uint8 or edited.dtype != np.uint8:
        sys.exit("the photos must have one size, and 8 bits for each channel")
    photo, edited = (np.atleast_3d(each).astype(np.float32) / 255 for each in (photo, edited))
    taps, knots, left = fit(photo, edited)
    print(f"kernel\n{taps.round(2)}\ncurve\n{knots.round(2)}\nleft: {255 * left**0.5:.1f} levels of 255")
    fitted = pipe.compile(look)(photo, taps, knots)
    pipe.save(result, np.rint(fitted.clip(0, 1) * 255).astype(np.uint8))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
