"""Richardson-Lucy deconvolution of a float image: undoes a Gaussian blur, more of it with each step."""

import pipe

x, y, c = pipe.vars("x y c")
src = pipe.ImageParam(pipe.Float(32), 3, "src")
sigma = pipe.Param(pipe.Float(32), "sigma", 1.5)
steps = pipe.Param(pipe.Int(32), "steps", 20)
sigma.set_range(0.1, 10)


def sharpen(estimate, i):
    """Scales each pixel by how far the blurred estimate falls short of the image around it."""
    ratio, better = pipe.funcs("ratio better")
    ratio[x, y, c] = src[x, y, c] / (pipe.filters.gaussian(estimate, sigma)[x, y, c] + 1e-6)
    ratio.bound(x, 0, src.width()).bound(y, 0, src.height())
    better[x, y, c] = estimate[x, y, c] * pipe.filters.gaussian(ratio, sigma)[x, y, c]
    return better


output = pipe.iterate(sharpen, src, steps)
