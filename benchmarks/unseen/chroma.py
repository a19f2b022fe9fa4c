"""Takes 8-bit RGB to YCbCr 4:2:0 and back, in fixed point, as a video codec does."""

import pipe

x, y, c = pipe.vars("x y c")
src = pipe.ImageParam(pipe.UInt(8), 3, "src")
edge = pipe.BoundaryConditions.repeat_edge(src)

luma, mean, cb, cr, output = pipe.funcs("luma mean cb cr output")
red, green, blue = (pipe.i32(src[x, y, i]) for i in range(3))
luma[x, y] = pipe.u8((77 * red + 150 * green + 29 * blue + 128) >> 8)
mean[x, y, c] = (sum(pipe.i16(edge[2 * x + i, 2 * y + j, c]) for j in (0, 1) for i in (0, 1)) + 2) >> 2
red, green, blue = (pipe.i32(mean[x, y, i]) for i in range(3))
cb[x, y] = pipe.i16((128 * blue - 43 * red - 85 * green + 128) >> 8)
cr[x, y] = pipe.i16((128 * red - 107 * green - 21 * blue + 128) >> 8)


def enlarged(f: pipe.Func) -> pipe.Expr:
    taps = (f[(x + i) // 2, (y + j) // 2] for j in (0, 1) for i in (0, 1))
    return pipe.i32((sum(taps) + 2) >> 2)


u, v, grey = enlarged(cb), enlarged(cr), pipe.i32(luma[x, y])
colours = grey + (359 * v >> 8), grey - ((88 * u + 183 * v) >> 8), grey + (454 * u >> 8)
output[x, y, c] = pipe.mux(c, [pipe.u8_sat(colour) for colour in colours])

output.bound(c, 0, 3)
