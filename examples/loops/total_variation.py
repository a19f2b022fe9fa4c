"""Total-variation denoising of a float image, by Chambolle's method: it flattens noise and keeps edges."""

import pipe

x, y, c = pipe.vars("x y c")
src = pipe.ImageParam(pipe.Float(32), 3, "src")
weight = pipe.Param(pipe.Float(32), "weight", 0.1)
steps = pipe.Param(pipe.Int(32), "steps", 50)
TAU = 0.25


def bounded(func):
    return func.bound(x, 0, src.width()).bound(y, 0, src.height()).bound(c, 0, src.channels())


def denoised(field):
    """The image that a field of vectors stands for: the input, less the field's divergence."""
    across, down = (pipe.BoundaryConditions.constant_exterior(part, 0) for part in field)
    image = pipe.Func("denoised")
    image[x, y, c] = src[x, y, c] + across[x - 1, y, c] - across[x, y, c] + down[x, y - 1, c] - down[x, y, c]
    return bounded(image)


def project(field, i):
    """Moves the field down the image's gradient, and keeps its length within `weight`."""
    image = pipe.BoundaryConditions.repeat_edge(denoised(field))
    dx, dy = image[x + 1, y, c] - image[x, y, c], image[x, y + 1, c] - image[x, y, c]
    shrink = 1 / (1 + TAU / weight * pipe.sqrt(dx * dx + dy * dy))
    across, down = pipe.funcs("across down")
    across[x, y, c] = (field[0][x, y, c] - TAU * dx) * shrink
    down[x, y, c] = (field[1][x, y, c] - TAU * dy) * shrink
    return across, down


zero = pipe.Func("zero")
zero[x, y, c] = 0.0
output = denoised(pipe.iterate(project, (bounded(zero), zero), steps))
