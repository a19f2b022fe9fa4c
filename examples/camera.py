"""A raw camera pipeline: 10-bit Bayer samples (rows of G R, then B G) to 8-bit RGB."""

import numpy as np

import pipe

WHITE = 1023

# Sensor RGB to display RGB, in 256ths. Each row sums to 256, so greys stay grey.
COLOUR_MATRIX = np.array([[410, -118, -36], [-62, 382, -64], [-10, -128, 394]], np.int32)

x, y, c = pipe.vars("x y c")
raw = pipe.ImageParam(pipe.UInt(16), 2, "raw")
black = pipe.Param(pipe.Int(32), "black", 25)  # what the sensor reads in the dark
black.set_range(0, WHITE - 1)
gamma = pipe.Param(pipe.Float(32), "gamma", 2.2)
contrast = pipe.Param(pipe.Float(32), "contrast", 0.25)  # 0 is none, 1 a full S-curve

# A hot pixel is one brighter than all four neighbours of its colour.
edge = pipe.BoundaryConditions.constant_exterior(raw, 0)
brightest = pipe.max(edge[x - 2, y], edge[x + 2, y], edge[x, y - 2], edge[x, y + 2])
cleaned = pipe.Func("cleaned")
cleaned[x, y] = pipe.i16(pipe.min(raw[x, y], brightest, WHITE))

# Unlike repeating the edge, mirroring keeps the Bayer pattern.
mosaic = pipe.BoundaryConditions.mirror_interior(cleaned, [(0, raw.width()), (0, raw.height())])


def along_edge(f: pipe.Func, one: tuple[int, int], other: tuple[int, int]) -> pipe.Expr:
    """The mean of two opposite neighbours, in whichever of two directions they differ less."""
    (a, b), (p, q) = ((f[x - i, y - j], f[x + i, y + j]) for i, j in (one, other))
    return pipe.select(pipe.absd(a, b) < pipe.absd(p, q), a + b + 1, p + q + 1) / 2


# Demosaic green first, then red and blue as differences from green, which vary slowly.
green, chroma, demosaiced = pipe.funcs("green chroma demosaiced")
at_green = x % 2 == y % 2
green[x, y] = pipe.select(at_green, mosaic[x, y], along_edge(mosaic, (1, 0), (0, 1)))
chroma[x, y] = mosaic[x, y] - green[x, y]


def chroma_sampled_at(column: int, row: int) -> pipe.Expr:
    in_column, in_row = x % 2 == column, y % 2 == row
    beside = (chroma[x - 1, y] + chroma[x + 1, y] + 1) / 2
    above_and_below = (chroma[x, y - 1] + chroma[x, y + 1] + 1) / 2
    diagonal = along_edge(chroma, (1, 1), (1, -1))
    return pipe.select(in_column & in_row, chroma[x, y], in_row, beside, in_column, above_and_below, diagonal)


demosaiced[x, y, c] = green[x, y] + pipe.mux(c, [chroma_sampled_at(1, 0), 0, chroma_sampled_at(0, 1)])

matrix = pipe.Buffer(COLOUR_MATRIX)
corrected, curve, output = pipe.funcs("corrected curve output")
corrected[x, y, c] = sum(matrix[i, c] * demosaiced[x, y, i] for i in range(3)) / 256

tone = pipe.pow(pipe.clamp(pipe.f32(x - black) / (WHITE - black), 0.0, 1.0), 1 / gamma)
curve[x] = pipe.u8_sat(255 * pipe.lerp(tone, tone * tone * (3 - 2 * tone), contrast) + 0.5)
output[x, y, c] = curve[pipe.clamp(corrected[x, y, c], 0, WHITE)]

output.bound(c, 0, 3)
