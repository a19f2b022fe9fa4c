"""Harris corner response of a float RGB image. The result is inset by 3, so no edge rule is needed."""

import pipe

x, y = pipe.vars("x y")
src = pipe.ImageParam(pipe.Float(32), 3, "src")

luma, dx, dy = pipe.funcs("luma dx dy")
luma[x, y] = 0.299 * src[x, y, 0] + 0.587 * src[x, y, 1] + 0.114 * src[x, y, 2]

SOBEL = {-1: 1 / 12, 0: 2 / 12, 1: 1 / 12}
dx[x, y] = sum(weight * (luma[x + 1, y + i] - luma[x - 1, y + i]) for i, weight in SOBEL.items())
dy[x, y] = sum(weight * (luma[x + i, y + 1] - luma[x + i, y - 1]) for i, weight in SOBEL.items())


def summed_product(a: pipe.Func, b: pipe.Func, name: str) -> pipe.Func:
    product, total = pipe.Func(name), pipe.Func(f"sum_{name}")
    product[x, y] = a[x, y] * b[x, y]
    total[x, y] = sum(product[x + i, y + j] for j in (-1, 0, 1) for i in (-1, 0, 1))
    return total


xx = summed_product(dx, dx, "xx")
yy = summed_product(dy, dy, "yy")
xy = summed_product(dx, dy, "xy")

determinant = xx[x, y] * yy[x, y] - xy[x, y] * xy[x, y]
trace = xx[x, y] + yy[x, y]

output = pipe.Func("output")
output[x, y] = determinant - 0.04 * trace * trace

output.bound(x, 3, src.width() - 6).bound(y, 3, src.height() - 6)
