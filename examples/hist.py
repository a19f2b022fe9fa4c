"""Histogram equalisation of 8-bit RGB: spread the luma evenly, and keep Cb and Cr."""

import pipe

x, y, c, i = pipe.vars("x y c i")
src = pipe.ImageParam(pipe.UInt(8), 3, "src")

luma, cb, cr = pipe.funcs("luma cb cr")
luma[x, y] = 0.299 * src[x, y, 0] + 0.587 * src[x, y, 1] + 0.114 * src[x, y, 2]
cb[x, y] = 0.564 * (src[x, y, 2] - luma[x, y])
cr[x, y] = 0.713 * (src[x, y, 0] - luma[x, y])

pixel = pipe.RDom([(0, src.width()), (0, src.height())])
histogram = pipe.Func("histogram")
histogram[i] = 0
histogram[pipe.u8_sat(luma[pixel.x, pixel.y])] += 1

level = pipe.RDom([(1, 255)])
cumulative = pipe.Func("cumulative")
cumulative[i] = histogram[0]
cumulative[level.x] = cumulative[level.x - 1] + histogram[level.x]

equalised, output = pipe.funcs("equalised output")
equalised[x, y] = cumulative[pipe.u8_sat(luma[x, y])] * (255.0 / (src.width() * src.height()))
red = equalised[x, y] + 1.403 * cr[x, y]
green = equalised[x, y] - 0.344 * cb[x, y] - 0.714 * cr[x, y]
blue = equalised[x, y] + 1.773 * cb[x, y]
output[x, y, c] = pipe.mux(c, [pipe.u8_sat(red), pipe.u8_sat(green), pipe.u8_sat(blue)])

output.bound(c, 0, 3)
